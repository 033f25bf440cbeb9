import itertools

import numpy as np

from tests.reference.tv import compute_squared_gradient


def evaluate_keys_kernel(t):
    t = abs(t)
    return 1.5 * t**3 - 2.5 * t**2 + 1 if t <= 1 else -0.5 * t**3 + 2.5 * t**2 - 4 * t + 2


def warp_planes(planes, flow):
    _, height, width = planes.shape
    result = np.zeros(planes.shape)
    for y, x in np.ndindex(height, width):
        source_x = np.clip(x + flow[0, y, x], 0, width - 1)
        source_y = np.clip(y + flow[1, y, x], 0, height - 1)
        for row, column in itertools.product(int(source_y) + np.arange(-1, 3), int(source_x) + np.arange(-1, 3)):
            value = planes[:, np.clip(row, 0, height - 1), np.clip(column, 0, width - 1)]
            result[:, y, x] += evaluate_keys_kernel(row - source_y) * evaluate_keys_kernel(column - source_x) * value
    return result


def shift_planes(planes, dy, dx):
    return np.pad(planes, [(0, 0), (2, 2), (2, 2)], "edge")[:, 2 + dy :, 2 + dx :][
        :, : planes.shape[1], : planes.shape[2]
    ]


def solve_irls_step(reference, moving, flow, stiffness, objective):
    """Write the linearized objective as one dense least-squares problem, and solve it."""
    channel_count, height, width = reference.shape
    residual = warp_planes(moving, flow) - reference
    blended = reference + (1 - objective.reference_weight) * residual

    def compute_central_difference(planes, dy, dx):
        return (shift_planes(planes, dy, dx) - shift_planes(planes, -dy, -dx)) / 2

    def compute_penalty_derivative(square, epsilon):
        return 0.5 / np.sqrt(square + epsilon**2) if objective.robust else np.ones_like(square)

    dx, dy = (
        (4 * compute_central_difference(blended, *unit) - compute_central_difference(blended, *2 * unit) / 2) / 3
        for unit in np.array([[0, 1], [1, 0]])
    )
    dxx, dyy = (
        (shift_planes(blended, *offset) + shift_planes(blended, *-offset) - 2 * blended) / 4
        for offset in np.array([[0, 2], [2, 0]])
    )
    dxy = compute_central_difference(compute_central_difference(blended, 0, 1), 1, 0)
    dxt = compute_central_difference(residual, 0, 1)
    dyt = compute_central_difference(residual, 1, 0)
    x_normalizer, y_normalizer = (
        1 / (second_derivative**2 + dxy**2 + objective.curvature_epsilon**2) for second_derivative in (dxx, dyy)
    )
    gradient_weight = objective.gradient_weight * compute_penalty_derivative(
        x_normalizer * dxt**2 + y_normalizer * dyt**2, 0.15
    )
    constraints = [
        (dx, dy, residual, objective.brightness_weight * compute_penalty_derivative(residual**2, 4.0)),
        (dxx, dxy, dxt, gradient_weight * x_normalizer),
        (dxy, dyy, dyt, gradient_weight * y_normalizer),
    ]
    diffusivity = stiffness * objective.alpha / (2 * np.sqrt(compute_squared_gradient(flow) + objective.epsilon**2))

    rows = []
    targets = []

    def add_equation(weight, target, *terms):
        row = np.zeros(flow.shape)
        for index, coefficient in terms:
            row[index] = coefficient
        rows.append(np.sqrt(weight) * row.ravel())
        targets.append(np.sqrt(weight) * target)

    for y, x in np.ndindex(height, width):
        u, v = flow[:, y, x]
        if -0.5 <= x + u <= width - 0.5 and -0.5 <= y + v <= height - 0.5:
            for constraint, channel in itertools.product(constraints, range(channel_count)):
                a, b, c, weight = (term[channel, y, x] for term in constraint)
                add_equation(weight / channel_count, a * u + b * v - c, ((0, y, x), a), ((1, y, x), b))
        for (row, column), plane in itertools.product([(y + 1, x), (y, x + 1)], range(2)):
            if row < height and column < width:
                coupling = (diffusivity[y, x] + diffusivity[row, column]) / 2
                add_equation(coupling, 0, ((plane, y, x), 1), ((plane, row, column), -1))
    return np.linalg.lstsq(np.array(rows), np.array(targets))[0].reshape(flow.shape)
