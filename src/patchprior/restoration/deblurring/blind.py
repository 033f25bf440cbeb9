"""Blind estimation of a blur kernel, from coarse to fine."""

import math

import numpy as np
import scipy

from patchprior._utils.typing import Array, Planes
from patchprior.image.color import to_gray
from patchprior.image.resampling import rescale_planes
from patchprior.restoration.deblurring.kernel_fitting import center_kernel, enlarge_kernel, fit_kernel
from patchprior.restoration.deblurring.latent import LatentImage

PYRAMID_RATIO = 0.75
"""From Michaeli and Irani 2014. The other values were tuned on simulated blurs of BSD300's training images."""
COARSEST_KERNEL_SIZE = 4
"""In pixels, as are the next three values."""
INITIAL_WIDTH = 0.5
MIN_IMAGE_SIZE = 24
MIN_REGION_SIZE = 384
"""A larger image is cropped to this, or to `REGION_TO_KERNEL_RATIO` times the kernel's size."""
REGION_TO_KERNEL_RATIO = 8
WORKING_CONTRAST = 0.2
"""The standard deviation to which the image is scaled."""
SPARSITY_WEIGHTS = np.geomspace(4e-3, 2e-4, 8).tolist()
"""One for each iteration at a level. The first ones keep only the strongest edges."""
RECURRENCE_ITERATIONS = 2
"""At the finest level. They narrow a kernel that the sparse gradients, which are too sharp, have widened."""
MIN_SHARP_MASS = 0.75
"""An image is sharp if this fraction of its kernel lies in 3x3 pixels, as for a Gaussian of one pixel."""


def estimate_kernel(planes: Planes, is_observed: Array, size: int) -> Array:
    """Return the float64 `(size, size)` kernel of `planes`, or a unit impulse if they are sharp."""
    gray = to_gray(planes)
    region = _select_region(gray, is_observed, max(MIN_REGION_SIZE, REGION_TO_KERNEL_RATIO * size))
    blurred = gray[region]
    contrast = float(blurred.std(dtype=np.float64))
    if min(blurred.shape) < MIN_IMAGE_SIZE or np.ptp(blurred) == 0:
        return _make_impulse(size)
    blurred = (blurred - blurred.mean()) * (WORKING_CONTRAST / contrast)
    kernel = _estimate_over_pyramid(blurred, is_observed[region], min(size, (min(blurred.shape) // 2 - 1) | 1))
    if scipy.ndimage.correlate(kernel, np.ones((3, 3)), mode="constant").max() >= MIN_SHARP_MASS:
        return _make_impulse(size)
    padded = np.pad(center_kernel(kernel).astype(np.float64), (size - len(kernel)) // 2)
    return np.asarray(padded / padded.sum())


def _estimate_over_pyramid(blurred: Array, is_observed: Array, size: int) -> Array:
    coarsest_level = max(math.ceil(math.log(COARSEST_KERNEL_SIZE / size, PYRAMID_RATIO)), 0)
    kernel = scipy.ndimage.gaussian_filter(_make_impulse(3).astype(np.float32), INITIAL_WIDTH)
    for level in range(coarsest_level, -1, -1):
        scale = PYRAMID_RATIO**level
        magnification = 1 if level == coarsest_level else 1 / PYRAMID_RATIO
        kernel = enlarge_kernel(kernel, math.ceil(size * scale) | 1, magnification)
        plane, coverage = rescale_planes(np.stack([blurred, is_observed], dtype=np.float32), scale)
        latent = LatentImage(plane, coverage > 0.5, len(kernel))
        for weight in SPARSITY_WEIGHTS:
            kernel = center_kernel(kernel)
            latent.update_by_sparsity(kernel, weight)
            kernel = fit_kernel(latent, kernel)
    for _ in range(RECURRENCE_ITERATIONS):
        latent.update_by_recurrence(kernel)
        kernel = fit_kernel(latent, kernel)
    return kernel


def _select_region(plane: Array, is_observed: Array, max_size: int) -> tuple[slice, ...]:
    """Return the window with the most edges in both directions. A smoothed copy keeps noise from counting."""
    scale = 1 / max(max_size // 96, 1)
    reduced, coverage = rescale_planes(np.stack([plane, is_observed], dtype=np.float32), scale)
    lengths = [min(length, max_size) for length in plane.shape]
    window = [max(round(length * scale), 1) for length in lengths]
    scores = np.ones_like(reduced)
    for axis in (0, 1):
        magnitudes = np.abs(scipy.ndimage.sobel(reduced, axis)) * coverage
        scores *= scipy.ndimage.uniform_filter(magnitudes, window, mode="constant")
    center = np.unravel_index(scores.argmax(), scores.shape)
    starts = np.clip(np.divide(center, scale) - np.divide(lengths, 2), 0, np.subtract(plane.shape, lengths))
    return tuple(slice(int(start), int(start) + length) for start, length in zip(starts, lengths, strict=True))


def _make_impulse(size: int) -> Array:
    return np.pad([[1.0]], size // 2)
