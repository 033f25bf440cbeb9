"""Denoising one series of an `ImageData`, according to its axes, channel meanings and valid-pixel mask."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from patchprior._utils.errors import InputError
from patchprior._utils.typing import Array
from patchprior.image.alpha import has_alpha
from patchprior.image.arrays import is_dask_array, subsample_list
from patchprior.image.axes import convert_to_stack
from patchprior.image.data import ImageData
from patchprior.image.metadata import BayerPattern, ChannelMode
from patchprior.image.normalization import saturate_to_dtype
from patchprior.noise.model import NoiseModel
from patchprior.restoration.bit_depth import saturate_to_bit_depth
from patchprior.restoration.denoising.channel_layout import ChannelLayout
from patchprior.restoration.denoising.noise_fitting import fit_noise
from patchprior.restoration.denoising.output_dtype import validate_output_dtype
from patchprior.restoration.denoising.stacks import DenoisingSettings, denoise_planes


def denoise_series(series: ImageData, settings: DenoisingSettings) -> ImageData:
    """Denoise the planes, and record the prior and the noise model in the history."""
    selected = _select_intensity_channels(series)
    settings = replace(settings, layout=settings.layout.resolve(selected))
    if _has_premultiplied_colors(selected, settings):
        return _denoise_premultiplied_series(series, settings)
    stack = _get_masked_stack(selected)
    if selected.valid_mask is None:
        denoised, noise = denoise_planes(stack, settings, selected.sizes)
    else:
        denoised, noise = denoise_planes(stack, replace(settings, dtype=None), selected.sizes)
        denoised = _restore_invalid_values(denoised, selected, settings.dtype or series.data.dtype, noise)
    data = saturate_to_bit_depth(selected.with_stack(denoised).data, series)
    if selected is not series:
        data = _restore_auxiliary_channels(data, series)
    return replace(series, data=data).with_history_entry(
        "denoise", prior=type(settings.prior).__name__, noise=noise, amount=settings.amount
    )


def _denoise_premultiplied_series(series: ImageData, settings: DenoisingSettings) -> ImageData:
    """Denoise the colors without their alpha. Under zero alpha they are visible too, as emitted light."""
    axis = series.axes.index("S")
    denoised = denoise_series(_drop_alpha(series), settings)
    alpha = np.take(series.data, [-1], axis).astype(denoised.data.dtype)
    return replace(series, data=np.concatenate([denoised.data, alpha], axis), history=denoised.history)


def extract_noisy_stack(series: ImageData, settings: DenoisingSettings) -> tuple[Any, DenoisingSettings]:
    """Return the stack that `denoise_series` denoises, and `settings` with the layout of its channels."""
    selected = _select_intensity_channels(series)
    settings = replace(settings, layout=settings.layout.resolve(selected))
    if _has_premultiplied_colors(selected, settings):
        return extract_noisy_stack(_drop_alpha(series), settings)
    return _get_masked_stack(selected), settings


def _has_premultiplied_colors(series: ImageData, settings: DenoisingSettings) -> bool:
    return series.has_premultiplied_alpha and has_alpha(series) and settings.layout.channels != "independent"


def _drop_alpha(series: ImageData) -> ImageData:
    colors = (slice(None),) * series.axes.index("S") + (slice(-1),)
    valid_mask = None if series.valid_mask is None else series.valid_mask[colors]
    return replace(series, data=series.data[colors], valid_mask=valid_mask)


def fit_shared_noise(
    images: Iterable[ImageData], channels: ChannelMode = "auto", bayer: BayerPattern | None = None
) -> NoiseModel | None:
    """Fit one model to sampled planes of all `images`, holding one image at a time. Return `None` if there is none."""
    layout = ChannelLayout(channels, bayer)
    planes = []
    for image_data in images:
        for series in map(_select_intensity_channels, image_data.list_series()):
            layout = layout.resolve(series)
            planes += [np.array(plane) for plane in subsample_list(list(_get_masked_stack(series)))]
    return fit_noise(planes, channels=layout.channels, bayer=layout.bayer) if planes else None


def _get_masked_stack(series: ImageData) -> Any:
    """Return the stack. If there is a `valid_mask`, it is converted to floats, with NaN at the invalid values."""
    stack = series.to_stack()
    if series.valid_mask is None:
        return stack
    floats = stack.astype(np.result_type(stack.dtype, np.float32))
    return np.where(convert_to_stack(series.valid_mask, series.axes), floats, np.nan)


def _restore_invalid_values(denoised: Any, series: ImageData, dtype: np.dtype[Any], noise: NoiseModel) -> Any:
    """Invert `_get_masked_stack`, and convert to `dtype`."""

    def restore_block(block: Array, original: Array, valid_mask: Array) -> Array:
        validate_output_dtype(original, dtype, noise)
        values = np.where(valid_mask, block, original)
        if dtype.kind != "f" and np.isnan(values).any():
            raise InputError(f"dtype {dtype} cannot represent the image's NaN values; choose a float type")
        return saturate_to_dtype(values, dtype).astype(dtype)

    arrays = denoised, series.to_stack(), convert_to_stack(series.valid_mask, series.axes)
    if not is_dask_array(denoised):
        return restore_block(*arrays)
    import dask.array

    chunked_arrays = [dask.array.asarray(array).rechunk(denoised.chunks) for array in arrays[1:]]
    return denoised.map_blocks(restore_block, *chunked_arrays, meta=np.empty((0,) * denoised.ndim, dtype))


def _partition_channels(series: ImageData) -> tuple[list[int], list[int]]:
    """Return the indices of the intensity channels, and those of the auxiliary channels."""
    indices = range(len(series.channels))
    auxiliary_indices = [index for index in indices if series.channels[index].is_auxiliary]
    return [index for index in indices if index not in auxiliary_indices], auxiliary_indices


def _select_intensity_channels(series: ImageData) -> ImageData:
    indices, auxiliary_indices = _partition_channels(series)
    if not auxiliary_indices:
        return series
    if not indices:
        raise InputError(f"all channels are auxiliary, so there is nothing to denoise: {series.channels}")
    axis = series.axes.index("C")
    valid_mask = None if series.valid_mask is None else np.take(series.valid_mask, indices, axis)
    return replace(series, data=np.take(series.data, indices, axis), valid_mask=valid_mask, channels=())


def _restore_auxiliary_channels(denoised: Any, series: ImageData) -> Any:
    """Invert `_select_intensity_channels`."""
    indices, auxiliary_indices = _partition_channels(series)
    axis = series.axes.index("C")
    if not np.can_cast(series.data.dtype, denoised.dtype):
        raise InputError(f"dtype {denoised.dtype} cannot represent the {series.data.dtype} auxiliary channels")
    combined = np.concatenate([denoised, np.take(series.data, auxiliary_indices, axis).astype(denoised.dtype)], axis)
    return np.take(combined, np.argsort(indices + auxiliary_indices), axis)
