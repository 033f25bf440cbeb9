"""Wiener filtering of tubes in the 3-D DCT basis. A vector holds a row of two adjacent 8x8 blocks."""

import numpy as np

from patchprior._utils.typing import Array
from patchprior.backends.cpu.bm3d.shrinkage import compute_gain
from patchprior.backends.cpu.bm3d.thresholds import SPECTRUM_LENGTH
from patchprior.backends.cpu.bm3d.transforms import (
    KAISER_WINDOW,
    compute_dct8,
    compute_idct8,
    join_block_pair,
    load_vector8,
    split_block_pair,
    store_vector8,
    transpose_to_columns,
    transpose_to_rows,
)
from patchprior.backends.cpu.bm4d.motion import trace_trajectory
from patchprior.backends.cpu.bm4d.workspace import FlatLayout, GridPlanes, locate_block
from patchprior.backends.cpu.jit import inline, kernel
from patchprior.backends.cpu.simd import HALF_LANES, LANES, Vector, clamp, iota, load, reduce_sum, splat, store, where
from patchprior.backends.denoising_protocol import BLOCK_SIZE
from patchprior.backends.volume_protocol import VARIANCE_STRIDE, TubeStage

_PAIR_WINDOW = np.outer(KAISER_WINDOW, np.tile(KAISER_WINDOW, 2)).ravel()


@kernel
def filter_tube_grid(
    planes: GridPlanes,
    tops: Array,
    lefts: Array,
    stage: TubeStage,
    depth_matrices: Array,
    inverse_scales: Array,
    spectra: Array,
    trajectory: Array,
    sums: Array,
    sum_layout: FlatLayout,
) -> None:
    """Add the filtered tubes to `sums`, which is `(C, 2, values)`.

    `depth_matrices` are the transform along the sequence and its inverse. `spectra` is three tubes of scratch.
    """
    noisy = spectra[0]
    pilot = spectra[1]
    scratch = spectra[2]
    for top in tops:
        for left in lefts:
            trace_trajectory(planes, top, left, BLOCK_SIZE, LANES, trajectory)
            for channel in range(len(sums)):
                _gather_tube(planes.noisy[channel], planes.layout, trajectory, scratch)
                _transform_depth(scratch, depth_matrices[0], noisy)
                _gather_tube(planes.pilot[channel], planes.layout, trajectory, scratch)
                _transform_depth(scratch, depth_matrices[0], pilot)
                variance = _measure_variance(planes.variance, channel, trajectory)
                noise = planes.coefficient_variances[channel]
                weight = _shrink_tube(noisy, pilot, variance, noise, stage, inverse_scales)
                _transform_depth(noisy, depth_matrices[1], scratch)
                _scatter_tube(scratch, weight, trajectory, sums[channel], sum_layout)


@inline
def _gather_tube(values: Array, layout: FlatLayout, trajectory: Array, spectra: Array) -> None:
    for index in range(len(trajectory)):
        rows = load_vector8(values, locate_block(layout, trajectory, index), layout.pitch)
        columns = transpose_to_columns(compute_dct8(rows))
        store_vector8(spectra, index * SPECTRUM_LENGTH, compute_dct8(join_block_pair(columns)))


@inline
def _scatter_tube(spectra: Array, weight: Vector, trajectory: Array, sums: Array, layout: FlatLayout) -> None:
    for index in range(len(trajectory)):
        columns = split_block_pair(compute_idct8(load_vector8(spectra, index * SPECTRUM_LENGTH, LANES)))
        rows = compute_idct8(transpose_to_rows(columns))
        for y in range(BLOCK_SIZE):
            offset = locate_block(layout, trajectory, index) + y * layout.pitch
            window = weight * load(_PAIR_WINDOW, y * LANES)
            store(sums, 0, offset, load(sums, 0, offset) + window * rows[y])
            store(sums, 1, offset, load(sums, 1, offset) + window)


@inline
def _transform_depth(source: Array, matrix: Array, target: Array) -> None:
    for row in range(len(matrix)):
        for index in range(0, SPECTRUM_LENGTH, 4 * LANES):
            a = b = c = d = splat(0.0)
            for column in range(len(matrix)):
                offset = column * SPECTRUM_LENGTH + index
                a += matrix[row, column] * load(source, offset)
                b += matrix[row, column] * load(source, offset + LANES)
                c += matrix[row, column] * load(source, offset + 2 * LANES)
                d += matrix[row, column] * load(source, offset + 3 * LANES)
            totals = a, b, c, d
            for k in range(4):
                store(target, row * SPECTRUM_LENGTH + index + k * LANES, totals[k])


@inline
def _measure_variance(variance: Array, channel: int, trajectory: Array) -> Vector:
    """Return the mean noise variance of each of the two tubes, from the four quarters of their blocks."""
    total = splat(0.0)
    for index in range(len(trajectory)):
        for y in range(0, BLOCK_SIZE, BLOCK_SIZE // 2):
            row = variance[index, channel, (trajectory[index, 0] + y) // VARIANCE_STRIDE]
            for x in range(0, BLOCK_SIZE, BLOCK_SIZE // 2):
                column = np.uint64((trajectory[index, 1] + x) // VARIANCE_STRIDE)
                total += where(
                    iota(0) < HALF_LANES, row[column], row[column + np.uint64(BLOCK_SIZE // VARIANCE_STRIDE)]
                )
    return total / (4 * len(trajectory))


@inline
def _shrink_tube(
    noisy: Array, pilot: Array, variance: Vector, noise: Array, stage: TubeStage, inverse_scales: Array
) -> Vector:
    """Replace `noisy` with the mix of its Wiener estimate and `pilot`. Return the weight of each of the two tubes."""
    is_left = iota(0) < HALF_LANES
    gain_sum = splat(0.0)
    for offset in range(0, len(noisy), LANES):
        threshold = stage.threshold * variance * load(noise, offset % SPECTRUM_LENGTH)
        gain = compute_gain(load(pilot, offset), threshold, True)
        if offset == 0:  # Preserving the DC terms makes the filter offset-equivariant.
            gain = where((iota(0) == 0) | (iota(0) == HALF_LANES), 1.0, gain)
        gain_sum += gain * (stage.static_weight if offset < SPECTRUM_LENGTH else 1.0)
        store(noisy, offset, gain * load(noisy, offset))
    gain_sum = where(is_left, reduce_sum(where(is_left, gain_sum, 0.0)), reduce_sum(where(is_left, 0.0, gain_sum)))
    mean_gain = gain_sum / (len(noisy) // 2)
    blend_weight = clamp(2 - 2 * mean_gain / stage.max_mean_gain, 0.0, 1.0)
    for offset in range(0, len(noisy), LANES):
        estimate = load(pilot, offset)
        estimate += blend_weight * (load(noisy, offset) - estimate)
        store(noisy, offset, estimate * load(inverse_scales, offset % SPECTRUM_LENGTH))
    return 1 / (variance * gain_sum)
