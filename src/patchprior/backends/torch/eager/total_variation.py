"""The primal-dual iteration of total variation denoising."""

import torch
from torch import Tensor
from torch.nn import functional

from patchprior.backends.torch.kernel_protocol import TotalVariationVariables
from patchprior.backends.torch.stencils import DOWN, LEFT, RIGHT, UP, compute_neighbor_differences, get_neighbors
from patchprior.backends.tv_protocol import MIN_NORM, NEWTON_STEP_COUNT


def run_tv_iteration(
    variables: TotalVariationVariables, weight: float, primal_step: float, dual_step: float, momentum: float
) -> None:
    """Ascend, project onto `sum over channels of max(|p+|, |p-|)^2 <= (weight / 2)^2`, and descend."""
    noisy, estimate, extrapolated, dual = variables
    dual.add_(compute_neighbor_differences(extrapolated), alpha=dual_step)
    norms = compute_signed_norms(dual)
    radii = torch.full_like(noisy, weight / 2) if len(noisy) == 1 else _compute_channel_radii(norms, weight / 2)
    positive_factor, negative_factor = radii.clamp_(min=MIN_NORM) / torch.maximum(norms, radii)
    dual.mul_(torch.where(dual > 0, positive_factor, negative_factor))
    change = primal_step / (1 + primal_step) * (noisy - estimate + compute_divergence(dual))
    torch.add(estimate, change, alpha=1 + momentum, out=extrapolated)
    estimate.add_(change)


def compute_divergence(dual: Tensor) -> Tensor:
    """Return the outflow minus the inflow of each pixel."""
    right, down, left, up = get_neighbors(functional.pad(dual, [1] * 4))
    return dual.sum(0) - (left[RIGHT] + right[LEFT]) - (up[DOWN] + down[UP])


def compute_signed_norms(components: Tensor) -> Tensor:
    """Return the Euclidean norms of the positive and of the negative entries along the first axis."""
    return torch.stack([part.square_().sum(0) for part in (components.clamp(min=0), components.clamp(max=0))]).sqrt_()


def _compute_channel_radii(norms: Tensor, radius: float) -> Tensor:
    """Return the radii, of norm at most `radius`, that clip `norms` by the least distance, by Newton's method."""
    larger_norm = norms.amax(0)
    norm_sum = norms.sum(0)
    multiplier = torch.ones_like(norm_sum[0])
    for _ in range(NEWTON_STEP_COUNT + 1):
        single_radius = larger_norm / multiplier
        joint_radius = norm_sum / (multiplier + 1)
        radii = torch.maximum(single_radius, joint_radius)
        squared_norm = radii.square().sum(0) + MIN_NORM
        derivative = (radii.square() / (multiplier + (single_radius <= joint_radius))).sum(0) + MIN_NORM
        scale = (squared_norm.sqrt() / radius).clamp_(min=1)
        multiplier = multiplier + (scale - 1) * squared_norm / derivative
    return radii / scale
