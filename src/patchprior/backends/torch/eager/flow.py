"""Relaxation of the flow's linear system, and the constraint on its Jacobian determinant."""

import itertools

import torch
from torch import Tensor
from torch.nn import functional

from patchprior.backends.flow_objective import OVER_RELAXATION
from patchprior.backends.torch import kernel_protocol as fields
from patchprior.backends.torch.stencils import LEFT, UP, compute_neighbor_differences, get_neighbors, get_shifted_view


def measure_deformation(flow: Tensor) -> Tensor:
    """Evaluate the four pairs of one-sided differences at once."""
    differences = compute_neighbor_differences(flow)
    right, down, left, up = differences
    du_dx, dv_dx = torch.stack([right, -left], 1)[:, :, None]
    du_dy, dv_dy = torch.stack([down, -up], 1)[:, None]
    determinants = (1 + du_dx) * (1 + dv_dy) - du_dy * dv_dx
    return torch.stack([0.5 * differences.square().sum((0, 1)), determinants.amin((0, 1))])


def relax_flow(flow: Tensor, system: Tensor, sweep_count: int) -> Tensor:
    """Update every pixel in each half sweep, and keep those of one color."""
    _, height, width = flow.shape
    parities = (torch.arange(height, device=flow.device)[:, None] + torch.arange(width, device=flow.device)) % 2
    color_masks = parities == 0, parities == 1
    right, down = system[fields.COUPLING_RIGHT :]
    shifted = get_neighbors(functional.pad(system[fields.COUPLING_RIGHT :], [1] * 4))
    couplings = right, down, shifted[LEFT][0], shifted[UP][1]
    padded = functional.pad(flow, [1] * 4)
    relaxed = get_shifted_view(padded, 1, 0, 0)
    neighbors = get_neighbors(padded)
    for color_mask in color_masks * sweep_count:
        right_hand_side = system[fields.RHS_U : fields.RHS_V + 1].clone()
        for coupling, neighbor in zip(couplings, neighbors, strict=True):
            right_hand_side.addcmul_(coupling, neighbor)
        updated = relaxed * (1 - OVER_RELAXATION)
        updated.addcmul_(system[fields.INVERSE_UU : fields.INVERSE_UV + 1], right_hand_side[0])
        updated.addcmul_(system[fields.INVERSE_UV : fields.INVERSE_VV + 1], right_hand_side[1])
        relaxed.copy_(torch.where(color_mask, updated, relaxed))
    return relaxed.contiguous()


def backtrack_folded_pixels(flow: Tensor, previous_flow: Tensor, min_jacobian: float, halving_count: int) -> None:
    """Shorten the step at each folded pixel and its four neighbors, until the flow stops changing."""
    for attempt in itertools.count():
        is_folded = measure_deformation(flow)[1] < min_jacobian
        right, down, left, up = get_neighbors(functional.pad(is_folded, [1] * 4))
        step = flow - previous_flow
        is_shortened = (is_folded | right | down | left | up) & (step.abs() > 0)
        if not is_shortened.any():
            return
        flow.copy_(torch.where(is_shortened, previous_flow + (0.5 if attempt < halving_count else 0) * step, flow))
