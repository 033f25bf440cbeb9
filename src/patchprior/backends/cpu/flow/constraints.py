"""Per-pixel smoothness weights, and the constraint on the Jacobian determinant of a flow."""

from functools import partial

import numpy as np

from patchprior._utils.arithmetic import LOG2_E
from patchprior._utils.parallelism import map_row_bands
from patchprior._utils.typing import Array
from patchprior.backends.cpu.jit import inline, kernel
from patchprior.backends.cpu.memory import aligned_zeros
from patchprior.backends.cpu.padding import MARGIN, replicate_edges
from patchprior.backends.cpu.simd import (
    LANES,
    Vector,
    clamp,
    exp2,
    iota,
    load,
    maximum,
    minimum,
    reduce_any,
    splat,
    sqrt,
    store,
    where,
)
from patchprior.backends.cpu.stencils import (
    DOWN,
    LEFT,
    RIGHT,
    UP,
    compute_neighbor_differences,
    compute_squared_gradient,
)
from patchprior.backends.flow_objective import StiffnessSchedule


def compute_edge_weights(image: Array, width: int, gradient_scale: float, min_weight: float) -> Array:
    """Return one padded plane of `min_weight + exp(-|grad image| / gradient_scale)`."""
    weights = aligned_zeros(1, *image.shape[1:])
    _compute_edge_weights(image, width, -LOG2_E / gradient_scale, min_weight, weights)
    return weights


def update_stiffness(
    stiffness: Array, flow: Array, strain_limit: Array, width: int, schedule: StiffnessSchedule
) -> None:
    """Multiply `stiffness` by the ratio of the strain or the compression of `flow` to its limit."""
    map_row_bands(partial(_update_stiffness_rows, stiffness, flow, strain_limit, width, schedule), flow.shape[1], width)


def backtrack_folded_pixels(
    flow: Array, previous_flow: Array, width: int, min_jacobian: float, halving_count: int
) -> None:
    """Shorten the step from `previous_flow` to `flow` around pixels whose Jacobian is below `min_jacobian`."""
    _, height, padded_width = flow.shape
    fold_mask = aligned_zeros(height + 2, padded_width)
    row_flags = np.ones((2, height + 2), np.bool)
    _backtrack_rows(flow, previous_flow, width, min_jacobian, halving_count, fold_mask, row_flags)


@kernel
def _compute_edge_weights(image: Array, width: int, exponent_scale: float, min_weight: float, weights: Array) -> None:
    for y in range(image.shape[1]):
        for x in range(MARGIN, MARGIN + width, LANES):
            energy = splat(0.0)
            for channel in range(len(image)):
                energy += compute_squared_gradient(image, channel, y, x)
            magnitude = sqrt(energy * (1 / len(image)))
            store(weights, 0, y, x, min_weight + exp2(magnitude * exponent_scale))


@inline
def _compute_min_jacobian(flow: Array, y: int, x: int) -> Vector:
    """Return the minimum Jacobian determinant over the four pairs of one-sided differences at each pixel."""
    du = compute_neighbor_differences(flow, 0, y, x)
    dv = compute_neighbor_differences(flow, 1, y, x)
    min_jacobian = splat(np.inf)
    for horizontal, sign_x in (RIGHT, 1.0), (LEFT, -1.0):
        for vertical, sign_y in (DOWN, 1.0), (UP, -1.0):
            determinant = (sign_x + du[horizontal]) * (sign_y + dv[vertical]) - du[vertical] * dv[horizontal]
            min_jacobian = minimum(min_jacobian, sign_x * sign_y * determinant)
    return min_jacobian


@kernel
def _update_stiffness_rows(
    stiffness: Array, flow: Array, strain_limit: Array, width: int, schedule: StiffnessSchedule, top: int, bottom: int
) -> None:
    for y in range(top, bottom):
        for x in range(MARGIN, MARGIN + width, LANES):
            strain = sqrt(compute_squared_gradient(flow, 0, y, x) + compute_squared_gradient(flow, 1, y, x))
            compression = (1.0 - _compute_min_jacobian(flow, y, x)) * (1 / (1 - schedule.soft_min_jacobian))
            violation_ratio = maximum(strain / load(strain_limit, 0, y, x), compression)
            factor = clamp(violation_ratio, schedule.min_factor, schedule.max_factor)
            store(stiffness, 0, y, x, clamp(load(stiffness, 0, y, x) * factor, 1.0, schedule.max_stiffness))


@kernel
def _backtrack_rows(
    flow: Array,
    previous_flow: Array,
    width: int,
    min_jacobian: float,
    halving_count: int,
    fold_mask: Array,
    row_flags: Array,
) -> None:
    """Row `y` has index `y + 1` in `fold_mask` and `row_flags`. Terminates if `previous_flow` is feasible."""
    height = flow.shape[1]
    is_modified = row_flags[0]
    has_fold = row_flags[1]
    has_fold[0] = has_fold[-1] = False
    attempt = 0
    has_any_fold = True
    while has_any_fold:
        has_any_fold = False
        for y in range(height):
            if is_modified[y] or is_modified[y + 1] or is_modified[y + 2]:
                has_fold[y + 1] = False
                for x in range(MARGIN, MARGIN + width, LANES):
                    is_folded = (_compute_min_jacobian(flow, y, x) < min_jacobian) & (iota(x) < MARGIN + width)
                    store(fold_mask, y + 1, x, where(is_folded, 1.0, 0.0))
                    has_fold[y + 1] |= reduce_any(is_folded)
                has_any_fold |= has_fold[y + 1]
        step_fraction = 0.5 if attempt < halving_count else 0.0
        attempt += 1
        for y in range(height):
            is_modified[y + 1] = has_fold[y] or has_fold[y + 1] or has_fold[y + 2]
            if is_modified[y + 1]:
                _shorten_row_step(flow, previous_flow, y, width, fold_mask, step_fraction)


@inline
def _shorten_row_step(
    flow: Array, previous_flow: Array, y: int, width: int, fold_mask: Array, step_fraction: float
) -> None:
    """Multiply the step by `step_fraction` at the folded pixels and their 4-neighbors in row `y`."""
    for plane in range(2):
        for x in range(MARGIN, MARGIN + width, LANES):
            fold_count = load(fold_mask, y + 1, x - 1) + load(fold_mask, y + 1, x) + load(fold_mask, y + 1, x + 1)
            fold_count += load(fold_mask, y, x) + load(fold_mask, y + 2, x)
            start = load(previous_flow, plane, y, x)
            end = load(flow, plane, y, x)
            store(flow, plane, y, x, where(fold_count > 0, start + step_fraction * (end - start), end))
        replicate_edges(flow, plane, y, width)
