"""Shrinkage of a group of transformed cubes in the Haar basis, with the exact noise variance of each coefficient.

Matched cubes overlap, so their noise is correlated (Mäkinen, Azzari and Foi 2020). The Haar detail that separates two
runs of cubes is stored at the first cube of the second run, and the group's mean at cube 0.
"""

import numpy as np

from patchprior._utils.typing import Array
from patchprior.backends.cpu.bm3d.shrinkage import compute_gain, invert_haar_levels
from patchprior.backends.cpu.bm4d.spectra import StageTables
from patchprior.backends.cpu.bm4d.workspace import CUBE_LENGTH, GroupBuffers
from patchprior.backends.cpu.jit import inline
from patchprior.backends.cpu.simd import LANES, iota, load, reduce_sum, splat, store, where
from patchprior.backends.volume_protocol import CUBE_SIZE


@inline
def compute_variance_factors(offsets: Array, count: int, overlaps: Array, factors: Array) -> None:
    """Fill `factors` with the variance of each unnormalized Haar coefficient over that of one cube."""
    for index in range(0, count * CUBE_LENGTH, LANES):
        store(factors, index, 1.0)
    stride = 1
    while stride < count:
        for low in range(0, count, 2 * stride):
            a = b = c = d = splat(0.0)
            for first in range(np.uint64(low), np.uint64(low + stride)):
                for second in range(np.uint64(low + stride), np.uint64(low + 2 * stride)):
                    dz = abs(offsets[first, 0] - offsets[second, 0])
                    dy = abs(offsets[first, 1] - offsets[second, 1])
                    dx = abs(offsets[first, 2] - offsets[second, 2])
                    # A branch would be mispredicted, so disjoint cubes add the table's last row, of zeros.
                    row = min((dz * CUBE_SIZE + dy) * CUBE_SIZE + dx + ((dy | dx) & -CUBE_SIZE) * LANES, CUBE_LENGTH)
                    a += load(overlaps, row * CUBE_LENGTH)
                    b += load(overlaps, row * CUBE_LENGTH + LANES)
                    c += load(overlaps, row * CUBE_LENGTH + 2 * LANES)
                    d += load(overlaps, row * CUBE_LENGTH + 3 * LANES)
            covariances = a, b, c, d
            for k in range(CUBE_SIZE):
                low_index = low * CUBE_LENGTH + k * LANES
                high_index = low_index + stride * CUBE_LENGTH
                total = load(factors, low_index) + load(factors, high_index)
                store(factors, low_index, total + 2 * covariances[k])
                store(factors, high_index, total - 2 * covariances[k])
        stride *= 2


@inline
def shrink_group(buffers: GroupBuffers, count: int, tables: StageTables, is_wiener: bool) -> float:
    """Hard-threshold the group in place, or Wiener-filter it. Return the sum of the squared gains."""
    group = buffers.group
    pilot = buffers.pilot_group
    gain_energy = splat(0.0)
    scale = load(tables.inverse_scales, 0)
    stride = CUBE_LENGTH
    while stride < count * CUBE_LENGTH:
        scale *= 0.5
        for low_offset in range(0, count * CUBE_LENGTH, 2 * stride):
            high_offset = low_offset + stride
            for index in range(0, CUBE_LENGTH, LANES):
                a = load(group, low_offset + index)
                b = load(group, high_offset + index)
                estimate = a - b
                if is_wiener:
                    pilot_a = load(pilot, low_offset + index)
                    pilot_b = load(pilot, high_offset + index)
                    store(pilot, low_offset + index, pilot_a + pilot_b)
                    estimate = pilot_a - pilot_b
                threshold = load(buffers.thresholds, index) * load(buffers.variance_factors, high_offset + index)
                gain = compute_gain(estimate, threshold, is_wiener)
                gain_energy += gain * gain
                store(group, low_offset + index, a + b)
                store(group, high_offset + index, gain * scale * (a - b))
        stride *= 2
    for index in range(0, CUBE_LENGTH, LANES):
        mean = load(group, index)
        threshold = tables.mean_factor * load(buffers.thresholds, index) * load(buffers.variance_factors, index)
        gain = compute_gain(load(pilot, index) if is_wiener else mean, threshold, is_wiener)
        gain = where(iota(index) == 0, 1.0, gain)  # Preserving the DC term makes the filter offset-equivariant.
        gain_energy += gain * gain
        store(group, index, gain * scale * mean)
    invert_haar_levels(group, count, CUBE_LENGTH)
    return reduce_sum(gain_energy)
