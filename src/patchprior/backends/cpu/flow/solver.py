"""One step of Liu's IRLS: warp, linearize, reweight, and solve by red-black successive over-relaxation.

The stages are pipelined in one pass over the rows. Each half sweep lags the previous one by one row, so the linear
system fits a ring buffer that stays in cache. A band recomputes its halo, so the result is independent of the bands.
"""

from patchprior._utils.arithmetic import round_up
from patchprior._utils.parallelism import get_worker_count, map_parallel, split_range
from patchprior._utils.typing import Array
from patchprior.backends.cpu.flow.terms import (
    RING_ROWS,
    compute_data_term,
    compute_diffusivity_row,
    compute_residual_row,
)
from patchprior.backends.cpu.flow.warping import warp_row
from patchprior.backends.cpu.jit import inline, kernel
from patchprior.backends.cpu.memory import aligned_empty, aligned_zeros
from patchprior.backends.cpu.padding import MARGIN, replicate_edges
from patchprior.backends.cpu.simd import (
    LANES,
    Vector,
    interleave_high,
    interleave_low,
    iota,
    load,
    maximum,
    select_even_lanes,
    select_odd_lanes,
    store,
    where,
)
from patchprior.backends.flow_objective import DAMPING, OVER_RELAXATION, FlowObjective

_MIN_PIXELS_PER_THREAD = 30_000
"""Below this, dispatching to a thread costs more than it saves. Measured."""

# The fields of a pixel: its flow, its inverted 2x2 block, its right-hand side and two couplings to neighbors.
U, V, INVERSE_UU, INVERSE_UV, INVERSE_VV, RHS_U, RHS_V, COUPLING_RIGHT, COUPLING_DOWN, FIELD_COUNT = range(10)


def refine_flow(
    reference: Array,
    source: Array,
    flow: Array,
    stiffness: Array,
    width: int,
    objective: FlowObjective,
    sweep_count: int,
) -> Array:
    """Return `flow` after one IRLS step toward warping `source` onto `reference`.

    All arrays are padded, `source` as for warping. `stiffness` multiplies the smoothness term at each pixel.
    """
    channel_count, height, padded_width = reference.shape
    refined = aligned_empty(*flow.shape)

    def refine_band(band: tuple[int, int]) -> None:
        ring_buffers = aligned_zeros(2 * channel_count + 1, RING_ROWS, padded_width)
        assembled_row = aligned_zeros(FIELD_COUNT, padded_width)
        system = aligned_zeros(2 * sweep_count + 3, 2, FIELD_COUNT, round_up(width, 2 * LANES) // 2 + 2 * MARGIN)
        scratch = ring_buffers[:channel_count], ring_buffers[channel_count:-1], ring_buffers[-1:], assembled_row, system
        _refine_rows(reference, source, source.reshape(-1), flow, stiffness, width, objective, *scratch, refined, *band)

    band_count = min(get_worker_count(), height * width // _MIN_PIXELS_PER_THREAD + 1)
    map_parallel(refine_band, split_range(height, max(-(-height // band_count), 4 * sweep_count)))
    return refined


@kernel
def _refine_rows(
    reference: Array,
    source: Array,
    flat_source: Array,
    flow: Array,
    stiffness: Array,
    width: int,
    objective: FlowObjective,
    warped: Array,
    residual: Array,
    diffusivity: Array,
    assembled_row: Array,
    system: Array,
    refined: Array,
    top: int,
    bottom: int,
) -> None:
    height = flow.shape[1]
    half_sweep_count = len(system) - 3
    start_row = max(top - half_sweep_count, 0)
    stop_row = min(bottom + half_sweep_count, height)
    for y in range(start_row - 4, bottom + half_sweep_count):
        if 0 <= y + 2 < height:
            warp_row(source, flat_source, flow, y + 2, width, warped, (y + 2) % RING_ROWS)
            compute_residual_row(reference, objective, y + 2, warped, residual)
            compute_diffusivity_row(flow, stiffness, objective, y + 2, width, diffusivity)
        if start_row <= y < stop_row:
            _assemble_row(warped, residual, diffusivity, flow, objective, y, width, assembled_row)
            _deinterleave_row(assembled_row, width, system, y % len(system))
        for sweep_index in range(half_sweep_count):
            row = y - 1 - sweep_index
            remaining_count = half_sweep_count - 1 - sweep_index
            if max(top - remaining_count, 0) <= row < min(bottom + remaining_count, height):
                _relax_row(system, row, (row + sweep_index) % 2)
        if y - half_sweep_count >= top:
            _interleave_row(system, y - half_sweep_count, width, refined)


@inline
def _assemble_row(
    warped: Array,
    residual: Array,
    diffusivity: Array,
    flow: Array,
    objective: FlowObjective,
    y: int,
    width: int,
    row: Array,
) -> None:
    for x in range(MARGIN, MARGIN + width, LANES):
        column = iota(x - MARGIN)
        center = load(diffusivity, 0, y % RING_ROWS, x)
        right = where(column < width - 1, 0.5 * (center + load(diffusivity, 0, y % RING_ROWS, x + 1)), 0.0)
        left = where(column > 0, 0.5 * (center + load(diffusivity, 0, y % RING_ROWS, x - 1)), 0.0)
        down = (0.5 if y < flow.shape[1] - 1 else 0.0) * (center + load(diffusivity, 0, (y + 1) % RING_ROWS, x))
        up = (0.5 if y > 0 else 0.0) * (center + load(diffusivity, 0, (y - 1) % RING_ROWS, x))
        xx, xy, yy, xt, yt = compute_data_term(warped, residual, flow, objective, y, x, width)
        diagonal = left + right + up + down + DAMPING
        scale = OVER_RELAXATION / (maximum(xx * yy - xy * xy, 0.0) + diagonal * (xx + yy + diagonal))
        scale = where(column < width, scale, 0.0)
        u = load(flow, 0, y, x)
        v = load(flow, 1, y, x)
        store(row, U, x, u)
        store(row, V, x, v)
        store(row, INVERSE_UU, x, scale * (yy + diagonal))
        store(row, INVERSE_UV, x, scale * (0.0 - xy))
        store(row, INVERSE_VV, x, scale * (xx + diagonal))
        store(row, RHS_U, x, (xx + DAMPING) * u + xy * v - xt)
        store(row, RHS_V, x, xy * u + (yy + DAMPING) * v - yt)
        store(row, COUPLING_RIGHT, x, right)
        store(row, COUPLING_DOWN, x, down)


@inline
def _deinterleave_row(row: Array, width: int, system: Array, slot: int) -> None:
    """Deinterleave even and odd columns, so that a half sweep uses every lane."""
    for field in range(FIELD_COUNT):
        for x in range(0, width, 2 * LANES):
            low = load(row, field, MARGIN + x)
            high = load(row, field, MARGIN + x + LANES)
            store(system, slot, 0, field, MARGIN + x // 2, select_even_lanes(low, high))
            store(system, slot, 1, field, MARGIN + x // 2, select_odd_lanes(low, high))


@inline
def _interleave_row(system: Array, y: int, width: int, flow: Array) -> None:
    slot = y % len(system)
    for field in range(2):
        for x in range(0, width, 2 * LANES):
            even = load(system, slot, 0, field, MARGIN + x // 2)
            odd = load(system, slot, 1, field, MARGIN + x // 2)
            store(flow, field, y, MARGIN + x, interleave_low(even, odd))
            store(flow, field, y, MARGIN + x + LANES, interleave_high(even, odd))
        replicate_edges(flow, field, y, width)


@inline
def _sum_neighbor_terms(system: Array, field: int, slots: tuple[int, int, int], parity: int, x: int) -> Vector:
    """Return the sum of the four neighbors' flow, weighted by their couplings."""
    above, slot, below = slots
    other_parity = 1 - parity
    left = x - 1 + parity
    return (
        load(system, slot, other_parity, COUPLING_RIGHT, left) * load(system, slot, other_parity, field, left)
        + load(system, slot, parity, COUPLING_RIGHT, x) * load(system, slot, other_parity, field, left + 1)
        + load(system, above, parity, COUPLING_DOWN, x) * load(system, above, parity, field, x)
        + load(system, slot, parity, COUPLING_DOWN, x) * load(system, below, parity, field, x)
    )


@inline
def _relax_row(system: Array, y: int, parity: int) -> None:
    slot = y % len(system)
    slots = (slot or len(system)) - 1, slot, slot + 1 if slot + 1 < len(system) else 0
    for x in range(MARGIN, system.shape[3] - MARGIN, LANES):
        rhs_u = load(system, slot, parity, RHS_U, x) + _sum_neighbor_terms(system, U, slots, parity, x)
        rhs_v = load(system, slot, parity, RHS_V, x) + _sum_neighbor_terms(system, V, slots, parity, x)
        inverse_uv = load(system, slot, parity, INVERSE_UV, x)
        u = load(system, slot, parity, INVERSE_UU, x) * rhs_u + inverse_uv * rhs_v
        v = load(system, slot, parity, INVERSE_VV, x) * rhs_v + inverse_uv * rhs_u
        store(system, slot, parity, U, x, u + (1 - OVER_RELAXATION) * load(system, slot, parity, U, x))
        store(system, slot, parity, V, x, v + (1 - OVER_RELAXATION) * load(system, slot, parity, V, x))
