"""The PyTorch implementation of `FlowOperations`."""

import functools
from collections.abc import Iterator

import torch
from torch import Tensor
from torch.nn import functional

from patchprior.backends.flow_objective import (
    BRIGHTNESS_EPSILON,
    DAMPING,
    GRADIENT_EPSILON,
    OVER_RELAXATION,
    FlowObjective,
)
from patchprior.backends.torch.arrays import TorchArrayOperations
from patchprior.backends.torch.stencils import compute_neighbor_differences, get_shifted_view, pad_edges


class TorchFlowOperations(TorchArrayOperations):
    """Warping and variational flow. `FlowOperations` documents each method."""

    def warp(self, source: Tensor, flow: Tensor) -> Tensor:
        """Gather and interpolate 4x4 neighborhoods."""
        return self.kernels.warp(source, flow)

    def compute_edge_weights(self, image: Tensor, gradient_scale: float, min_weight: float) -> Tensor:
        """Average the squared one-sided gradients over the channels."""
        squared_gradient = 0.5 * compute_neighbor_differences(image).square().sum(0).mean(0, keepdim=True)
        return min_weight + torch.exp(squared_gradient.sqrt() / -gradient_scale)

    def refine_flow(
        self,
        reference: Tensor,
        source: Tensor,
        flow: Tensor,
        stiffness: Tensor,
        objective: FlowObjective,
        sweep_count: int,
    ) -> Tensor:
        """Warp, assemble the linear system, and relax it."""
        squared_strain, _ = self.kernels.measure_deformation(flow)
        diffusivity = 0.5 * objective.alpha * stiffness[0] * torch.rsqrt(squared_strain + objective.epsilon**2)
        motion_tensor = _compute_motion_tensor(reference, self.warp(source, flow), flow, objective)
        return self.kernels.relax_flow(flow, _assemble_system(motion_tensor, diffusivity, flow), sweep_count)

    def compute_flow_statistics(
        self, reference: Tensor, warped: Tensor, flow: Tensor, objective: FlowObjective
    ) -> Tensor:
        """Leave both means on the device."""
        squared_strain, _ = self.kernels.measure_deformation(flow)
        smoothness = objective.alpha * (torch.sqrt(squared_strain + objective.epsilon**2) - objective.epsilon).mean()
        data_term = objective.brightness_weight * (reference - warped).square().mean()
        return torch.stack([smoothness + data_term, torch.hypot(flow[0], flow[1]).mean()])


def _compute_motion_tensor(reference: Tensor, warped: Tensor, flow: Tensor, objective: FlowObjective) -> Tensor:
    """Return the `(2, 3, H, W)` products of `(dx, dy)` and `(dx, dy, dt)`, or 0 where `flow` leaves the image."""
    constraints = _linearize_constraints(reference, warped, objective)
    products = (((weight * gradient[:2])[:, None] * gradient).mean(2) for gradient, weight in constraints)
    _, height, width = flow.shape
    source_x = flow[0] + torch.arange(width, device=flow.device)
    source_y = flow[1] + torch.arange(height, device=flow.device)[:, None]
    is_inside = (source_x == source_x.clamp(-0.5, width - 0.5)) & (source_y == source_y.clamp(-0.5, height - 0.5))
    return functools.reduce(torch.add, products) * is_inside


def _linearize_constraints(
    reference: Tensor, warped: Tensor, objective: FlowObjective
) -> Iterator[tuple[Tensor, Tensor | float]]:
    """Yield the `(3, C, H, W)` derivatives by `x`, `y` and `t` of each constancy constraint, and its IRLS weight."""

    def compute_weight(weight: float, squared_residual: Tensor, epsilon: float) -> Tensor | float:
        return 0.5 * weight * torch.rsqrt(squared_residual + epsilon**2) if objective.robust else weight

    residual = warped - reference
    blended = warped.add(residual, alpha=-objective.reference_weight)
    shift = functools.partial(get_shifted_view, pad_edges(blended, 2), 2)
    dx = torch.add(shift(0, 1) - shift(0, -1), shift(0, 2) - shift(0, -2), alpha=-1 / 8) * (2 / 3)
    dy = torch.add(shift(1, 0) - shift(-1, 0), shift(2, 0) - shift(-2, 0), alpha=-1 / 8) * (2 / 3)
    yield torch.stack([dx, dy, residual]), compute_weight(objective.brightness_weight, residual**2, BRIGHTNESS_EPSILON)
    if objective.gradient_weight > 0:
        dxx = 0.25 * (shift(0, -2) + shift(0, 2) - 2 * blended)
        dyy = 0.25 * (shift(-2, 0) + shift(2, 0) - 2 * blended)
        dxy = 0.25 * (shift(-1, -1) + shift(1, 1) - shift(-1, 1) - shift(1, -1))
        right, down, left, up = compute_neighbor_differences(residual)
        dxt = 0.5 * (right - left)
        dyt = 0.5 * (down - up)
        # Normalization expresses the residual in pixels, so that high-contrast edges do not dominate.
        x_normalizer = 1 / (dxx**2 + dxy**2 + objective.curvature_epsilon**2)
        y_normalizer = 1 / (dxy**2 + dyy**2 + objective.curvature_epsilon**2)
        squared_residual = x_normalizer * dxt**2 + y_normalizer * dyt**2
        weight = compute_weight(objective.gradient_weight, squared_residual, GRADIENT_EPSILON)
        yield torch.stack([dxx, dxy, dxt]), weight * x_normalizer
        yield torch.stack([dxy, dyy, dyt]), weight * y_normalizer


def _assemble_system(motion_tensor: Tensor, diffusivity: Tensor, flow: Tensor) -> Tensor:
    """Return the planes that `kernel_protocol` lists. Couplings across the image boundary are 0."""
    horizontal = functional.pad(torch.lerp(diffusivity[:, :-1], diffusivity[:, 1:], 0.5), [1, 1])
    vertical = functional.pad(torch.lerp(diffusivity[:-1], diffusivity[1:], 0.5), [0, 0, 1, 1])
    diagonal = horizontal[:, :-1] + horizontal[:, 1:] + vertical[:-1] + vertical[1:] + DAMPING
    (xx, xy, _), (_, yy, _) = motion_tensor
    scale = OVER_RELAXATION / torch.addcmul((xx * yy - xy * xy).clamp(min=0), diagonal, xx + yy + diagonal)
    inverse = torch.stack([yy + diagonal, -xy, xx + diagonal]) * scale
    right_hand_side = (motion_tensor[:, :2] * flow).sum(1).sub_(motion_tensor[:, 2]).add_(flow, alpha=DAMPING)
    return torch.cat([inverse, right_hand_side, horizontal[None, :, 1:], vertical[None, 1:]])
