"""Matching, collaborative filtering and aggregation of the groups of one reference grid, in one tile."""

import numpy as np

from patchprior._utils.typing import Array
from patchprior.backends.cpu.bm3d.shrinkage import compute_gain
from patchprior.backends.cpu.bm4d.matching import match_cubes
from patchprior.backends.cpu.bm4d.motion import trace_trajectory
from patchprior.backends.cpu.bm4d.shrinkage import compute_variance_factors, shrink_group
from patchprior.backends.cpu.bm4d.spectra import StageTables
from patchprior.backends.cpu.bm4d.transforms import combine_blocks, invert_block, transform_block
from patchprior.backends.cpu.bm4d.workspace import CUBE_LENGTH, FlatLayout, GridPlanes, GroupBuffers, locate_block
from patchprior.backends.cpu.jit import inline, kernel
from patchprior.backends.cpu.simd import LANES, accumulate_block, iota, load, load_block, reduce_sum, store, where
from patchprior.backends.volume_protocol import (
    CUBE_SIZE,
    MEAN_RISK_WEIGHT,
    RISK_NOISE_FACTOR,
    VARIANCE_STRIDE,
    CubeStage,
)


@kernel
def filter_cube_grid(
    planes: GridPlanes,
    tops: Array,
    lefts: Array,
    is_wiener: bool,
    stage: CubeStage,
    tables: StageTables,
    buffers: GroupBuffers,
    sums: Array,
    sum_layout: FlatLayout,
    risks: Array,
) -> None:
    """Add the filtered groups to `sums`, which is `(C, 2, values)`, and their risks to `risks`."""
    trajectory = buffers.trajectory
    for row in range(len(tops)):
        for column in range(len(lefts)):
            trace_trajectory(planes, tops[row], lefts[column], CUBE_SIZE, CUBE_SIZE, trajectory)
            for index in range(len(trajectory)):
                buffers.origins[index] = locate_block(planes.layout, trajectory, index)
            count = match_cubes(planes, buffers, stage)
            compute_variance_factors(buffers.offsets, count, tables.overlaps, buffers.variance_factors)
            for channel in range(len(sums)):
                variance = np.float32(0)
                for rank in range(count):
                    variance += _get_cube_variance(planes, channel, trajectory, buffers.offsets[rank, 0])
                variance /= np.float32(count)
                noise = variance * load(planes.coefficient_variances, channel, 0)
                for index in range(0, CUBE_LENGTH, LANES):
                    store(buffers.thresholds, index, noise * load(tables.threshold_factors, index))
                _gather_group(planes.noisy[channel], planes, buffers, count, tables, buffers.group)
                if is_wiener:
                    _gather_group(planes.pilot[channel], planes, buffers, count, tables, buffers.pilot_group)
                    _add_risks(planes, channel, buffers, variance, risks[:, :, row, column])
                weight = np.float32(
                    (variance * shrink_group(buffers, count, tables, is_wiener)) ** -stage.weight_exponent
                )
                _scatter_group(buffers, count, planes.depth, tables, weight, sums[channel], sum_layout)


@kernel
def spread_corner_weights(weights: Array, width: int, taps: Array) -> None:
    """Convolve flattened planes with `taps` along both axes, in place. Their last three rows and columns are 0."""
    for stride in (1, width):
        stop = len(weights)
        while stop > 0:
            is_vector = stop - LANES >= (CUBE_SIZE - 1) * stride
            stop -= LANES if is_vector else 1
            if is_vector:
                totals = taps[0] * load(weights, stop)
                for k in range(1, CUBE_SIZE):
                    totals += taps[k] * load(weights, stop - k * stride)
                store(weights, stop, totals)
            else:
                weights[stop] *= taps[0]
                for k in range(1, min(CUBE_SIZE, stop // stride + 1)):
                    weights[stop] += taps[k] * weights[stop - k * stride]


@inline
def _get_block_variance(planes: GridPlanes, channel: int, trajectory: Array, index: int) -> np.float32:
    row = np.uint64(trajectory[index, 0]) // np.uint64(VARIANCE_STRIDE)
    column = np.uint64(trajectory[index, 1]) // np.uint64(VARIANCE_STRIDE)
    return np.float32(planes.variance[index, channel, row, column])


@inline
def _get_cube_variance(planes: GridPlanes, channel: int, trajectory: Array, start: int) -> np.float32:
    total = np.float32(0)
    for index in range(start, start + planes.depth):
        total += _get_block_variance(planes, channel, trajectory, index)
    return total / np.float32(planes.depth)


@inline
def _gather_group(
    values: Array, planes: GridPlanes, buffers: GroupBuffers, count: int, tables: StageTables, group: Array
) -> None:
    """Store the 3-D spectra of the matched cubes in `group`. A shorter cube repeats its last block, with weight 0."""
    pitch = planes.layout.pitch
    last_index = planes.depth - 1
    for rank in range(count):
        origins = buffers.origins[buffers.offsets[rank, 0] :]
        offset = buffers.offsets[rank, 1] * pitch + buffers.offsets[rank, 2]
        blocks = (
            load_block(values, origins[0] + offset, pitch),
            load_block(values, origins[np.uint64(min(1, last_index))] + offset, pitch),
            load_block(values, origins[np.uint64(min(2, last_index))] + offset, pitch),
            load_block(values, origins[np.uint64(last_index)] + offset, pitch),
        )
        for k in range(CUBE_SIZE):
            store(
                group, rank * CUBE_LENGTH + k * LANES, transform_block(combine_blocks(tables.depth_matrix, k, blocks))
            )


@inline
def _scatter_group(
    buffers: GroupBuffers,
    count: int,
    depth: int,
    tables: StageTables,
    weight: np.float32,
    sums: Array,
    layout: FlatLayout,
) -> None:
    """Add the inverse-transformed blocks to `sums[0]`, and their peak weights to their corners in `sums[1]`."""
    group = buffers.group
    for rank in range(count):
        offset = buffers.offsets[rank, 1] * layout.pitch + buffers.offsets[rank, 2]
        start = rank * CUBE_LENGTH
        spectra = (
            load(group, start),
            load(group, start + LANES),
            load(group, start + 2 * LANES),
            load(group, start + 3 * LANES),
        )
        for k in range(depth):
            index = locate_block(layout, buffers.trajectory, buffers.offsets[rank, 0] + k) + offset
            block = invert_block(combine_blocks(tables.inverse_depth_matrix, k, spectra))
            accumulate_block(sums[0], index, layout.pitch, weight * load(tables.windows, k, 0) * block)
            sums[1, np.uint64(index)] += weight * tables.windows[k, CUBE_SIZE + 1]


@inline
def _add_risks(planes: GridPlanes, channel: int, buffers: GroupBuffers, variance: np.float32, risks: Array) -> None:
    """Add the risks of the reference cube. A Wiener filter's is the noise variance times its mean gain."""
    unit_noise = RISK_NOISE_FACTOR * load(planes.coefficient_variances, channel, 0)
    cube_risk = np.float32(0)
    for k in range(planes.depth):
        gain = compute_gain(load(buffers.pilot_group, k * LANES), variance * unit_noise, True)
        cube_risk += variance * reduce_sum(where(iota(k * LANES) == 0, MEAN_RISK_WEIGHT, gain)) / (planes.depth * LANES)
    for k in range(planes.depth):
        index = planes.cube_index + k
        block_variance = _get_block_variance(planes, channel, buffers.trajectory, index)
        spectrum = transform_block(load_block(planes.pilot[channel], buffers.origins[index], planes.layout.pitch))
        gain = compute_gain(spectrum, block_variance * unit_noise, True)
        risks[0, k] += cube_risk
        risks[1, k] += block_variance * reduce_sum(where(iota(0) == 0, MEAN_RISK_WEIGHT, gain)) / LANES
