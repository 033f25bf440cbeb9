"""Gaussian sums over the patches within concentric disks around each query."""

import math

import numpy as np

from patchprior._utils.arithmetic import LOG2_E
from patchprior._utils.typing import Array
from patchprior.backends.cpu.jit import CompileTimeInt, inline, kernel
from patchprior.backends.cpu.memory import aligned_empty, aligned_zeros
from patchprior.backends.cpu.search.atlas import PatchAtlas
from patchprior.backends.cpu.search.distances import compute_row_distances
from patchprior.backends.cpu.simd import LANES, Vector, exp2, iota, load, reduce_sum, splat, store, where

_WEIGHTS = 0
_PREFIX_SUMS = 1


def compute_disk_sums(
    source: PatchAtlas,
    queries: Array,
    centers: Array,
    radii: Array,
    bandwidth: float,
    *,
    exclude_center: bool,
    row_phases: Array | None,
    dense_row_distance: int,
) -> tuple[Array, Array]:
    """Return `sum(exp(-SSD / (2 bandwidth^2)))` and the patch count of each disk, both `(queries, radii)`.

    `source` holds one single-channel image, `centers` the `(top, left)` of the central patch for each flat query,
    and `radii` ascend. With `row_phases`, one random integer for each query, the row stride doubles at a vertical
    distance of `dense_row_distance` and at each doubling of that distance; the sums stay unbiased.
    """
    pixels, pitch, patch_size, _ = source.buffer
    sums, patch_counts = np.zeros((2, len(queries), len(radii)))
    _accumulate_disk_sums(
        pixels,
        pitch,
        CompileTimeInt(patch_size),
        tuple(source.grid_shapes[0].tolist()),
        exclude_center,
        queries,
        centers,
        np.full(len(queries), -1) if row_phases is None else row_phases,
        dense_row_distance,
        radii.astype(float),
        -LOG2_E / (2 * bandwidth**2),
        aligned_zeros(2, pitch + LANES),
        aligned_empty(len(radii), LANES),
        sums,
        patch_counts,
    )
    return sums, patch_counts


@kernel
def _accumulate_disk_sums(
    pixels: Array,
    pitch: int,
    patch_size: int,
    grid_shape: tuple[int, int],
    exclude_center: bool,
    queries: Array,
    centers: Array,
    row_phases: Array,
    dense_row_distance: int,
    radii: Array,
    exponent_scale: float,
    row_buffer: Array,
    lane_sums: Array,
    sums: Array,
    patch_counts: Array,
) -> None:
    """Fill `sums` and `patch_counts`. `row_buffer` holds one row's weights and their lane-wise prefix sums."""
    max_dy = int(min(radii[-1], grid_shape[0] + grid_shape[1]))
    for query_index in range(len(queries)):
        top = centers[query_index, 0]
        left = centers[query_index, 1]
        lane_sums[:] = 0
        for y in range(max(top - max_dy, 0), min(top + max_dy + 1, grid_shape[0])):
            dy = abs(y - top)
            stride = 1
            while row_phases[query_index] >= 0 and dy >= stride * dense_row_distance:
                stride *= 2
            is_sampled = (dy + row_phases[query_index]) & (stride - 1) == 0
            if is_sampled:
                start, stop = _compute_chord(radii[-1], dy, left, grid_shape[1])
                prefix_sum = splat(0.0)
                for x in range(start & -LANES, stop + 1, LANES):
                    distances = compute_row_distances(pixels, 0, y * pitch + x, pitch, patch_size, queries[query_index])
                    excluded_column = left if exclude_center and dy == 0 else -1
                    weights = where(iota(x) == excluded_column, 0.0, exp2(exponent_scale * distances))
                    store(row_buffer, _WEIGHTS, x, weights)
                    store(row_buffer, _PREFIX_SUMS, x, prefix_sum)
                    prefix_sum += weights
            for disk_index in range(len(radii) - 1, -1, -1):
                if radii[disk_index] < dy:
                    break
                start, stop = _compute_chord(radii[disk_index], dy, left, grid_shape[1])
                patch_counts[query_index, disk_index] += stop - start - (exclude_center and dy == 0)
                if is_sampled:
                    chord_sum = _load_prefix_sum(row_buffer, stop) - _load_prefix_sum(row_buffer, start)
                    store(lane_sums, disk_index, 0, load(lane_sums, disk_index, 0) + stride * chord_sum)
        for disk_index in range(len(radii)):
            sums[query_index, disk_index] = max(reduce_sum(load(lane_sums, disk_index, 0)), 0.0)


@inline
def _compute_chord(radius: float, dy: int, center_x: int, width: int) -> tuple[int, int]:
    """Return the column range of a disk's row at the vertical distance `dy`, clipped to `width`."""
    half_width = int(min(math.sqrt(radius**2 - dy**2), 2.0 * width))
    return min(max(center_x - half_width, 0), width), max(min(center_x + half_width + 1, width), 0)


@inline
def _load_prefix_sum(row_buffer: Array, x: int) -> Vector:
    """Return a vector whose lanes sum to the weights of the columns before `x`."""
    start = x & -LANES
    return load(row_buffer, _PREFIX_SUMS, start) + where(iota(start) < x, load(row_buffer, _WEIGHTS, start), 0.0)
