"""Inpainting masks from arrays, image files and missing values."""

from typing import Any

import numpy as np

from patchprior._utils.errors import InputError
from patchprior._utils.typing import Array
from patchprior.image.alpha import has_alpha
from patchprior.image.arrays import convert_to_array
from patchprior.image.axes import get_channel_axis
from patchprior.image.data import ImageData
from patchprior.image.labeled import is_labeled_array
from patchprior.image.missing import find_missing_values


def convert_mask(mask: Any, image: Any) -> Array:
    """Return `mask` as booleans. Named dimensions take the order that they have in `image`."""
    if is_labeled_array(mask) and is_labeled_array(image):
        mask = mask.transpose(*image.dims, ..., missing_dims="ignore")
    array = np.asarray(convert_to_array(mask))
    if array.dtype.kind not in "biuf":
        raise InputError(f"mask must be an array of booleans or numbers, not {array.dtype}; read_image loads a file")
    if nan_count := np.count_nonzero(np.isnan(array)):
        raise InputError(f"mask holds {nan_count} NaN values; it must be true or nonzero at the pixels to fill")
    return np.asarray(array != 0)


def broadcast_mask(mask: Array, series: ImageData) -> Array:
    """Return `mask` with the shape of `series`, or raise `InputError`."""
    sizes = series.sizes
    spatial_axes = [axis for axis in sizes if axis in "YX"]
    for mask_axes in (spatial_axes, series.axes, series.axes.replace(get_channel_axis(series.axes), "")):
        if len(mask_axes) != mask.ndim:
            continue
        mask_sizes = dict(zip(mask_axes, mask.shape, strict=True))
        if all(size == sizes[axis] or (size == 1 and axis not in "YX") for axis, size in mask_sizes.items()):
            return np.broadcast_to(mask.reshape([mask_sizes.get(axis, 1) for axis in sizes]), series.data.shape)
    raise InputError(
        f"mask of shape {mask.shape} must have the shape {tuple(sizes[axis] for axis in spatial_axes)}, "
        f"or that of image, {series.data.shape}"
    )


def find_missing_mask(series: ImageData) -> Array:
    """Return where `series` has NaN, a fill value or an invalid value."""
    data = np.asarray(series.data)
    is_missing = find_missing_values(data) if data.dtype.kind == "f" else np.zeros(data.shape, np.bool)
    return is_missing if series.valid_mask is None else is_missing | ~np.asarray(series.valid_mask)


def convert_image_to_mask(image_data: ImageData) -> Array:
    """Return where a mask file is not transparent, if it has transparent pixels, and otherwise where it is not 0."""
    is_nonzero = convert_mask(image_data.data, None)
    if "S" not in image_data.axes:
        return is_nonzero
    samples = np.moveaxis(is_nonzero, image_data.axes.index("S"), 0)
    if not has_alpha(image_data):
        return np.asarray(samples.any(axis=0))
    return np.asarray(samples[:-1].any(axis=0) if samples[-1].all() else samples[-1])
