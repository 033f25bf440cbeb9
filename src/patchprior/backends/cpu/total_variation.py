"""The primal-dual iterations of total variation denoising.

The dual variable has one component for each of a pixel's four neighbors, and one row of zeros above and below.
"""

from functools import partial

import numpy as np

from patchprior._utils.parallelism import map_row_bands
from patchprior._utils.typing import Array, Planes
from patchprior.backends.cpu.jit import CompileTimeInt, inline, kernel
from patchprior.backends.cpu.memory import aligned_empty, aligned_zeros
from patchprior.backends.cpu.padding import MARGIN, pad_planes, replicate_edges, unpad_planes
from patchprior.backends.cpu.simd import (
    LANES,
    Vector,
    iota,
    load,
    maximum,
    minimum,
    reduce_sum,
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
)
from patchprior.backends.tv_protocol import MIN_NORM, NEWTON_STEP_COUNT


class CpuTotalVariationSolver:
    """The CPU implementation of `TotalVariationSolver`."""

    def __init__(self, planes: Planes, weight: float) -> None:
        channel_count, self._height, self._width = planes.shape
        self._dimensions = CompileTimeInt(channel_count), self._width
        self._weight = weight
        self._noisy = pad_planes(planes)
        self._estimate = pad_planes(planes)
        self._extrapolated = pad_planes(planes)
        self._dual = aligned_zeros(4 * channel_count, self._height + 2, self._noisy.shape[2])

    def run_iteration(self, primal_step: float, dual_step: float, momentum: float) -> None:
        """Update the dual variable, then the primal variable and its extrapolation."""

        def update_dual_band(top: int, bottom: int) -> None:
            norms = aligned_empty(len(self._noisy), 3, LANES)
            _update_dual(*self._dimensions, self._extrapolated, self._dual, dual_step, self._weight, norms, top, bottom)

        map_row_bands(update_dual_band, self._height, self._width)
        arguments = (
            *self._dimensions,
            self._noisy,
            self._dual,
            primal_step,
            momentum,
            self._estimate,
            self._extrapolated,
        )
        map_row_bands(partial(_update_primal, *arguments), self._height, self._width)

    def compute_duality_gap(self) -> float:
        """Sum the gap over row bands that do not depend on the thread count."""
        sum_band = partial(_sum_duality_gap, *self._dimensions, self._noisy, self._dual, self._weight, self._estimate)
        return sum(map_row_bands(sum_band, self._height, self._width))

    def get_estimate(self) -> Planes:
        """Copy the primal variable without its margins."""
        return np.ascontiguousarray(unpad_planes(self._estimate, self._width))


@inline
def _compute_divergence(dual: Array, channel: int, y: int, x: int) -> Vector:
    first_plane = 4 * channel
    row = y + 1
    outflow = splat(0.0)
    for direction in range(4):
        outflow += load(dual, first_plane + direction, row, x)
    horizontal_inflow = load(dual, first_plane + RIGHT, row, x - 1) + load(dual, first_plane + LEFT, row, x + 1)
    vertical_inflow = load(dual, first_plane + DOWN, row - 1, x) + load(dual, first_plane + UP, row + 1, x)
    return outflow - horizontal_inflow - vertical_inflow


@inline
def _compute_signed_norms(components: tuple[Vector, Vector, Vector, Vector]) -> tuple[Vector, Vector]:
    """Return the Euclidean norms of the positive and of the negative components."""
    positive_sum = splat(0.0)
    negative_sum = splat(0.0)
    for direction in range(4):
        positive_sum += maximum(components[direction], 0.0) * components[direction]
        negative_sum += minimum(components[direction], 0.0) * components[direction]
    return sqrt(positive_sum), sqrt(negative_sum)


@inline
def _compute_channel_radius(norms: Array, channel: int, multiplier: Vector) -> tuple[Vector, Vector]:
    """Return the radius to which a channel's two norms are clipped, and the derivative of its negated logarithm."""
    positive_norm = load(norms, channel, 0, 0)
    negative_norm = load(norms, channel, 1, 0)
    single_factor = 1.0 / multiplier
    joint_factor = 1.0 / (multiplier + 1.0)
    single_radius = maximum(positive_norm, negative_norm) * single_factor
    joint_radius = (positive_norm + negative_norm) * joint_factor
    return maximum(single_radius, joint_radius), where(single_radius > joint_radius, single_factor, joint_factor)


@inline
def _compute_channel_radii(channel_count: int, norms: Array, radius: float) -> None:
    """Store in `norms[:, 2]` the radii, of norm at most `radius`, that clip `norms[:, :2]` by the least distance.

    The reciprocal norm of the radii is concave and nearly linear in the Lagrange multiplier, so Newton's method
    converges from below in few steps. The final scaling keeps the dual feasible, on which the duality gap relies.
    """
    multiplier = splat(1.0)
    scale = splat(1.0)
    for _ in range(NEWTON_STEP_COUNT + 1):
        squared_norm = splat(MIN_NORM)
        derivative = splat(MIN_NORM)
        for channel in range(channel_count):
            channel_radius, log_derivative = _compute_channel_radius(norms, channel, multiplier)
            store(norms, channel, 2, 0, channel_radius)
            squared_norm += channel_radius * channel_radius
            derivative += channel_radius * channel_radius * log_derivative
        scale = maximum(sqrt(squared_norm) * (1 / radius), 1.0)
        multiplier += (scale - 1.0) * squared_norm / derivative
    for channel in range(channel_count):
        store(norms, channel, 2, 0, load(norms, channel, 2, 0) / scale)


@inline
def _ascend_dual(
    estimate: Array, dual: Array, step: float, channel: int, y: int, x: int
) -> tuple[Vector, Vector, Vector, Vector]:
    right, down, left, up = compute_neighbor_differences(estimate, channel, y, x)
    return (
        load(dual, 4 * channel + RIGHT, y + 1, x) + step * right,
        load(dual, 4 * channel + DOWN, y + 1, x) + step * down,
        load(dual, 4 * channel + LEFT, y + 1, x) + step * left,
        load(dual, 4 * channel + UP, y + 1, x) + step * up,
    )


@kernel
def _update_dual(
    channel_count: int,
    width: int,
    estimate: Array,
    dual: Array,
    step: float,
    weight: float,
    norms: Array,
    top: int,
    bottom: int,
) -> None:
    """Ascend, and project onto `sum over channels of max(|p+|, |p-|)^2 <= (weight / 2)^2`."""
    for y in range(top, bottom):
        for x in range(MARGIN, MARGIN + width, LANES):
            for channel in range(channel_count):
                positive_norm, negative_norm = _compute_signed_norms(_ascend_dual(estimate, dual, step, channel, y, x))
                store(norms, channel, 0, 0, positive_norm)
                store(norms, channel, 1, 0, negative_norm)
            if channel_count == 1:
                store(norms, 0, 2, 0, splat(weight / 2))
            else:
                _compute_channel_radii(channel_count, norms, weight / 2)
            for channel in range(channel_count):
                radius = maximum(load(norms, channel, 2, 0), MIN_NORM)
                positive_factor = radius / maximum(load(norms, channel, 0, 0), radius)
                negative_factor = radius / maximum(load(norms, channel, 1, 0), radius)
                candidates = _ascend_dual(estimate, dual, step, channel, y, x)
                for direction in range(4):
                    factor = where(candidates[direction] > 0, positive_factor, negative_factor)
                    store(dual, 4 * channel + direction, y + 1, x, factor * candidates[direction])


@kernel
def _update_primal(
    channel_count: int,
    width: int,
    noisy: Array,
    dual: Array,
    step: float,
    momentum: float,
    estimate: Array,
    extrapolated: Array,
    top: int,
    bottom: int,
) -> None:
    step_fraction = step / (1 + step)
    for channel in range(channel_count):
        for y in range(top, bottom):
            for x in range(MARGIN, MARGIN + width, LANES):
                previous = load(estimate, channel, y, x)
                change = step_fraction * (
                    load(noisy, channel, y, x) - previous + _compute_divergence(dual, channel, y, x)
                )
                store(estimate, channel, y, x, previous + change)
                store(extrapolated, channel, y, x, previous + (1 + momentum) * change)
            replicate_edges(estimate, channel, y, width)
            replicate_edges(extrapolated, channel, y, width)


@kernel
def _sum_duality_gap(
    channel_count: int, width: int, noisy: Array, dual: Array, weight: float, estimate: Array, top: int, bottom: int
) -> float:
    gap = 0.0
    for y in range(top, bottom):
        row_gap = splat(0.0)
        for x in range(MARGIN, MARGIN + width, LANES):
            squared_gradient = splat(0.0)
            slack = splat(0.0)
            for channel in range(channel_count):
                residual = (
                    load(estimate, channel, y, x)
                    - load(noisy, channel, y, x)
                    - _compute_divergence(dual, channel, y, x)
                )
                slack += 0.5 * residual * residual
                differences = compute_neighbor_differences(estimate, channel, y, x)
                positive_norm, negative_norm = _compute_signed_norms(differences)
                magnitude = 0.5 * (positive_norm + negative_norm)
                squared_gradient += magnitude * magnitude
                for direction in range(4):
                    slack -= differences[direction] * load(dual, 4 * channel + direction, y + 1, x)
            row_gap += where(iota(x) < MARGIN + width, weight * sqrt(squared_gradient) + slack, 0.0)
        gap += reduce_sum(row_gap)
    return gap
