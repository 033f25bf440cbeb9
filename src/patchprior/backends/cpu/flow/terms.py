"""The data and smoothness terms of `FlowObjective`, linearized and reweighted."""

from patchprior._utils.typing import Array
from patchprior.backends.cpu.jit import inline
from patchprior.backends.cpu.padding import MARGIN, replicate_edges
from patchprior.backends.cpu.simd import LANES, Vector, iota, load, splat, sqrt, store, where
from patchprior.backends.cpu.stencils import compute_squared_gradient
from patchprior.backends.flow_objective import BRIGHTNESS_EPSILON, GRADIENT_EPSILON, FlowObjective

RING_ROWS = 8
"""The height of the ring buffers. Row `y` has the index `y % RING_ROWS`."""

type MotionTensor = tuple[Vector, Vector, Vector, Vector, Vector]
"""A quadratic in the flow's change `(du, dv)`: the coefficients `xx`, `xy`, `yy`, `xt` and `yt`."""


@inline
def compute_diffusivity_row(
    flow: Array, stiffness: Array, objective: FlowObjective, y: int, width: int, diffusivity: Array
) -> None:
    """Store `stiffness * alpha * phi'` for row `y`."""
    for x in range(MARGIN, MARGIN + width, LANES):
        squared_strain = compute_squared_gradient(flow, 0, y, x) + compute_squared_gradient(flow, 1, y, x)
        weight = 0.5 * objective.alpha * load(stiffness, 0, y, x) / sqrt(squared_strain + objective.epsilon**2)
        store(diffusivity, 0, y % RING_ROWS, x, weight)
    replicate_edges(diffusivity, 0, y % RING_ROWS, width)


@inline
def compute_residual_row(reference: Array, objective: FlowObjective, y: int, warped: Array, residual: Array) -> None:
    """Store the residual of row `y`, and blend the reference into its warped row."""
    for channel in range(len(reference)):
        for x in range(0, reference.shape[2], LANES):
            value = load(warped, channel, y % RING_ROWS, x)
            difference = value - load(reference, channel, y, x)
            store(residual, channel, y % RING_ROWS, x, difference)
            store(warped, channel, y % RING_ROWS, x, value - objective.reference_weight * difference)


@inline
def _add_outer_product(dx: Vector, dy: Vector, dt: Vector, weight: Vector, tensor: MotionTensor) -> MotionTensor:
    wx = weight * dx
    wy = weight * dy
    return tensor[0] + wx * dx, tensor[1] + wx * dy, tensor[2] + wy * dy, tensor[3] + wx * dt, tensor[4] + wy * dt


@inline
def compute_data_term(
    warped: Array, residual: Array, flow: Array, objective: FlowObjective, y: int, x: int, width: int
) -> MotionTensor:
    """Return the data term at 16 pixels. It is zero where the flow points outside the image."""
    channel_count = len(warped)
    height = flow.shape[1]
    source_x = iota(x - MARGIN) + load(flow, 0, y, x)
    source_y = y + load(flow, 1, y, x)
    is_inside = (source_x >= -0.5) & (source_x <= width - 0.5) & (source_y >= -0.5) & (source_y <= height - 0.5)
    channel_weight = where(is_inside, 1 / channel_count, 0.0)
    row = y % RING_ROWS
    up = max(y - 1, 0) % RING_ROWS
    down = min(y + 1, height - 1) % RING_ROWS
    up2 = max(y - 2, 0) % RING_ROWS
    down2 = min(y + 2, height - 1) % RING_ROWS
    zero = splat(0.0)
    tensor = zero, zero, zero, zero, zero
    for channel in range(channel_count):
        left = load(warped, channel, row, x - 1)
        right = load(warped, channel, row, x + 1)
        above = load(warped, channel, up, x)
        below = load(warped, channel, down, x)
        left2 = load(warped, channel, row, x - 2)
        right2 = load(warped, channel, row, x + 2)
        above2 = load(warped, channel, up2, x)
        below2 = load(warped, channel, down2, x)
        dx = (right - left) * (2 / 3) - (right2 - left2) * (1 / 12)
        dy = (below - above) * (2 / 3) - (below2 - above2) * (1 / 12)
        dt = load(residual, channel, row, x)
        weight = objective.brightness_weight * channel_weight
        if objective.robust:
            weight *= 0.5 / sqrt(dt * dt + BRIGHTNESS_EPSILON**2)
        tensor = _add_outer_product(dx, dy, dt, weight, tensor)
        if objective.gradient_weight > 0:
            doubled_center = 2.0 * load(warped, channel, row, x)
            dxx = 0.25 * (left2 + right2 - doubled_center)
            dyy = 0.25 * (above2 + below2 - doubled_center)
            diagonal_sum = load(warped, channel, up, x - 1) + load(warped, channel, down, x + 1)
            dxy = 0.25 * (diagonal_sum - load(warped, channel, up, x + 1) - load(warped, channel, down, x - 1))
            dxt = 0.5 * (load(residual, channel, row, x + 1) - load(residual, channel, row, x - 1))
            dyt = 0.5 * (load(residual, channel, down, x) - load(residual, channel, up, x))
            # Normalization expresses the residual in pixels, so that high-contrast edges do not dominate.
            x_normalizer = 1.0 / (dxx * dxx + dxy * dxy + objective.curvature_epsilon**2)
            y_normalizer = 1.0 / (dxy * dxy + dyy * dyy + objective.curvature_epsilon**2)
            weight = objective.gradient_weight * channel_weight
            if objective.robust:
                weight *= 0.5 / sqrt(x_normalizer * dxt * dxt + y_normalizer * dyt * dyt + GRADIENT_EPSILON**2)
            tensor = _add_outer_product(
                dxx, dxy, dxt, weight * x_normalizer, _add_outer_product(dxy, dyy, dyt, weight * y_normalizer, tensor)
            )
    return tensor
