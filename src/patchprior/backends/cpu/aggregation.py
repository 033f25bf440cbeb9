"""Overlap-add aggregation of tiles that were processed independently."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from patchprior._utils.parallelism import get_worker_count, map_parallel, map_row_bands, split_range
from patchprior._utils.typing import Array, Planes
from patchprior.backends.cpu.jit import kernel
from patchprior.backends.cpu.memory import aligned_empty, aligned_zeros
from patchprior.backends.cpu.simd import LANES, accumulate_vector, load

_TILES_PER_WORKER = 12  # Per batch. Bounds the memory of the accumulators.
_MAX_BATCH_BYTES = 48 << 20  # Fast motion enlarges each accumulator of a sequence, up to the size of its planes.


class TileAccumulator(NamedTuple):
    """A tile's weighted sums, then one weight plane for all channels or one for each. It may exceed the image."""

    top: int
    left: int
    planes: Array


def average_tiles[T](
    process_tile: Callable[[T], TileAccumulator], tiles: Sequence[T], original: Planes, original_weight: float = 0
) -> Planes:
    """Process `tiles` in parallel batches, add their accumulators in order, and divide by the weights.

    `original` enters the average with `original_weight`.
    """
    channel_count, height, width = original.shape
    total = None

    def reduce_band(
        accumulators: list[TileAccumulator], total: Array, is_first: bool, is_last: bool, top: int, bottom: int
    ) -> None:
        values = total[:channel_count, top:bottom]
        weights = total[channel_count:, top:bottom]
        if is_first:
            np.multiply(original[:, top:bottom], original_weight, out=values)
            weights.fill(original_weight)
        _add_tiles(accumulators, total, top, bottom)
        if is_last:
            values /= weights

    for start, stop in split_range(len(tiles), _TILES_PER_WORKER * get_worker_count()):
        accumulators = map_parallel(process_tile, tiles[start:stop])
        if total is None:
            total = aligned_empty(len(accumulators[0].planes), height, width)
        map_row_bands(partial(reduce_band, accumulators, total, start == 0, stop == len(tiles)), height, width)
    assert total is not None
    return total[:channel_count]


def sum_tiles[T](
    process_tile: Callable[[T], TileAccumulator], tiles: Sequence[T], shape: tuple[int, int, int], tile_pixels: int = 1
) -> Array:
    """Process `tiles` in parallel batches, and add their accumulators in order to zeros of `shape`.

    `tile_pixels` is the largest area of an accumulator. It bounds the length of a batch.
    """
    total = aligned_zeros(*shape)
    max_batch_length = max(_MAX_BATCH_BYTES // (shape[0] * tile_pixels * total.itemsize), 2)
    for start, stop in split_range(len(tiles), min(_TILES_PER_WORKER * get_worker_count(), max_batch_length)):
        map_row_bands(partial(_add_tiles, map_parallel(process_tile, tiles[start:stop]), total), *shape[1:])
    return total


def _add_tiles(accumulators: list[TileAccumulator], total: Array, top: int, bottom: int) -> None:
    for accumulator in accumulators:
        if accumulator.top < bottom and accumulator.top + accumulator.planes.shape[1] > top:
            _add_tile(*accumulator, top, bottom, total)


@kernel
def _add_tile(top: int, left: int, tile: Array, band_top: int, band_bottom: int, total: Array) -> None:
    start_x = max(left, 0)
    stop_x = min(left + tile.shape[2], total.shape[2])
    vector_stop = stop_x - (stop_x - start_x) % LANES
    for plane_index in range(len(tile)):
        for y in range(max(top, band_top), min(top + tile.shape[1], band_bottom)):
            for x in range(start_x, vector_stop, LANES):
                accumulate_vector(total, plane_index, y, x, load(tile, plane_index, y - top, x - left))
            for x in range(max(vector_stop, start_x), stop_x):
                total[plane_index, y, x] += tile[plane_index, y - top, x - left]
