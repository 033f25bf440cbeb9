"""Blur kernels from arrays, files and Gaussian widths."""

import math
import os
from numbers import Real

import numpy as np
from numpy.typing import ArrayLike

from patchprior._utils.errors import InputError
from patchprior._utils.paths import PathLike, quote_path
from patchprior._utils.typing import Array
from patchprior.image.arrays import convert_to_array, strip_alpha, to_planes
from patchprior.image.color import to_gray
from patchprior.io.reading import read_image

type KernelLike = ArrayLike | PathLike

GAUSSIAN_TRUNCATION = 4
"""In standard deviations, as in `scipy.ndimage.gaussian_filter`."""
MAX_GAUSSIAN_WIDTH = 64
"""In pixels. The kernel is then 513 pixels wide."""


def resolve_kernel(kernel: KernelLike) -> Array:
    """Return a float64 kernel that sums to 1, or raise `InputError`."""
    if isinstance(kernel, str | os.PathLike):
        values: Array = to_planes(strip_alpha(read_image(kernel))).astype(np.float64)
        return _normalize_kernel(to_gray(values), f"kernel={quote_path(kernel)}")
    array = np.asarray(convert_to_array(kernel))
    if array.ndim == 0 and array.dtype.kind in "iuf":
        return make_gaussian_kernel(array.item())
    if array.ndim != 2 or array.size == 0 or array.dtype.kind not in "biuf":
        description = repr(kernel) if isinstance(kernel, Real) else f"{array.dtype} of shape {array.shape}"
        raise InputError(f"kernel must be a 2-D array of real numbers, a path or a Gaussian's width; got {description}")
    return _normalize_kernel(array.astype(np.float64), "kernel")


def make_gaussian_kernel(width: float) -> Array:
    """Return a sampled Gaussian whose standard deviation is `width` pixels."""
    if not 0 < width <= MAX_GAUSSIAN_WIDTH:
        raise InputError(
            f"kernel, as a Gaussian's width, must be above 0 and at most {MAX_GAUSSIAN_WIDTH}; got {width}"
        )
    radius = int(GAUSSIAN_TRUNCATION * width + 0.5)
    profile = np.exp(-0.5 * (np.arange(-radius, radius + 1) / width) ** 2)
    return np.asarray(np.outer(profile, profile) / profile.sum() ** 2)


def _normalize_kernel(kernel: Array, name: str) -> Array:
    if not np.isfinite(kernel).all():
        raise InputError(f"{name} holds {np.count_nonzero(~np.isfinite(kernel))} values that are not finite")
    total = math.fsum(kernel.flat)
    # A measured kernel may have slightly negative values, but one that they cancel is a derivative filter.
    if total <= 1e-6 * np.abs(kernel).sum():
        raise InputError(f"{name} must have a positive sum; got {total:.6g}")
    return kernel / total


def convert_kernel_to_image(kernel: Array) -> Array:
    """Return a non-negative kernel as uint16, with its peak at white."""
    return np.asarray(np.rint(kernel * (np.iinfo(np.uint16).max / kernel.max())), np.uint16)


def compute_kernel_radius(kernel: Array) -> float:
    """Return the RMS distance from the centroid, in pixels, of a non-negative kernel that sums to 1."""
    coordinates = np.indices(kernel.shape)
    centroid = (coordinates * kernel).sum(axis=(1, 2), keepdims=True)
    return math.sqrt((np.square(coordinates - centroid) * kernel).sum())
