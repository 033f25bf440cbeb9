"""Shrinkage of a group of transformed blocks in the Haar basis along the group axis.

A group has `SPECTRUM_LENGTH` floats per pair of blocks. Each vector holds one horizontal frequency, of block `i` in
its low half and of block `i + pair_count` in its high half, so only the last Haar level needs a shuffle.
"""

import numpy as np

from patchprior._utils.typing import Array
from patchprior.backends.cpu.bm3d.thresholds import INVERSE_SCALE_TABLE, NOISE_TABLE, SPECTRUM_LENGTH
from patchprior.backends.cpu.jit import inline
from patchprior.backends.cpu.simd import (
    HALF_LANES,
    LANES,
    Vector,
    concat_middle_halves,
    iota,
    load,
    reduce_sum,
    splat,
    store,
    where,
)


@inline
def compute_gain(coefficient: Vector, threshold: Vector, is_wiener: bool) -> Vector:
    """Return the Wiener gain for the noise variance `threshold`, or the gain of that squared hard threshold."""
    energy = coefficient * coefficient
    return energy / (energy + threshold) if is_wiener else where(energy > threshold, 1.0, 0.0)


@inline
def _apply_half_butterfly(vector: Vector) -> Vector:
    """Return the sum of the two halves of `vector`, then their difference."""
    return concat_middle_halves(vector, vector) + where(iota(0) < HALF_LANES, 1.0, -1.0) * vector


@inline
def shrink_group(
    group: Array,
    pilot: Array,
    pair_count: int,
    tables: Array,
    thresholds: tuple[np.float32, np.float32],
    is_wiener: bool,
) -> float:
    """Hard-threshold `group` in place, or Wiener-filter it with `pilot`. Return the sum of the squared gains."""
    gain_energy = splat(0.0)
    level = 0
    stride = SPECTRUM_LENGTH
    while stride < pair_count * SPECTRUM_LENGTH:
        for low_offset in range(0, pair_count * SPECTRUM_LENGTH, 2 * stride):
            high_offset = low_offset + stride
            partial_energy = splat(0.0)
            for index in range(0, SPECTRUM_LENGTH, LANES):
                a = load(group, low_offset + index)
                b = load(group, high_offset + index)
                estimate = a - b
                if is_wiener:
                    pilot_a = load(pilot, low_offset + index)
                    pilot_b = load(pilot, high_offset + index)
                    store(pilot, low_offset + index, pilot_a + pilot_b)
                    estimate = pilot_a - pilot_b
                gain = compute_gain(estimate, thresholds[0] * load(tables, level, NOISE_TABLE, index), is_wiener)
                partial_energy += gain * gain
                store(group, low_offset + index, a + b)
                store(group, high_offset + index, gain * (load(tables, level, INVERSE_SCALE_TABLE, index) * (a - b)))
            gain_energy += partial_energy
        level += 1
        stride *= 2
    for index in range(0, SPECTRUM_LENGTH, LANES):
        coarsest = _apply_half_butterfly(load(group, index))
        estimate = _apply_half_butterfly(load(pilot, index)) if is_wiener else coarsest
        gain = compute_gain(estimate, thresholds[1] * load(tables, level, NOISE_TABLE, index), is_wiener)
        gain = where(iota(index) == 0, 1.0, gain)  # Preserving the DC term makes the filter offset-equivariant.
        gain_energy += gain * gain
        store(group, index, _apply_half_butterfly(gain * (load(tables, level, INVERSE_SCALE_TABLE, index) * coarsest)))
    invert_haar_levels(group, pair_count, SPECTRUM_LENGTH)
    return reduce_sum(gain_energy)


@inline
def invert_haar_levels(group: Array, spectrum_count: int, spectrum_length: int) -> None:
    """Invert the Haar transform across the spectra of `group` in place, without its scale factors."""
    stride = spectrum_count * spectrum_length
    while stride > spectrum_length:
        stride //= 2
        for low_offset in range(0, spectrum_count * spectrum_length, 2 * stride):
            for index in range(0, spectrum_length, LANES):
                mean = load(group, low_offset + index)
                detail = load(group, low_offset + stride + index)
                store(group, low_offset + index, mean + detail)
                store(group, low_offset + stride + index, mean - detail)
