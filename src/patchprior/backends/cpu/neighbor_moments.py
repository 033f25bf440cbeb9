"""Overlap-add of the weighted mean and the weighted variance of the neighbors of each patch."""

from collections.abc import Callable

from patchprior._utils.parallelism import split_range
from patchprior._utils.typing import Array, Planes, Span
from patchprior.backends.cpu.aggregation import TileAccumulator, sum_tiles
from patchprior.backends.cpu.jit import CompileTimeInt, kernel
from patchprior.backends.cpu.memory import aligned_zeros
from patchprior.backends.cpu.search.atlas import PatchAtlas, PatchBuffer, prefetch_patch
from patchprior.backends.cpu.simd import LANES, accumulate_vector, iota, load, reduce_sum, splat, where

_PREFETCH_DISTANCE = 2  # Queries.


def average_neighbor_moments(
    queries: PatchAtlas,
    source: PatchAtlas,
    grid: tuple[Array, Array],
    window: Array,
    patches_per_band: int,
    find_weighted_neighbors: Callable[[Array], tuple[Array, Array]],
) -> Planes:
    """Return two planes: the means of the neighbors in the one-channel `source`, and their per-pixel variances.

    `grid` has the tops and lefts of patches that cover the one image of `queries`. They are averaged with the weights
    `window`. `find_weighted_neighbors` is as for `average_neighbor_patches`.
    """
    tops, lefts = grid
    height, width = queries.shapes[0].tolist()
    patch_size = CompileTimeInt(source.patch_size)
    padded_window = aligned_zeros(patch_size, LANES)
    padded_window[:, :patch_size] = window

    def process_band(span: Span) -> TileAccumulator:
        band_tops = tops[slice(*span)]
        neighbors = find_weighted_neighbors(queries.compute_grid_indices(band_tops, lefts).ravel())
        sums = aligned_zeros(3, int(band_tops[-1] - band_tops[0]) + patch_size, width + LANES)
        _accumulate_moments(source.buffer, patch_size, band_tops, lefts, *neighbors, padded_window, sums)
        return TileAccumulator(int(band_tops[0]), 0, sums)

    sums = sum_tiles(process_band, split_range(len(tops), max(patches_per_band // len(lefts), 1)), (3, height, width))
    sums[:2] /= sums[2]
    return sums[:2]


@kernel
def _accumulate_moments(
    source: PatchBuffer,
    patch_size: int,
    tops: Array,
    lefts: Array,
    neighbor_indices: Array,
    weights: Array,
    window: Array,
    sums: Array,
) -> None:
    """Add the windowed means, variances and weights to the three planes of `sums`, whose first row is `tops[0]`."""
    query_count, neighbor_count = neighbor_indices.shape
    index = 0
    for top in tops:
        y = top - tops[0]
        for x in lefts:
            for rank in range(neighbor_count):
                prefetch_patch(source, neighbor_indices[min(index + _PREFETCH_DISTANCE, query_count - 1), rank])
            variances = splat(0.0)
            for row in range(patch_size):
                mean = splat(0.0)
                second_moment = splat(0.0)
                for rank in range(neighbor_count):
                    pixels = load(source.pixels, 0, neighbor_indices[index, rank] + row * source.pitch)
                    weighted_pixels = weights[index, rank] * pixels
                    mean += weighted_pixels
                    second_moment += weighted_pixels * pixels
                variances += second_moment - mean * mean
                accumulate_vector(sums, 0, y + row, x, load(window, row, 0) * mean)
            variance = max(reduce_sum(where(iota(0) < patch_size, variances, 0.0)), 0.0) / patch_size**2
            for row in range(patch_size):
                accumulate_vector(sums, 1, y + row, x, load(window, row, 0) * variance)
                accumulate_vector(sums, 2, y + row, x, load(window, row, 0))
            index += 1
