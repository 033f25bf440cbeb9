"""Muon (Jordan et al. 2024) in float32. PyTorch's own uses bfloat16, which most CPUs only emulate."""

from collections import defaultdict

import torch
from torch import Tensor

_NEWTON_SCHULZ_COEFFICIENTS = 3.4445, -4.775, 2.0315


class Muon(torch.optim.SGD):
    """Updates each weight matrix along its momentum, with all singular values normalized to about 1."""

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        """Update all weights. Those of one shape are processed as a batch."""
        (group,) = self.param_groups
        weights_by_shape = defaultdict(list)
        for weight in group["params"]:
            weights_by_shape[weight.shape].append(weight)
        for weights in weights_by_shape.values():
            gradients = torch.stack([weight.grad for weight in weights])
            state = self.state[weights[0]]
            if "mean" not in state:
                state["mean"] = torch.zeros_like(gradients)
            momentum = state["mean"].lerp_(gradients, 1 - group["momentum"])
            directions = _orthogonalize(gradients.lerp(momentum, group["momentum"]).flatten(2)).reshape_as(gradients)
            updates = group["lr"] * directions.add(torch.stack(weights), alpha=group["weight_decay"])
            torch._foreach_sub_(weights, updates.unbind())


def _orthogonalize(matrices: Tensor) -> Tensor:
    if matrices.shape[1] > matrices.shape[2]:
        return _orthogonalize(matrices.mT).mT
    matrices = matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-12)
    if matrices.is_cuda:
        matrices = matrices.bfloat16()
    linear, cubic, quintic = _NEWTON_SCHULZ_COEFFICIENTS
    for _ in range(5):
        gram = matrices @ matrices.mT
        polynomial = gram.baddbmm(gram, gram, beta=cubic, alpha=quintic)
        matrices = matrices.baddbmm(polynomial, matrices, beta=linear)
    return matrices.float()
