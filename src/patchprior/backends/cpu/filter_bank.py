"""The gradient of a filter-bank energy, `sum_i F_i^T psi_i(F_i x)`.

`F_i` is the valid-mode correlation with filter `i`, and `psi_i` is its influence function.
"""

import numpy as np

from patchprior._utils.parallelism import map_row_bands
from patchprior._utils.typing import Array
from patchprior.backends.cpu.jit import CompileTimeInt, inline, kernel
from patchprior.backends.cpu.memory import aligned_empty, aligned_zeros
from patchprior.backends.cpu.padding import MARGIN, pad_planes, unpad_planes
from patchprior.backends.cpu.simd import (
    LANES,
    Vector,
    clamp,
    floor,
    gather_quads,
    iota,
    load,
    splat,
    store,
    to_int,
    where,
)

# The 24 filters of 5x5 pixels of Roth and Black 2005.
FILTER_SIZE = 5
FILTER_COUNT = 24
KNOT_COUNT = 257
"""Samples of a tabulated influence function, uniform on [-1, 1] in `response / (RESPONSE_SCALE + |response|)`."""
RESPONSE_SCALE = 4.0
"""In sigmas."""
_BAND_PIXELS = 1 << 15


def compute_student_t_gradient(plane: Array, filters: Array, alphas: Array) -> Array:
    """Return the gradient for the Student-t potentials `alpha * log(1 + response ** 2 / 2)`."""
    return _compute_gradient(plane, filters, alphas, is_tabulated=False)


def compute_tabulated_gradient(plane: Array, filters: Array, tables: Array) -> Array:
    """Return the gradient for influence functions that are interpolated linearly in `tables`."""
    return _compute_gradient(plane, filters, np.pad(tables.ravel(), (0, 3)), is_tabulated=True)


def _compute_gradient(plane: Array, filters: Array, influence_parameters: Array, is_tabulated: bool) -> Array:
    height, width = plane.shape
    padded = pad_planes(plane[None])
    gradient = aligned_empty(*padded.shape)
    forward_taps = np.ascontiguousarray(filters.transpose(1, 2, 0))
    adjoint_taps = np.ascontiguousarray(filters.transpose(2, 0, 1))

    def process_band(top: int, bottom: int) -> None:
        influence_values = aligned_zeros(FILTER_COUNT, gradient.shape[2])
        band_gradient = aligned_zeros(bottom - top + 2 * FILTER_SIZE, gradient.shape[2])
        _accumulate_gradient(
            padded[0],
            width,
            forward_taps,
            adjoint_taps,
            influence_parameters,
            CompileTimeInt(is_tabulated),
            influence_values,
            band_gradient,
            top,
            bottom,
        )
        gradient[0, top:bottom] = band_gradient[FILTER_SIZE - 1 : FILTER_SIZE - 1 + bottom - top]

    map_row_bands(process_band, height, width, _BAND_PIXELS)
    return unpad_planes(gradient[0], width)


@kernel
def _accumulate_gradient(
    plane: Array,
    width: int,
    forward_taps: Array,
    adjoint_taps: Array,
    influence_parameters: Array,
    is_tabulated: int,
    influence_values: Array,
    gradient: Array,
    top: int,
    bottom: int,
) -> None:
    """Add to `gradient`, which starts `FILTER_SIZE - 1` rows above `top`. Each load serves 4 filters or 5 rows."""
    for y in range(max(top - FILTER_SIZE + 1, 0), min(bottom, len(plane) - FILTER_SIZE + 1)):
        for x in range(MARGIN, MARGIN + width, LANES):
            is_valid = iota(x) <= MARGIN + width - FILTER_SIZE
            for first_filter in range(0, FILTER_COUNT, 4):
                sum0 = sum1 = sum2 = sum3 = splat(0.0)
                for dy in range(FILTER_SIZE):
                    for dx in range(FILTER_SIZE):
                        pixels = load(plane, y + dy, x + dx)
                        taps = forward_taps[dy, dx, first_filter:]
                        sum0 += taps[0] * pixels
                        sum1 += taps[1] * pixels
                        sum2 += taps[2] * pixels
                        sum3 += taps[3] * pixels
                for k, response in enumerate((sum0, sum1, sum2, sum3)):
                    influence = _evaluate_influence(response, influence_parameters, first_filter + k, is_tabulated)
                    store(influence_values, first_filter + k, x, where(is_valid, influence, 0.0))
        for x in range(MARGIN, MARGIN + width, LANES):
            sum0 = sum1 = sum2 = sum3 = sum4 = splat(0.0)
            for dx in range(FILTER_SIZE):
                for filter_index in range(FILTER_COUNT):
                    influence = load(influence_values, filter_index, x - dx)
                    taps = adjoint_taps[dx, filter_index]
                    sum0 += taps[0] * influence
                    sum1 += taps[1] * influence
                    sum2 += taps[2] * influence
                    sum3 += taps[3] * influence
                    sum4 += taps[4] * influence
            for dy, total in enumerate((sum0, sum1, sum2, sum3, sum4)):
                row = y + dy - top + FILTER_SIZE - 1
                store(gradient, row, x, load(gradient, row, x) + total)


@inline
def _evaluate_influence(response: Vector, parameters: Array, filter_index: int, is_tabulated: int) -> Vector:
    if not is_tabulated:
        return parameters[filter_index] * response / (1.0 + 0.5 * response * response)
    position = clamp((response / (RESPONSE_SCALE + abs(response)) + 1.0) * (KNOT_COUNT // 2), 0.0, KNOT_COUNT - 1.001)
    knot = floor(position)
    left_value, right_value, _, _ = gather_quads(parameters, filter_index * KNOT_COUNT, to_int(knot))
    return left_value + (position - knot) * (right_value - left_value)
