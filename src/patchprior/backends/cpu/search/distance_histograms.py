"""Histograms of the mean squared difference between each query and the patches in a window around it."""

import math

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from patchprior._utils.typing import Array
from patchprior.backends.cpu.jit import CompileTimeInt, inline, kernel
from patchprior.backends.cpu.search.atlas import PatchAtlas
from patchprior.backends.cpu.search.distances import compute_row_distances
from patchprior.backends.cpu.simd import LANES, Vector, iota, load, maximum, pack_mask_bits, splat, store, to_int
from patchprior.backends.patch_corners import PatchCorners


def accumulate_distance_histograms(
    histograms: Array,
    source: PatchAtlas,
    queries: Array,
    corners: PatchCorners,
    *,
    radii: Array,
    is_disk: bool,
    vicinity: int,
    row_stride: int,
) -> Array:
    """Add `(1, central pixel)` to `histograms[query, round(MSE)]` for each candidate, and return their counts.

    `source` holds one single-channel image; if it removes means, the flat `queries` must be zero-mean. A query's
    candidates lie in the square or disk of its radius around its corner, at a Chebyshev distance of at least
    `vicinity`, on every `row_stride`-th row. A candidate beyond the last bin is counted, but not added.
    """
    pixels, pitch, patch_size, remove_mean = source.buffer
    row_count, column_count = source.grid_shapes[0].tolist()
    candidate_counts = np.zeros(len(queries), np.int64)
    _accumulate_histograms(
        pixels,
        pitch,
        CompileTimeInt(patch_size),
        remove_mean,
        (row_count, column_count),
        queries,
        np.column_stack(corners).astype(np.int64),
        radii.astype(float),
        is_disk,
        vicinity,
        max(min(row_stride, row_count), 1),
        np.empty(LANES, np.int32),
        histograms,
        candidate_counts,
    )
    return candidate_counts


@kernel
def _accumulate_histograms(
    pixels: Array,
    pitch: int,
    patch_size: int,
    remove_mean: bool,
    grid_shape: tuple[int, int],
    queries: Array,
    corners: Array,
    radii: Array,
    is_disk: bool,
    vicinity: int,
    row_stride: int,
    bin_indices: Array,
    histograms: Array,
    candidate_counts: Array,
) -> None:
    """Update `histograms` and `candidate_counts`. `bin_indices` is a scratch buffer of one vector."""
    inverse_area = np.float32(1 / patch_size**2)
    center_offset = patch_size // 2 * (pitch + 1)
    bin_count = np.float32(histograms.shape[1])
    for query_index in range(len(queries)):
        top = corners[query_index, 0]
        left = corners[query_index, 1]
        query = queries[query_index]
        histogram = histograms[query_index]
        for y in range(top % row_stride, grid_shape[0], row_stride):
            dy = abs(y - top)
            if dy > radii[query_index]:
                continue
            half_width = math.sqrt(radii[query_index] ** 2 - dy**2) if is_disk else radii[query_index]
            start = int(max(left - np.floor(half_width), 0))
            stop = int(min(left + np.floor(half_width) + 1, grid_shape[1]))
            has_gap = dy < vicinity
            gap_start = min(max(left - vicinity + 1, start), stop) if has_gap else stop
            gap_stop = min(left + vicinity, stop) if has_gap else stop
            for span_start, span_stop in ((start, gap_start), (gap_stop, stop)):
                candidate_counts[query_index] += max(span_stop - span_start, 0)
                for x in range(span_start, span_stop, LANES):
                    patch_index = y * pitch + x
                    errors = compute_row_distances(pixels, 0, patch_index, pitch, patch_size, query) * inverse_area
                    if remove_mean:
                        means = _sum_patches(pixels, patch_index, pitch, patch_size) * inverse_area
                        errors = maximum(splat(0.0), errors - means * means)  # Rounding can make it negative.
                    errors += 0.5
                    store(bin_indices, 0, to_int(errors))
                    lane_mask = pack_mask_bits(errors < bin_count) & pack_mask_bits(iota(x) < span_stop)
                    while lane_mask:
                        lane = np.uint64(trailing_zeros(lane_mask))
                        lane_mask &= lane_mask - 1
                        bin_index = np.uint64(bin_indices[lane])
                        histogram[bin_index, 0] += 1
                        histogram[bin_index, 1] += pixels[0, np.uint64(patch_index + center_offset) + lane]


@inline
def _sum_patches(pixels: Array, start_index: int, pitch: int, patch_size: int) -> Vector:
    """Return the pixel sums of `LANES` horizontally adjacent patches."""
    total = splat(0.0)
    for row in range(patch_size):
        for column in range(patch_size):
            total += load(pixels, 0, start_index + row * pitch + column)
    return total
