"""The residual of a series that does not fit in memory."""

from dataclasses import replace

import numpy as np

from patchprior._utils.tiling import TileSlices
from patchprior._utils.typing import Array
from patchprior.image.axes import convert_from_stack, convert_to_stack, get_channel_axis, get_plane_axes
from patchprior.image.data import ImageData
from patchprior.image.lazy_array import LazyArray
from patchprior.image.metadata import ChannelMode
from patchprior.io.slabs import load_series
from patchprior.restoration.denoising.chunks import load_chunk
from patchprior.restoration.denoising.residual import compute_residual


def compute_lazy_residual(noisy: ImageData, denoised: ImageData, channels: ChannelMode) -> ImageData:
    """Return `compute_residual` of one series, with `LazyArray` data."""
    first_pixel = tuple(slice(1) if axis in "YX" else slice(None) for axis in noisy.axes)
    placeholders = [load_chunk(series.make_placeholder(), first_pixel) for series in (noisy, denoised)]
    template: ImageData = compute_residual(*placeholders, channels=channels)
    if get_plane_axes(template.axes) != get_plane_axes(noisy.axes):  # Gray with alpha, in each of several channels.
        residual: ImageData = compute_residual(load_series(noisy), load_series(denoised), channels=channels)
        return residual

    def read_region(region: TileSlices) -> Array:
        slices = dict(zip(template.axes, region, strict=True))
        slices[get_channel_axis(noisy.axes)] = slices.get(get_channel_axis(template.axes), slice(0, 1))
        source = tuple(slices[axis] for axis in noisy.axes)
        values = np.subtract(noisy.data[source], denoised.data[source], dtype=template.data.dtype)
        sizes = dict(zip(noisy.axes, values.shape, strict=True))
        return np.asarray(convert_from_stack(convert_to_stack(values, noisy.axes), template.axes, sizes))

    shape = tuple(noisy.sizes[axis] if axis in "YX" else size for axis, size in template.sizes.items())
    valid_mask = None if template.valid_mask is None else denoised.valid_mask
    return replace(template, data=LazyArray(shape, template.data.dtype, read_region), valid_mask=valid_mask)
