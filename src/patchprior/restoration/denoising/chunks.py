"""Denoising a series in independent chunks, whose results equal that of the whole series."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from patchprior._utils.tiling import Tile, TileSlices, plan_tiles
from patchprior.image.axes import get_channel_axis
from patchprior.image.data import ImageData
from patchprior.image.normalization import Normalization, merge_value_ranges
from patchprior.noise.model import NoiseModel
from patchprior.restoration.denoising.sequences import (
    SEQUENCE_ALIGNMENT,
    SEQUENCE_HALO,
    plan_sequence_tiles,
    select_sequence_axis,
)
from patchprior.restoration.denoising.series import denoise_series, extract_noisy_stack
from patchprior.restoration.denoising.shared_normalization import (
    ValueRanges,
    derive_normalizations,
    measure_value_ranges,
)
from patchprior.restoration.denoising.stacks import ChunkContext, DenoisingSettings, validate_stack


def plan_chunks(series: ImageData, settings: DenoisingSettings, max_target_bytes: int) -> list[Tile]:
    """Return chunks whose slices index `series.data`, and whose targets have about `max_target_bytes` or fewer.

    A chunk has one index of the other of Z and T. With a halo of planes, it has one of the independent channels, so
    that its size does not depend on their count. Chunks with the same planes are consecutive.
    """
    sizes = series.sizes
    axis = select_sequence_axis(sizes)
    plane_shape = sizes["Y"], sizes["X"]
    first_pixel = tuple(slice(None) if name in "CS" else slice(1) for name in series.axes)
    pixel_stack, settings = extract_noisy_stack(load_chunk(series.make_placeholder(), first_pixel), settings)
    span_lengths = {name: sizes.get(name, 1) for name in "CS"}
    if settings.find_sequences(sizes) is None:
        plane_tiles = plan_tiles(plane_shape, plane_shape)
        halo, alignment = 0, 1
    else:
        plane_tiles = plan_sequence_tiles((*plane_shape, *pixel_stack.shape[3:]), settings.layout)
        halo, alignment = SEQUENCE_HALO, SEQUENCE_ALIGNMENT
        span_lengths |= dict.fromkeys(_find_independent_axes(series, settings), 1)
    pixel_count = max(math.prod(span.stop - span.start for span in tile.target) for tile in plane_tiles)
    plane_bytes = pixel_count * math.prod(span_lengths.values()) * series.data.dtype.itemsize
    plane_count = max(max_target_bytes // plane_bytes, halo, 1)
    tiles_by_axes = {
        name: plan_tiles([length], [plane_count], halo, alignment)
        if name == axis
        else plan_tiles([length], [span_lengths.get(name, 1)])
        for name, length in sizes.items()
        if name not in "YX"
    }
    tiles_by_axes["YX"] = plane_tiles
    order = ["".join(tiles_by_axes).index(name) for name in series.axes]

    def join_slices(parts: Sequence[TileSlices]) -> TileSlices:
        slices = sum(parts, ())
        return tuple(slices[index] for index in order)

    return [Tile(*map(join_slices, zip(*tiles, strict=True))) for tiles in itertools.product(*tiles_by_axes.values())]


def _find_independent_axes(series: ImageData, settings: DenoisingSettings) -> str:
    """Return those of C and S whose indices can be denoised in separate chunks."""
    if any(channel.is_auxiliary for channel in series.channels):
        return ""
    if settings.layout.channels == "independent":
        return "CS"
    return "C" if "S" in series.axes else ""


def load_chunk(series: ImageData, slices: TileSlices) -> ImageData:
    """Read a part of `series` into memory."""
    return replace(
        series,
        data=np.asarray(series.data[slices]),
        channels=series.channels[slices[series.axes.index("C")]] if "C" in series.axes else series.channels,
        valid_mask=None if series.valid_mask is None else np.asarray(series.valid_mask[slices]),
        other_series=(),
    )


def find_channel_index(series: ImageData, tile: Tile) -> int | None:
    """Return the index of a chunk's only channel on the last axis of the stack, or `None` if it has all of them."""
    if series.channel_count == 1:
        return None
    span = tile.target[series.axes.index(get_channel_axis(series.axes))]
    return int(span.start) if span.stop - span.start == 1 else None


def measure_chunk_ranges(chunk: ImageData, settings: DenoisingSettings) -> ValueRanges:
    """Return the range of each group of channels in `chunk`."""
    stack, settings = extract_noisy_stack(chunk, settings)
    ranges = [measure_value_ranges(plane, settings.layout) for plane in stack]
    return list(map(merge_value_ranges, zip(*ranges, strict=True)))


def derive_series_normalizations(
    ranges: Sequence[ValueRanges], first_planes: ImageData, settings: DenoisingSettings
) -> list[Normalization]:
    """Return the normalizations of a series from the ranges of all its chunks, and validate `settings`.

    `first_planes` is one whole plane or more, from the start of the series.
    """
    stack, settings = extract_noisy_stack(first_planes, settings)
    validate_stack(stack, settings)
    return derive_normalizations(ranges, stack[0], settings.build_pipeline())


def denoise_chunk(
    chunk: ImageData,
    core: TileSlices,
    settings: DenoisingSettings,
    normalizations: Sequence[Normalization],
    noise_models: list[NoiseModel] | None = None,
) -> ImageData:
    """Denoise the source of a chunk from `plan_chunks`, and return its `core`. Append its planes' `noise_models`."""
    axis = select_sequence_axis(chunk.sizes)
    core_planes = slice(0, 1) if axis is None else core[chunk.axes.index(axis)]
    context = ChunkContext(normalizations, core_planes, [] if noise_models is None else noise_models)
    return load_chunk(denoise_series(chunk, replace(settings, chunk=context)), core)
