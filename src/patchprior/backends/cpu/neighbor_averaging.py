"""Reconstruction of an image from weighted means of the nearest neighbors of its patches."""

from collections.abc import Callable

from patchprior._utils.parallelism import split_range
from patchprior._utils.typing import Array, Planes, Span
from patchprior.backends.cpu.aggregation import TileAccumulator, average_tiles
from patchprior.backends.cpu.jit import kernel
from patchprior.backends.cpu.memory import aligned_zeros
from patchprior.backends.cpu.search.atlas import PatchAtlas, PatchBuffer, compute_patch_mean, load_patch_row
from patchprior.backends.cpu.simd import LANES, accumulate_vector, iota, where

_PATCHES_PER_BAND = 2000


def average_neighbor_patches(
    queries: PatchAtlas,
    source: PatchAtlas,
    tops: Array,
    lefts: Array,
    find_weighted_neighbors: Callable[[Array], tuple[Array, Array]],
) -> Planes:
    """Replace each patch on the grid `tops` x `lefts` of a one-image atlas by its neighbors' mean, and overlap-add.

    `find_weighted_neighbors` maps query patch indices to `(n, k)` patch indices in `source` and their normalized
    weights. It is called from several threads.
    """
    (planes,) = queries.list_images()
    channel_count, _, width = planes.shape

    def process_band(span: Span) -> TileAccumulator:
        band_tops = tops[slice(*span)]
        query_indices = queries.compute_grid_indices(band_tops, lefts).ravel()
        neighbor_indices, weights = find_weighted_neighbors(query_indices)
        sums = aligned_zeros(channel_count + 1, int(band_tops[-1] - band_tops[0]) + queries.patch_size, width + LANES)
        _accumulate_neighbors(
            queries.buffer, query_indices, source.buffer, neighbor_indices, weights, band_tops[0], sums
        )
        return TileAccumulator(int(band_tops[0]), 0, sums)

    return average_tiles(process_band, split_range(len(tops), max(_PATCHES_PER_BAND // len(lefts), 1)), planes)


@kernel
def _accumulate_neighbors(
    queries: PatchBuffer,
    query_indices: Array,
    source: PatchBuffer,
    neighbor_indices: Array,
    weights: Array,
    top: int,
    sums: Array,
) -> None:
    lane_mask = where(iota(0) < queries.patch_size, 1.0, 0.0)
    for index in range(len(query_indices)):
        y, x = divmod(query_indices[index], queries.pitch)
        for channel in range(len(queries.pixels)):
            mean_offset = compute_patch_mean(queries, channel, query_indices[index])
            for rank in range(neighbor_indices.shape[1]):
                mean_offset -= weights[index, rank] * compute_patch_mean(source, channel, neighbor_indices[index, rank])
            for row in range(queries.patch_size):
                value = lane_mask * mean_offset
                for rank in range(neighbor_indices.shape[1]):
                    value += weights[index, rank] * load_patch_row(source, channel, neighbor_indices[index, rank], row)
                accumulate_vector(sums, channel, y - top + row, x, value)
        for row in range(queries.patch_size):
            accumulate_vector(sums, len(queries.pixels), y - top + row, x, lane_mask)
