"""The PyTorch implementation of `TotalVariationSolver`."""

from torch import Tensor

from patchprior.backends.torch.eager.total_variation import compute_divergence, compute_signed_norms
from patchprior.backends.torch.kernel_protocol import Kernels, TotalVariationVariables
from patchprior.backends.torch.stencils import compute_neighbor_differences


class TorchTotalVariationSolver:
    """The variables of one ROF problem on a device."""

    def __init__(self, kernels: Kernels, planes: Tensor, weight: float) -> None:
        self._kernels = kernels
        self._weight = float(weight)
        dual = planes.new_zeros(4, *planes.shape)
        self._variables = TotalVariationVariables(planes, planes.clone(), planes.clone(), dual)

    def run_iteration(self, primal_step: float, dual_step: float, momentum: float) -> None:
        """Update the dual variable, then the primal variable and its extrapolation."""
        self._kernels.run_tv_iteration(self._variables, self._weight, primal_step, dual_step, momentum)

    def compute_duality_gap(self) -> float:
        """Wait for the device, and read the sum."""
        noisy, estimate, _, dual = self._variables
        differences = compute_neighbor_differences(estimate)
        variation = compute_signed_norms(differences).mean(0).square().sum(0).sqrt()
        slack = 0.5 * (estimate - noisy - compute_divergence(dual)).square() - (differences * dual).sum(0)
        return float((self._weight * variation + slack.sum(0)).sum())

    def get_estimate(self) -> Tensor:
        """Return the primal variable."""
        return self._variables.estimate
