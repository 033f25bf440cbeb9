"""The PyTorch implementation of `IdealizationOperations`."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from patchprior.backends.flow_objective import StiffnessSchedule
from patchprior.backends.torch.arrays import TorchArrayOperations

_ROW_LENGTHS = [4, 3, 2]  # Of the augmented Gram matrix of three regressors, from its diagonal.


class TorchIdealizationOperations(TorchArrayOperations):
    """The constraints and the smoothing removal. `IdealizationOperations` documents each method."""

    def update_stiffness(
        self, stiffness: Tensor, flow: Tensor, strain_limit: Tensor, schedule: StiffnessSchedule
    ) -> None:
        """Take the larger of the two ratios."""
        squared_strain, min_jacobian = self.kernels.measure_deformation(flow)
        compression = (1 - min_jacobian) / (1 - schedule.soft_min_jacobian)
        violation_ratio = torch.maximum(squared_strain.sqrt() / strain_limit, compression)
        stiffness.mul_(violation_ratio.clamp(schedule.min_factor, schedule.max_factor))
        stiffness.clamp_(1, schedule.max_stiffness)

    def backtrack_folded_pixels(
        self, flow: Tensor, previous_flow: Tensor, min_jacobian: float, halving_count: int
    ) -> None:
        """Run passes over the whole flow until none finds a fold."""
        self.kernels.backtrack_folded_pixels(flow, previous_flow, min_jacobian, halving_count)

    def scale_flow_update(
        self, flow: Tensor, previous_flow: Tensor, step_size: float | Tensor, weights: Tensor | None
    ) -> None:
        """Accept the scalar tensor that replaces `step_size` in a CUDA graph."""
        flow.sub_(previous_flow).mul_(step_size if weights is None else step_size * weights).add_(previous_flow)

    def compute_regression_moments(self, image: Tensor, blurred: Sequence[Tensor], denoised: Tensor) -> Tensor:
        """Return the rows of the augmented Gram matrix, each from its diagonal."""
        variables = torch.stack([*blurred, denoised]).sub_(image)
        products = [(variables[index] * variables[index:]).flatten(0, 1) for index in range(len(blurred))]
        return torch.cat([functional.avg_pool2d(planes, 2, ceil_mode=True) for planes in products])

    def solve_regression(self, moments: Tensor, ridge: float, energy_floor: float) -> Tensor:
        """Solve by Gaussian elimination, which needs no pivoting since the Gram matrix is positive definite."""
        rows = torch.split(torch.unflatten(moments.clone(), 0, (sum(_ROW_LENGTHS), -1)), _ROW_LENGTHS)
        for row in rows:
            row[0].mul_(1 + ridge).add_(energy_floor)
        for pivot_index, pivot_row in enumerate(rows[:-1]):
            for column, row in enumerate(rows[pivot_index + 1 :], start=1):
                row.addcmul_(pivot_row[column] / pivot_row[0], pivot_row[column:], value=-1)
        solutions: list[Tensor] = []
        for row in reversed(rows):
            for coefficient, solution in zip(row[1:-1], solutions, strict=True):
                row[-1].addcmul_(coefficient, solution, value=-1)
            solutions.insert(0, row[-1] / row[0])
        return torch.cat(solutions)

    def add_energy_feedback(
        self, coefficients: Tensor, energy: Tensor, target_energy: Tensor, gain: float, floor: float
    ) -> None:
        """Update the first planes in place."""
        target = target_energy.clamp(min=0)
        coefficients[: len(energy)].addcdiv_(target - energy, target + energy + floor, value=gain)

    def apply_regression_residual(
        self, image: Tensor, blurred: Sequence[Tensor], denoised: Tensor, coefficients: Tensor, gain: float
    ) -> Tensor:
        """Predict and subtract."""
        regressors = torch.stack(list(blurred)).sub_(image)
        prediction = regressors.mul_(coefficients.view_as(regressors)).sum(0)
        return image.add(denoised - image - prediction, alpha=gain)
