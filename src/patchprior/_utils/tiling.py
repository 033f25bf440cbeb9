"""Partitioning of N-dimensional arrays into overlapping tiles, which bounds memory use."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from patchprior._utils.arithmetic import round_up
from patchprior._utils.namespace import get_namespace
from patchprior._utils.parallelism import split_range
from patchprior._utils.typing import Array, Span

type TileSlices = tuple[slice, ...]
type AxisSizes = int | Sequence[int]
"""One size in pixels for all axes, or one for each axis."""


class Tile(NamedTuple):
    """The slices of one tile, such that `output[target] = function(array[source])[core]`."""

    source: TileSlices
    """The region to read, including the halo. It is clipped to the array's bounds."""
    target: TileSlices
    """The region to write. The targets of all tiles partition the array."""
    core: TileSlices
    """`target`, relative to the start of `source`."""


def split_axes(
    shape: Sequence[int], tile_size: AxisSizes, halo: AxisSizes = 0, alignment: AxisSizes = 1
) -> list[list[Span]]:
    """Return the target spans of `plan_tiles` along each axis."""
    alignments = _broadcast_sizes(alignment, shape)
    if isinstance(tile_size, Sequence):
        span_lengths = list(tile_size)
    else:
        pixel_count = math.prod(shape)
        if pixel_count <= math.prod(tile_size + size for size in _align_halos(halo, alignment, shape)):
            return [[(0, length)] for length in shape]
        span_lengths = [max(tile_size, tile_size ** len(shape) * length // pixel_count) for length in shape]
    return list(map(split_range, shape, span_lengths, alignments, strict=True))


def plan_tiles(shape: Sequence[int], tile_size: AxisSizes, halo: AxisSizes = 0, alignment: AxisSizes = 1) -> list[Tile]:
    """Return nearly equal tiles that cover `shape`, in row-major order.

    A sequence `tile_size` bounds the targets along each axis, up to rounding to `alignment`. An integer bounds their
    pixel count instead: a narrow array gets elongated tiles, and one that a tile and one halo can hold is not split.
    `halo` is rounded up to `alignment`, so every source and target starts on a multiple of `alignment`, and strided
    operations see the same grid as without tiling.
    """
    axis_spans = split_axes(shape, tile_size, halo, alignment)
    halos = _align_halos(halo, alignment, shape)
    axis_slices = [
        [_compute_axis_slices(span, axis_halo, length) for span in spans]
        for spans, axis_halo, length in zip(axis_spans, halos, shape, strict=True)
    ]
    return [Tile(*zip(*slices, strict=True)) for slices in itertools.product(*axis_slices)]


def map_tiles(
    process_tile: Callable[[TileSlices], Array],
    shape: Sequence[int],
    tile_size: AxisSizes,
    halo: AxisSizes = 0,
    alignment: AxisSizes = 1,
) -> Array:
    """Assemble `process_tile(tile.source)` over `plan_tiles`. `shape` describes the trailing axes of the results."""
    first_tile, *other_tiles = plan_tiles(shape, tile_size, halo, alignment)
    result = process_tile(first_tile.source)
    if not other_tiles:
        return result
    output_shape = *result.shape[: -len(shape)], *shape
    output: Array = get_namespace(result).empty(output_shape, dtype=result.dtype, device=result.device)
    leading_axes = (slice(None),) * (result.ndim - len(shape))
    output[leading_axes + first_tile.target] = result[leading_axes + first_tile.core]
    del result
    for tile in other_tiles:
        output[leading_axes + tile.target] = process_tile(tile.source)[leading_axes + tile.core]
    return output


def _broadcast_sizes(sizes: AxisSizes, shape: Sequence[int]) -> Sequence[int]:
    return sizes if isinstance(sizes, Sequence) else [sizes] * len(shape)


def _align_halos(halo: AxisSizes, alignment: AxisSizes, shape: Sequence[int]) -> list[int]:
    return list(map(round_up, _broadcast_sizes(halo, shape), _broadcast_sizes(alignment, shape), strict=True))


def _compute_axis_slices(span: Span, halo: int, length: int) -> tuple[slice, slice, slice]:
    """Return the source, target and core slices along one axis."""
    start, stop = span
    source_start = max(start - halo, 0)
    source_stop = min(stop + halo, length)
    return slice(source_start, source_stop), slice(start, stop), slice(start - source_start, stop - source_start)
