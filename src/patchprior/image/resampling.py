"""Resampling at any ratio. When downsampling, Pillow widens its kernel by the ratio, which prevents aliasing."""

from typing import Literal

import numpy as np
import PIL.Image
from numpy.typing import ArrayLike

from patchprior._utils.typing import Image, Planes
from patchprior._utils.validation import validate_choice, validate_integer, validate_number, validate_ratio
from patchprior.image.arrays import as_image
from patchprior.image.containers import map_images
from patchprior.image.metadata import HistoryEntry
from patchprior.image.normalization import NormalizedImage

type ResamplingKernel = Literal["bicubic", "lanczos", "bilinear"]

RESAMPLING_KERNELS = "bicubic", "lanczos", "bilinear"


def rescale(image: ArrayLike, ratio: float, *, kernel: ResamplingKernel = "bicubic") -> Image:
    """Resample an image, with antialiasing.

    Parameters
    ----------
    image : array_like or ImageData
        Of shape ``(H, W)`` or ``(H, W, C)``. NaN marks missing pixels. The result is of the same kind.
    ratio : float
        The factor for the height and width, which are then rounded.
    kernel : {"bicubic", "lanczos", "bilinear"}, optional
        The interpolation kernel.

    Returns
    -------
    ndarray
        Floats, in the units of `image`.

    Examples
    --------
    >>> patchprior.rescale(np.zeros((40, 60), np.uint8), 0.5).shape
    (20, 30)
    """
    validate_number("ratio", ratio, positive=True)
    rescaled: Image = map_images(
        lambda plane: _rescale_image(plane, ratio, kernel),
        image,
        keeps_dtype=False,
        history_entry=HistoryEntry("rescale", {"ratio": ratio}),
    )
    return rescaled


def _rescale_image(image: ArrayLike, ratio: float, kernel: ResamplingKernel) -> Image:
    normalized = NormalizedImage(image, with_alpha=True)
    planes = rescale_planes(normalized.planes, ratio, kernel)
    values = normalized.normalization.denormalize(planes, np.result_type(normalized.image.dtype, np.float32))
    if normalized.missing_mask is not None:
        is_missing = rescale_planes(normalized.missing_mask.astype(np.float32), ratio, "bilinear") >= 0.5
        values[is_missing] = normalized.missing_value
    return values[0] if normalized.image.ndim == 2 else np.ascontiguousarray(values.transpose(1, 2, 0))


def pyramid(
    image: ArrayLike, ratio: float = 0.8, levels: int = 7, *, kernel: ResamplingKernel = "bicubic"
) -> list[Image]:
    """Build an image pyramid. Each level is resampled from the original.

    Parameters
    ----------
    image : array_like
        Of shape ``(H, W)`` or ``(H, W, C)``.
    ratio : float, optional
        The scale of each level relative to the previous one, between 0 and 1.
    levels : int, optional
        The number of levels, including the original.
    kernel : {"bicubic", "lanczos", "bilinear"}, optional
        The interpolation kernel.

    Returns
    -------
    list of ndarray
        `image` at the scales ``ratio ** n`` from ``n = 0``, as floats in its own units.

    Examples
    --------
    >>> [level.shape for level in patchprior.pyramid(np.zeros((40, 60)), 0.5, 3)]
    [(40, 60), (20, 30), (10, 15)]
    """
    validate_integer("levels", levels, 1)
    validate_ratio("ratio", ratio)

    def convert_to_floats(plane: ArrayLike) -> Image:
        original = as_image(plane)
        return original.astype(np.result_type(original.dtype, np.float32))

    base_level = map_images(convert_to_floats, image, keeps_dtype=False)
    return [base_level, *(rescale(image, ratio**level, kernel=kernel) for level in range(1, levels))]


def rescale_planes(planes: Planes, ratio: float, kernel: ResamplingKernel = "bicubic") -> Planes:
    """Resample `(C, H, W)` planes by `ratio`."""
    return resize_planes(planes, compute_scaled_shape(planes.shape[1:], ratio), kernel)


def compute_scaled_shape(shape: tuple[int, ...], ratio: float) -> tuple[int, ...]:
    """Return each length times `ratio`, rounded half up, and at least 1."""
    return tuple(max(int(length * ratio + 0.5), 1) for length in shape)


def resize_planes(planes: Planes, shape: tuple[int, ...], kernel: ResamplingKernel = "bicubic") -> Planes:
    """Resample `(C, H, W)` planes to the height and width in `shape`."""
    validate_choice("kernel", kernel, RESAMPLING_KERNELS)
    height, width = shape
    method = PIL.Image.Resampling[kernel.upper()]
    return np.stack([np.asarray(PIL.Image.fromarray(plane).resize((width, height), method)) for plane in planes])
