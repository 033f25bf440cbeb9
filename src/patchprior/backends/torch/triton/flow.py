"""Relaxation of the flow's linear system, and the constraint on its Jacobian determinant."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from patchprior.backends.flow_objective import OVER_RELAXATION
from patchprior.backends.torch import kernel_protocol as fields
from patchprior.backends.torch.triton.common import (
    compute_coordinates,
    count_programs,
    launch_kernel,
    load_clamped,
    load_differences,
)

PARALLEL_RESET_COUNT = 21
"""Backtracking passes, after the halving ones, that use the whole GPU. Any further ones run in a single program.

On a photograph, an iteration needed up to 4 with the default alpha, and up to 23 with an alpha of 30.
"""
_OVER_RELAXATION = tl.constexpr(OVER_RELAXATION)
_INVERSE_UU = tl.constexpr(fields.INVERSE_UU)
_INVERSE_UV = tl.constexpr(fields.INVERSE_UV)
_INVERSE_VV = tl.constexpr(fields.INVERSE_VV)
_RHS_U = tl.constexpr(fields.RHS_U)
_RHS_V = tl.constexpr(fields.RHS_V)
_COUPLING_RIGHT = tl.constexpr(fields.COUPLING_RIGHT)
_COUPLING_DOWN = tl.constexpr(fields.COUPLING_DOWN)


def measure_deformation(flow: Tensor) -> Tensor:
    """Run one kernel."""
    _, height, width = flow.shape
    deformation = torch.empty_like(flow)
    launch_kernel(_store_deformation, (count_programs(height * width),), flow, deformation, height, width)
    return deformation


def relax_flow(flow: Tensor, system: Tensor, sweep_count: int) -> Tensor:
    """Run one kernel for each half sweep."""
    _, height, width = flow.shape
    relaxed = flow.clone()
    grid = (count_programs(height * ((width + 1) // 2)),)
    for parity in (0, 1) * sweep_count:
        launch_kernel(_relax_color, grid, relaxed, system, height, width, parity)
    return relaxed


def backtrack_folded_pixels(flow: Tensor, previous_flow: Tensor, min_jacobian: float, halving_count: int) -> None:
    """Enqueue a fixed sequence of passes. Each returns at once if the one before it changed nothing."""
    _, height, width = flow.shape
    program_count = count_programs(height * width)
    pass_count = halving_count + PARALLEL_RESET_COUNT
    fold_mask = flow.new_empty(height, width, dtype=torch.int32)
    is_active = flow.new_zeros(pass_count + 1, dtype=torch.int32)
    is_active[0].fill_(1)
    arguments = flow, previous_flow, fold_mask, is_active, height, width, float(min_jacobian)
    for pass_index in range(pass_count):
        step_fraction = 0.5 if pass_index < halving_count else 0.0
        launch_kernel(_mark_folds, (program_count,), *arguments, pass_index)
        launch_kernel(_shorten_steps, (program_count,), *arguments, pass_index, step_fraction)
    launch_kernel(_finish_backtracking, (1,), *arguments, pass_count, program_count)


@triton.jit
def _compute_deformation(flow, y, x, height, width):
    u_right, u_down, u_left, u_up = load_differences(flow, y, x, height, width)
    v_right, v_down, v_left, v_up = load_differences(flow + height * width, y, x, height, width)
    u_energy = u_right * u_right + u_down * u_down + u_left * u_left + u_up * u_up
    v_energy = v_right * v_right + v_down * v_down + v_left * v_left + v_up * v_up
    right = tl.minimum((1 + u_right) * (1 + v_down) - u_down * v_right, (1 + u_right) * (1 - v_up) + u_up * v_right)
    left = tl.minimum((1 - u_left) * (1 + v_down) + u_down * v_left, (1 - u_left) * (1 - v_up) - u_up * v_left)
    return 0.5 * (u_energy + v_energy), tl.minimum(right, left)


@triton.jit
def _store_deformation(flow, deformation, height, width):
    index, y, x, mask = compute_coordinates(tl.program_id(0), height, width)
    squared_strain, jacobian = _compute_deformation(flow, y, x, height, width)
    tl.store(deformation + index, squared_strain, mask)
    tl.store(deformation + height * width + index, jacobian, mask)


@triton.jit
def _sum_neighbors(plane, weights, y, x, height, width):
    """Return the sum of the right, lower, left and upper neighbors, times their `weights`."""
    return (
        load_clamped(plane, y, x + 1, height, width) * weights[0]
        + load_clamped(plane, y + 1, x, height, width) * weights[1]
        + load_clamped(plane, y, x - 1, height, width) * weights[2]
        + load_clamped(plane, y - 1, x, height, width) * weights[3]
    )


@triton.jit(do_not_specialize=["parity"])
def _relax_color(flow, system, height, width, parity):
    """Update, in place, the pixels where `(x + y) % 2 == parity`. Their neighbors all have the other parity."""
    _, y, half_x, mask = compute_coordinates(tl.program_id(0), height, (width + 1) // 2)
    x = 2 * half_x + (y + parity) % 2
    mask &= x < width
    size = height * width
    u_pointers = flow + y * width + x
    row = system + y * width + x
    couplings = (
        tl.load(row + size * _COUPLING_RIGHT, mask, 0.0),
        tl.load(row + size * _COUPLING_DOWN, mask, 0.0),
        tl.load(row + size * _COUPLING_RIGHT - 1, mask & (x > 0), 0.0),
        tl.load(row + size * _COUPLING_DOWN - width, mask & (y > 0), 0.0),
    )
    rhs_u = tl.load(row + size * _RHS_U, mask, 0.0) + _sum_neighbors(flow, couplings, y, x, height, width)
    rhs_v = tl.load(row + size * _RHS_V, mask, 0.0) + _sum_neighbors(flow + size, couplings, y, x, height, width)
    inverse_uv = tl.load(row + size * _INVERSE_UV, mask, 0.0)
    u = tl.load(row + size * _INVERSE_UU, mask, 0.0) * rhs_u + inverse_uv * rhs_v
    v = tl.load(row + size * _INVERSE_VV, mask, 0.0) * rhs_v + inverse_uv * rhs_u
    tl.store(u_pointers, u + tl.load(u_pointers, mask, 0.0) * (1 - _OVER_RELAXATION), mask)
    tl.store(u_pointers + size, v + tl.load(u_pointers + size, mask, 0.0) * (1 - _OVER_RELAXATION), mask)


@triton.jit
def _mark_range(program_index, flow, fold_mask, height, width, min_jacobian):
    index, y, x, mask = compute_coordinates(program_index, height, width)
    _, jacobian = _compute_deformation(flow, y, x, height, width)
    tl.store(fold_mask + index, (jacobian < min_jacobian).to(tl.int32), mask)


@triton.jit
def _shorten_range(program_index, flow, previous_flow, fold_mask, height, width, step_fraction):
    """Shorten the step at the folded pixels and their four neighbors. Return 1 if any value changed, or else 0."""
    index, y, x, mask = compute_coordinates(program_index, height, width)
    fold_count = tl.load(fold_mask + index, mask, 0) + _sum_neighbors(fold_mask, (1, 1, 1, 1), y, x, height, width)
    offsets = index[None, :] + tl.arange(0, 2)[:, None] * height * width
    is_selected = (mask & (fold_count > 0))[None, :]
    start = tl.load(previous_flow + offsets, is_selected, 0.0)
    step = tl.load(flow + offsets, is_selected, 0.0) - start
    tl.store(flow + offsets, start + step * step_fraction, is_selected)
    return tl.max((tl.abs(step) > 0).to(tl.int32))


@triton.jit(do_not_specialize=["pass_index"])
def _mark_folds(flow, previous_flow, fold_mask, is_active, height, width, min_jacobian, pass_index):
    if tl.load(is_active + pass_index) > 0:
        _mark_range(tl.program_id(0), flow, fold_mask, height, width, min_jacobian)


@triton.jit(do_not_specialize=["pass_index"])
def _shorten_steps(flow, previous_flow, fold_mask, is_active, height, width, min_jacobian, pass_index, step_fraction):
    if tl.load(is_active + pass_index) > 0:
        has_changed = _shorten_range(tl.program_id(0), flow, previous_flow, fold_mask, height, width, step_fraction)
        tl.store(is_active + pass_index + 1, 1, has_changed > 0)


@triton.jit(do_not_specialize=["pass_index", "range_count"])
def _finish_backtracking(
    flow, previous_flow, fold_mask, is_active, height, width, min_jacobian, pass_index, range_count
):
    """Run passes until the flow stops changing. One program can synchronize its threads between them."""
    change_count = tl.load(is_active + pass_index)
    while change_count > 0:
        for range_index in range(range_count):
            _mark_range(range_index, flow, fold_mask, height, width, min_jacobian)
        tl.debug_barrier()
        change_count *= 0
        for range_index in range(range_count):
            change_count += _shorten_range(range_index, flow, previous_flow, fold_mask, height, width, 0.0)
        tl.debug_barrier()
