"""Applying a function of one plain image to any container, so that the result is of the same kind."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from patchprior._utils.typing import Image
from patchprior.image.alpha import has_alpha
from patchprior.image.data import ImageData, resize_nearest
from patchprior.image.labeled import copy_labels, infer_labeled_axes, is_labeled_array
from patchprior.image.metadata import ChannelMode, HistoryEntry
from patchprior.image.normalization import saturate_to_dtype
from patchprior.image.tensors import is_tensor, map_tensor_images


def map_images(
    function: Callable[[Any], Image],
    image: Any,
    *,
    channels: ChannelMode = "auto",
    alpha_function: Callable[[Image], Image] | None = None,
    keeps_dtype: bool = True,
    history_entry: HistoryEntry | None = None,
) -> Any:
    """Apply `function` to an array, or to each plane and independent channel of an `ImageData` or a `DataArray`.

    `function` sees masked values as NaN, and its NaNs become the result's mask. Premultiplied colors are passed
    without their alpha, which goes to `alpha_function`, by default `function`. `keeps_dtype` says whether `function`
    returns its argument's dtype. `history_entry` marks an `ImageData` as processed, so that writers drop stale data.
    """

    def map_plane(plane: Any) -> Image:
        return restore_mask(plane, function(plane), keeps_dtype)

    def map_premultiplied_plane(plane: Image) -> Image:
        colors = map_plane(plane[..., :-1])
        alpha = (alpha_function or function)(np.asarray(plane[..., -1]))
        return np.ma.dstack([colors, saturate_to_dtype(alpha.astype(np.float64), colors.dtype).astype(colors.dtype)])

    def map_series(series: ImageData) -> ImageData:
        is_premultiplied = (
            series.has_premultiplied_alpha and has_alpha(series) and not series.has_independent_channels(channels)
        )
        planes = series.split_images(channels).values()
        results = list(map(map_premultiplied_plane if is_premultiplied else map_plane, planes))
        result = _resize_auxiliary_channels(series, series.with_images(results, channels))
        return result if history_entry is None else replace(result, history=(*result.history, history_entry))

    if isinstance(image, ImageData):
        return image.map_series(map_series)
    if is_tensor(image):
        return map_tensor_images(function, image)
    if not is_labeled_array(image):
        return map_plane(image)
    axes = infer_labeled_axes(image)
    return copy_labels(image, map_series(ImageData(image.data, axes)).data if axes else function(image.data))


def _resize_auxiliary_channels(source: ImageData, result: ImageData) -> ImageData:
    """Resize auxiliary channels again, by nearest neighbor, since interpolation would invent labels."""
    is_auxiliary = [channel.is_auxiliary for channel in result.channels]
    if not any(is_auxiliary) or result.sizes == source.sizes:
        return result
    selection = np.reshape(is_auxiliary, [-1 if axis == "C" else 1 for axis in result.axes])
    return replace(
        result, data=np.where(selection, resize_nearest(source.data, source.axes, result.sizes), result.data)
    )


def restore_mask(source: Any, result: Image, keeps_dtype: bool = True) -> Image:
    """If `source` is a masked array, mask the NaNs of `result`, and put the source's hidden values there."""
    if not np.ma.isMaskedArray(source):
        return result
    source_mask = np.ma.getmaskarray(source)
    if not source_mask.any():
        return np.ma.MaskedArray(result, fill_value=source.fill_value)
    sizes = {"Y": result.shape[0], "X": result.shape[1]}
    mask = np.isnan(result)
    is_hidden = resize_nearest(source_mask, "YX", sizes)
    hidden_values = np.where(is_hidden, resize_nearest(source.data, "YX", sizes), source.data[source_mask][0])
    values = np.where(mask, hidden_values, result)
    if keeps_dtype:
        values = saturate_to_dtype(values, source.dtype).astype(source.dtype)
    return np.ma.MaskedArray(values, mask, fill_value=source.fill_value)
