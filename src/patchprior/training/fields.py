"""The trainable forms of `foe` and `shrinkage-fields`. Both minimize the error of their unrolled inference."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import conv2d, conv_transpose2d

from patchprior._utils.dct import build_dct_matrix
from patchprior.backends.cpu.filter_bank import FILTER_COUNT, FILTER_SIZE, KNOT_COUNT, RESPONSE_SCALE
from patchprior.priors.foe import SPECTRUM_SHAPE, compute_momentum
from patchprior.priors.shrinkage_fields import STAGE_COUNT
from patchprior.training.gradient_descent import CropModel

_SUPERVISED_ITERATIONS = 16, 20, 24
_RADIAL_BASIS_COUNT = 41


class FilterBank(nn.Module):
    """Zero-mean filters: linear combinations of the DCT's non-constant basis functions, initially the identity."""

    def __init__(self) -> None:
        super().__init__()
        self.mixture = nn.Parameter(torch.eye(FILTER_COUNT))
        basis = np.kron(build_dct_matrix(FILTER_SIZE), build_dct_matrix(FILTER_SIZE))[1:]
        self._basis = nn.Buffer(torch.tensor(basis, dtype=torch.float32), persistent=False)

    def forward(self) -> Tensor:
        """Return the filters as convolution weights."""
        return (self.mixture @ self._basis).view(FILTER_COUNT, 1, FILTER_SIZE, FILTER_SIZE)


class FieldsOfExpertsModel(CropModel):
    """Filters and Student-t weights, under unrolled accelerated gradient descent."""

    batch_size = 8
    crop_size = 40
    inset = 4
    learning_rate = 0.02

    def __init__(self, seed: int) -> None:
        super().__init__(seed)
        self.filters = FilterBank()
        self.log_gain = nn.Parameter(torch.full((FILTER_COUNT, 1, 1, 1), 0.7))
        self.log_alphas = nn.Parameter(torch.full((FILTER_COUNT,), -3.0))

    def export_tensors(self) -> dict[str, Tensor]:
        """Return the filters and their weights."""
        return {"filters": (self.log_gain.exp() * self.filters())[:, 0], "alphas": self.log_alphas.exp()}

    def forward(self, noisy: Tensor) -> Tensor:
        """Return several late iterates. The loss covers them all, so that the descent must converge."""
        tensors = self.export_tensors()
        filters = tensors["filters"][:, None]
        alphas = tensors["alphas"].view(-1, 1, 1, 1)
        step_size = 1 / (1 + (alphas * _compute_power_spectra(filters, SPECTRUM_SHAPE)).sum(0).max())
        estimate = extrapolated = noisy = noisy[:, None]
        iterates = []
        for iteration in range(_SUPERVISED_ITERATIONS[-1]):
            response = conv2d(extrapolated, filters)
            prior_gradient = conv_transpose2d(response / (2 + response * response), 2 * alphas * filters)
            previous = estimate
            estimate = extrapolated - step_size * (extrapolated - noisy + prior_gradient)
            extrapolated = estimate + compute_momentum(iteration) * (estimate - previous)
            if iteration + 1 in _SUPERVISED_ITERATIONS:
                iterates.append(estimate[:, 0, self.inset : -self.inset, self.inset : -self.inset])
        return torch.stack(iterates)


class ShrinkageFieldsModel(CropModel):
    """A cascade of stages, each with its own filters, influence functions and data weight."""

    batch_size = 6
    crop_size = 56
    inset = 6
    learning_rate = 0.015

    def __init__(self, seed: int) -> None:
        super().__init__(seed)
        self.filters = nn.ModuleList(FilterBank() for _ in range(STAGE_COUNT))
        self.log_fidelities = nn.Parameter(torch.zeros(STAGE_COUNT))
        # An influence function is a sum of Gaussian radial basis functions, which keeps it smooth.
        knots = torch.linspace(-1, 1, KNOT_COUNT)
        centers = torch.linspace(-1, 1, _RADIAL_BASIS_COUNT)
        radial_basis = torch.softmax(-(((knots - centers[:, None]) * (_RADIAL_BASIS_COUNT - 1) / 2) ** 2), dim=0)
        self._radial_basis = nn.Buffer(radial_basis, persistent=False)
        response = RESPONSE_SCALE * centers / (1.001 - centers.abs())
        self.heights = nn.Parameter((0.5 * response / (1 + 0.5 * response**2)).repeat(STAGE_COUNT, FILTER_COUNT, 1))

    def export_tensors(self) -> dict[str, Tensor]:
        """Return each stage's filters, tabulated influence functions and data weight."""
        influence_tables = self.heights @ self._radial_basis
        return {
            "filters": torch.stack([filters()[:, 0] for filters in self.filters]),
            "pulls": (influence_tables - influence_tables.flip(-1)) / 2,  # Odd, so that a constant image is unchanged.
            "fidelities": self.log_fidelities.exp(),
        }

    def forward(self, noisy: Tensor) -> Tensor:
        """Return the last stage's estimate."""
        shape = noisy.shape[1], noisy.shape[2]
        estimate = noisy = noisy[:, None]
        for filters, influence_tables, fidelity in zip(*self.export_tensors().values(), strict=True):
            kernels = filters[:, None]
            influence = _interpolate_tables(influence_tables, conv2d(estimate, kernels))
            residual = fidelity * (noisy - estimate) - conv_transpose2d(influence, kernels)
            spectrum = torch.fft.rfft2(residual) / (fidelity + _compute_power_spectra(kernels, shape).sum(0))
            estimate = estimate + torch.fft.irfft2(spectrum, shape)
        return estimate[:, 0, self.inset : -self.inset, self.inset : -self.inset]


def _compute_power_spectra(filters: Tensor, shape: tuple[int, int]) -> Tensor:
    return torch.view_as_real(torch.fft.rfft2(filters, shape)).square().sum(-1)


def _interpolate_tables(tables: Tensor, response: Tensor) -> Tensor:
    flattened = response.flatten(2)
    position = (flattened / (RESPONSE_SCALE + flattened.abs()) + 1) * (KNOT_COUNT // 2)
    knot = position.detach().floor().clamp(0, KNOT_COUNT - 2)
    index = knot.long()
    tables = tables.expand(len(flattened), -1, -1)
    return (tables.gather(2, index) + (position - knot) * tables.diff().gather(2, index)).view_as(response)
