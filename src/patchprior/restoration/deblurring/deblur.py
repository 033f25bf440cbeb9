"""The public deblurring functions."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from patchprior._utils.errors import InputError
from patchprior._utils.parallelism import limit_workers
from patchprior._utils.progress import ProgressCallback, ignore_progress
from patchprior._utils.typing import Array, Image
from patchprior._utils.validation import validate_integer, validate_number
from patchprior.image.data import ImageData
from patchprior.image.metadata import ChannelMode
from patchprior.image.normalization import NormalizedImage
from patchprior.noise.units import validate_sigma_units
from patchprior.priors.base import Prior
from patchprior.priors.registry import PriorLike, resolve_prior
from patchprior.restoration.deblurring.blind import estimate_kernel
from patchprior.restoration.deblurring.deconvolution import deconvolve_planes
from patchprior.restoration.deblurring.kernels import KernelLike, resolve_kernel
from patchprior.restoration.inverse.containers import map_container, restore_series

DEFAULT_KERNEL_SIZE = 31
KERNEL_SIZE_RANGE = 3, 151
"""In pixels."""


def deblur(
    image: ArrayLike | ImageData,
    kernel: KernelLike | None = None,
    sigma: float | None = None,
    prior: PriorLike = "auto",
    *,
    kernel_size: int | None = None,
    axes: str | None = None,
    channels: ChannelMode = "auto",
    data_range: float | None = None,
    device: str | None = None,
    workers: int | None = None,
    progress_callback: ProgressCallback = ignore_progress,
    kernel_callback: Callable[[Array], None] | None = None,
) -> Any:
    """Remove a spatially uniform blur, and noise, from an image or from each plane of a stack.

    Parameters
    ----------
    image : array_like or ImageData
        Any image that `denoise` accepts, except a raw mosaic. Missing pixels and alpha are unchanged.
    kernel : array_like, path-like or float, optional
        A 2-D array or an image file, such that ``image = scipy.ndimage.convolve(sharp, kernel / kernel.sum())``. Or
        the standard deviation of a Gaussian, in pixels. By default `estimate_blur_kernel` finds that of each plane,
        and a sharp plane is returned unchanged.
    sigma : float, optional
        The standard deviation of white noise, in the units of `image`. By default it is estimated, together with
        the effect of an inexact kernel. A larger value gives a smoother result with less ringing.
    prior : str, Prior or callable, optional
        A name, a configured prior, or any denoiser.
    kernel_size : int, optional
        The `size` for `estimate_blur_kernel`, by default 31. It excludes `kernel`.
    axes, channels, data_range, device, workers, progress_callback : optional
        As in `denoise`.
    kernel_callback : callable, optional
        Called with the kernel of each plane and independent channel, in order.

    Returns
    -------
    ndarray, tensor, DataArray or ImageData
        The same kind as `image`, with its shape, dtype and units. A Dask array is computed.

    References
    ----------
    K. Zhang, Y. Li, W. Zuo, L. Zhang, L. Van Gool and R. Timofte, "Plug-and-Play Image Restoration with Deep Denoiser
    Prior", IEEE TPAMI, 2021.

    Examples
    --------
    >>> from scipy import ndimage
    >>> sharp = np.kron(np.eye(4), np.ones((12, 12)))
    >>> blurred = ndimage.gaussian_filter(sharp, 1.5)
    >>> restored = patchprior.deblur(blurred, 1.5, prior="tv")
    >>> bool(np.std(restored - sharp) < 0.7 * np.std(blurred - sharp))
    True
    """
    if kernel is not None and kernel_size is not None:
        raise InputError(f"kernel_size={kernel_size} applies only to an estimated kernel; omit kernel or kernel_size")
    size = DEFAULT_KERNEL_SIZE if kernel_size is None else kernel_size
    _validate_kernel_size("kernel_size", size)
    if sigma is not None:
        validate_number("sigma", sigma)
    known_kernel = None if kernel is None else resolve_kernel(kernel)
    resolved_prior = resolve_prior(prior, data_range, device, image)

    def deblur_image(plane: Image, _: int) -> Image:
        normalized = NormalizedImage(plane, sigma=float(sigma or 0))
        validate_sigma_units([normalized.image[None]], float(sigma or 0))
        plane_kernel = _estimate_image_kernel(normalized, size) if known_kernel is None else known_kernel
        if kernel_callback is not None:
            kernel_callback(plane_kernel)
        is_sharp = known_kernel is None and np.count_nonzero(plane_kernel) == 1
        if is_sharp or not np.ptp(normalized.planes, axis=(1, 2)).any():
            return normalized.image.copy()
        return _deconvolve_image(normalized, plane_kernel, sigma, resolved_prior)

    def deblur_series(series: ImageData) -> ImageData:
        restored = restore_series(deblur_image, series, channels, "Deblurring", progress_callback)
        kernel_source = "estimated" if kernel is None else "given"
        return restored.with_history_entry("deblur", prior=type(resolved_prior).__name__, kernel=kernel_source)

    with limit_workers(workers):
        return map_container(deblur_series, image, axes, channels)


def estimate_blur_kernel(
    image: ArrayLike, size: int = DEFAULT_KERNEL_SIZE, *, workers: int | None = None
) -> NDArray[np.float64]:
    """Estimate a spatially uniform blur, such as camera shake, from the blurred image alone.

    From coarse to fine, sparse gradients locate the blur. It is then refined so that the sharp image's patches recur
    in a smaller copy of it, as those of a sharp photograph do.

    Parameters
    ----------
    image : array_like
        One image, ``(H, W)`` or ``(H, W, C)``, in any dtype and units. The kernel spans at most half of its height
        and width. Of a large image, the region with the most edges is used.
    size : int, optional
        The kernel's height and width: an odd number of pixels from 3 to 151, which exceeds the blur's extent.
    workers : int, optional
        The maximum number of threads.

    Returns
    -------
    ndarray
        ``(size, size)``, non-negative and summing to 1, such that ``image = scipy.ndimage.convolve(sharp, kernel)``.
        Its centroid is within a pixel of its center. For a sharp image it is a unit impulse.

    References
    ----------
    T. Michaeli and M. Irani, "Blind Deblurring Using Internal Patch Recurrence", ECCV 2014.

    L. Xu, S. Zheng and J. Jia, "Unnatural L0 Sparse Representation for Natural Image Deblurring", CVPR 2013.

    Examples
    --------
    >>> from scipy import ndimage
    >>> noise = np.random.default_rng(0).normal(size=(72, 72))
    >>> sharp = np.where(ndimage.gaussian_filter(noise, 4) > 0, 0.8, 0.2)
    >>> kernel = patchprior.estimate_blur_kernel(ndimage.uniform_filter(sharp, (1, 7)), 11)
    >>> bool(kernel[4:7].sum() > 0.95 > 0.6 > kernel[:, 4:7].sum())
    True
    """
    _validate_kernel_size("size", size)
    with limit_workers(workers):
        return _estimate_image_kernel(NormalizedImage(image), size)


def _validate_kernel_size(name: str, size: int) -> None:
    validate_integer(name, size, *KERNEL_SIZE_RANGE)
    if size % 2 == 0:
        raise InputError(f"{name} must be odd; got {size}, try {size + 1}")


def _find_observed_pixels(normalized: NormalizedImage) -> Array:
    return np.ones(normalized.planes.shape, np.bool) if normalized.ignored_mask is None else ~normalized.ignored_mask


def _estimate_image_kernel(normalized: NormalizedImage, size: int) -> Array:
    return estimate_kernel(normalized.planes, _find_observed_pixels(normalized).all(axis=0), int(size))


def _deconvolve_image(normalized: NormalizedImage, kernel: Array, sigma: float | None, prior: Prior) -> Image:
    planes = prior.select_distinct_planes(normalized.planes)
    is_observed = _find_observed_pixels(normalized)[: len(planes)]
    noise_sigma = None if sigma is None else float(sigma) / normalized.scale
    sharp = deconvolve_planes(planes, is_observed, kernel, noise_sigma, prior.adapt_to_image(normalized))
    return normalized.restore_image(sharp)
