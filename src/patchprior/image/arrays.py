"""Validation of image arrays, and views between their layouts.

An image is `(H, W)` or `(H, W, C)`. Working planes are float32, `(C, H, W)`, finite, without alpha, and near 0-1.
"""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from patchprior._utils.errors import InputError
from patchprior._utils.typing import Image
from patchprior.image.axes import MAX_SAMPLE_COUNT, convert_to_stack
from patchprior.image.labeled import infer_labeled_axes, is_labeled_array
from patchprior.image.tensors import TensorLayout, convert_tensor_to_array, is_tensor

MIN_SUBSAMPLE_SIZE = 1 << 14
"""In values. The 0.1st percentile of this many has 16 values below it."""
MIN_SIDE_TO_CHANNEL_RATIO = 4
"""An unnamed last axis is channels if the height and width are at least this many times longer (docs/files.md)."""
MIN_VOLUME_WIDTH = 16
"""In pixels. A shorter last axis is not taken for the columns of a volume."""
_DIRECT_PILLOW_MODES = "L", "LA", "RGB", "RGBA", "I", "I;16", "I;16L", "I;16B", "I;16N", "F"
"""The modes whose stored values are intensities."""


def is_dask_array(array: object) -> bool:
    """Return whether `array` is a Dask array, without importing Dask."""
    return hasattr(array, "map_overlap")


def is_masked_array(array: Any) -> bool:
    """Return whether `array` is a masked array, or a Dask array whose chunks are."""
    return bool(np.ma.isMaskedArray(array._meta if is_dask_array(array) else array))


def split_mask(array: Any) -> tuple[Any, Any]:
    """Return the values and the mask of a masked array, which may be lazy."""
    if not is_dask_array(array):
        return array.data, np.ma.getmaskarray(array)
    import dask.array

    return dask.array.ma.getdata(array), dask.array.ma.getmaskarray(array)


def apply_mask(values: Any, mask: Any, **options: Any) -> Any:
    """Invert `split_mask`."""
    if not is_dask_array(values):
        return np.ma.MaskedArray(values, mask, **options)
    import dask.array

    return dask.array.ma.masked_array(values, mask, **options)


def as_image(image: Any, name: str = "image", *, has_channels: bool = False) -> Image:
    """Return `image` as an `(H, W)` or `(H, W, C)` array of real numbers, or raise `InputError`.

    Masked values become NaN. `has_channels` says that a third axis is known to be channels, however long it is.
    """
    if hasattr(image, "to_stack") or is_tensor(image) or (is_labeled_array(image) and infer_labeled_axes(image)):
        planes = as_image_list(image)
        if len(planes) > 1:
            raise InputError(f"{name} holds {len(planes)} planes; select one index along its other axes")
        return as_image(planes[0], name, has_channels=True)
    array = convert_to_array(image)
    if array.dtype.kind not in "biuf":
        raise InputError(f"{name} must be an array of real numbers, not {array.dtype}; read_image loads a file")
    validate_image_shape(array.shape, name, has_channels)
    if not np.ma.is_masked(array):
        return np.asarray(array)
    return np.asarray(np.ma.filled(array.astype(np.result_type(array.dtype, np.float32)), np.nan))


def convert_to_array(image: Any) -> Any:
    """Return a NumPy array, which may be masked. A Pillow image gives its gray or RGB values, with any alpha."""
    if hasattr(image, "getbands") and image.mode not in _DIRECT_PILLOW_MODES:
        is_gray = image.mode in ("1", "La")
        image = image.convert(("L" if is_gray else "RGB") + "A" * image.has_transparency_data)
    if is_tensor(image):
        return convert_tensor_to_array(image)
    array = image.compute() if is_dask_array(image) else image
    return array if np.ma.isMaskedArray(array) else np.asarray(array)


def validate_image_shape(shape: tuple[int, ...], name: str = "image", has_channels: bool = False) -> None:
    """Raise `InputError` unless `shape` is that of one image, and cannot be that of a volume."""
    if len(shape) not in (2, 3) or 0 in shape:
        advice = "; pass axes to denoise, as in axes='TZYX'" if len(shape) > 3 else ""
        raise InputError(f"{name} must be nonempty, with the shape (H, W) or (H, W, C); got {shape}{advice}")
    if len(shape) == 2 or shape[2] <= MAX_SAMPLE_COUNT:
        return
    if shape[2] > min(shape[:2]):
        raise InputError(
            f"{name} of shape {shape} looks channels-first; use np.moveaxis({name}, 0, -1), "
            "or pass axes to denoise, as in axes='ZYX'"
        )
    if not has_channels and shape[2] >= MIN_VOLUME_WIDTH and not _has_short_last_axis(shape):
        raise make_ambiguous_shape_error(shape, name)


def make_ambiguous_shape_error(shape: tuple[int, ...], name: str) -> InputError:
    """Return the error for three axes of which the last may be either columns or channels."""
    return InputError(
        f"{name} of shape {shape} may be a volume or an image with {shape[2]} channels; "
        "pass axes='ZYX' or axes='YXC' to denoise, or pass ImageData(array, axes)"
    )


def _has_short_last_axis(shape: tuple[int, ...]) -> bool:
    return shape[-1] <= max(MAX_SAMPLE_COUNT, min(shape[-3:-1]) // MIN_SIDE_TO_CHANNEL_RATIO)


def as_stack(planes: ArrayLike) -> Image:
    """Return `planes` as an `(N, H, W)` or `(N, H, W, C)` array of real numbers, or raise `InputError`."""
    array: Image = convert_to_array(planes)
    if array.ndim not in (3, 4) or array.size == 0 or array.dtype.kind not in "biuf":
        raise InputError(f"a stack must be real numbers of shape (N, H, W) or (N, H, W, C); got {array.shape}")
    return array


def as_plane_stack(array: Any, name: str = "the array") -> Any:
    """View an array with unnamed axes as a stack. A short last axis is interpreted as channels."""
    if not 2 <= array.ndim <= 4:
        raise InputError(f"{name} must have two to four axes, planes first and channels last; got {array.shape}")
    has_channels = array.ndim > 2 and _has_short_last_axis(array.shape)
    if array.ndim == 4 and not has_channels:
        raise InputError(f"{name} of shape {array.shape} looks channels-first; use np.moveaxis(array, 1, -1)")
    return array if array.ndim == 3 + has_channels else array[None]


def as_image_list(images: Any) -> list[Any]:
    """Return the planes of an array with named axes, any other array as a list of one, or an iterable's items."""
    if is_tensor(images):
        return TensorLayout.from_tensor(images).split_images(images)
    if hasattr(images, "to_stack"):
        return [plane for series in images.list_series() for plane in series.to_masked_stack()]
    if is_labeled_array(images) and (axes := infer_labeled_axes(images)):
        return list(convert_to_stack(images.data, axes))
    is_sequence = isinstance(images, Iterable) and not (isinstance(images, str) or hasattr(images, "__array__"))
    return list(images) if is_sequence else [images]


def subsample_list[T](items: list[T], max_count: int = 16) -> list[T]:
    """Return up to `max_count` evenly spaced items."""
    return items[:: -(-len(items) // max_count) or 1]


def to_planes(image: Image) -> Image:
    """View `(H, W)` or `(H, W, C)` as `(C, H, W)`."""
    return image[None] if image.ndim == 2 else image.transpose(2, 0, 1)


def from_planes(planes: Image) -> Image:
    """View `(C, H, W)` as `(H, W, C)`, or one plane as `(H, W)`."""
    return planes[0] if len(planes) == 1 else planes.transpose(1, 2, 0)


def strip_alpha(image: Image) -> Image:
    """View an image without its alpha, which is the last of two or four channels."""
    return image[..., :-1] if image.ndim == 3 and image.shape[2] in (2, 4) else image


def subsample_values(values: Image) -> Image:
    """Return up to about 30,000 evenly spaced values. The stride is odd, so that it visits all columns of a mosaic."""
    return values.reshape(-1)[:: math.prod(values.shape) // MIN_SUBSAMPLE_SIZE | 1]


def drop_duplicate_planes(planes: Image) -> Image:
    """Return one plane for grayscale stored as RGB, whose three channels have the same noise realization."""
    is_grayscale = len(planes) == 3 and all(np.array_equal(planes[0], plane) for plane in planes[1:])
    return planes[:1] if is_grayscale else planes


def crop_center(array: Image, crop_size: int) -> Image:
    """Return a copy of the central region of up to `crop_size` pixels on each of the last two axes."""
    top, left = (max(length - crop_size, 0) // 2 for length in array.shape[-2:])
    return array[..., top : top + crop_size, left : left + crop_size].copy()
