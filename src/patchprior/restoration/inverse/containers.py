"""Applying a restoration of one plain image to any container, so that the result is of the same kind."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from patchprior._utils.errors import InputError
from patchprior._utils.progress import ProgressCallback, report_progress
from patchprior._utils.typing import Image
from patchprior.image.arrays import as_image, as_image_list, convert_to_array, subsample_list
from patchprior.image.axes import MAX_SAMPLE_COUNT
from patchprior.image.containers import map_images
from patchprior.image.data import ImageData
from patchprior.image.labeled import copy_labels, infer_labeled_axes, is_labeled_array
from patchprior.image.metadata import ChannelMode
from patchprior.image.missing import has_noisy_last_channel
from patchprior.image.tensors import TensorLayout, is_tensor
from patchprior.restoration.bit_depth import saturate_to_bit_depth


def map_container(
    function: Callable[[ImageData], ImageData], image: Any, axes: str | None, channels: ChannelMode
) -> Any:
    """Apply `function` to each series of `image`, whose axes keep their order."""
    if isinstance(image, ImageData):
        if axes not in (None, image.axes):
            raise InputError(f"axes={axes!r} contradicts image.axes={image.axes!r}; omit axes")
        return image.map_series(function)
    if is_tensor(image):
        if axes is not None:
            layout = TensorLayout(image.ndim, False, image.dtype, image.device)
        elif (layout := TensorLayout.from_tensor(image)).is_channels_first:
            for plane in layout.split_images(image):
                _validate_alpha(plane, channels)
            axes = f"T{_get_channel_axis(image.shape[-3])}YX"[-image.ndim :]
        return layout.convert_array(map_container(function, convert_to_array(image), axes, channels))
    if is_labeled_array(image):
        labeled_axes = axes or infer_labeled_axes(image)
        if axes is None and "S" in (labeled_axes or "") and "S" not in image.dims:
            for plane in subsample_list(as_image_list(image)):
                _validate_alpha(np.asarray(plane), channels)
        return copy_labels(image, map_container(function, image.data, labeled_axes, channels))
    array = convert_to_array(image)
    result = function(ImageData(array, axes or _infer_axes(array, channels)))
    if not np.ma.isMaskedArray(array):
        return np.ascontiguousarray(result.data)
    return np.ma.MaskedArray(result.data, ~result.valid_mask, fill_value=array.fill_value)


def _infer_axes(array: Image, channels: ChannelMode) -> str:
    """Return the axes of `(H, W)` or `(H, W, C)`, or raise `InputError`."""
    image = as_image(np.asarray(array), has_channels=channels == "independent")
    _validate_alpha(image, channels)
    return "YX" if image.ndim == 2 else f"YX{_get_channel_axis(image.shape[2])}"


def _validate_alpha(image: Image, channels: ChannelMode) -> None:
    """Raise `InputError` if nothing says whether the last channel is alpha, and it is noisy."""
    if channels == "auto" and has_noisy_last_channel(image):
        raise InputError(
            f"the last of the {image.shape[2]} channels is noisy, but would pass through as alpha; pass "
            "channels='independent' to restore it, or channels='colour' to keep it"
        )


def _get_channel_axis(channel_count: int) -> str:
    return "S" if channel_count <= MAX_SAMPLE_COUNT else "C"


def restore_series(
    restore_image: Callable[[Image, int], Image],
    series: ImageData,
    channels: ChannelMode,
    description: str,
    progress_callback: ProgressCallback,
) -> ImageData:
    """Apply `restore_image(image, index)` to each of `series.split_images(channels)` but the auxiliary channels."""
    if series.bayer:
        raise InputError(f"image is a raw mosaic with bayer={series.bayer!r}; demosaic it first")
    if channels == "colour" and series.channel_count > MAX_SAMPLE_COUNT:
        raise InputError(f"channels='colour' allows at most {MAX_SAMPLE_COUNT} channels; got {series.channel_count}")
    auxiliary_mask = np.reshape(
        [channel.is_auxiliary for channel in series.channels] or False,
        [-1 if axis == "C" else 1 for axis in series.axes],
    )
    auxiliary_series = ImageData(np.broadcast_to(auxiliary_mask, series.data.shape), series.axes)
    is_auxiliary = [flags[0, 0].all() for flags in auxiliary_series.split_images(channels).values()]
    indices = report_progress(range(len(is_auxiliary)), len(is_auxiliary), description, progress_callback)

    def restore_next_image(image: Image) -> Image:
        index = next(indices)
        return as_image(image, has_channels=True) if is_auxiliary[index] else restore_image(image, index)

    restored = map_images(restore_next_image, series, channels=channels, alpha_function=np.asarray)
    next(indices, None)  # Reports completion.
    is_unchanged = auxiliary_mask if restored.valid_mask is None else auxiliary_mask | ~restored.valid_mask
    data = np.where(is_unchanged, np.asarray(series.data), restored.data) if is_unchanged.any() else restored.data
    return replace(series, data=saturate_to_bit_depth(data, series))
