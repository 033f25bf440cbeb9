"""The trainable form of the `mlp` prior."""

import itertools

import numpy as np
import torch
from torch import Tensor, nn

from patchprior._utils.dct import build_dct_matrix
from patchprior.priors.mlp import INPUT_SIZE, LAYER_WIDTHS, OUTPUT_INSET, OUTPUT_SIZE
from patchprior.training.gradient_descent import CropModel
from patchprior.training.muon import Muon


class MLPModel(CropModel):
    """A perceptron with a linear bypass, whose input is preconditioned while it trains."""

    batch_size = 4096
    crop_size = INPUT_SIZE
    inset = OUTPUT_INSET
    learning_rate = 1e-3

    def __init__(self, seed: int) -> None:
        super().__init__(seed)
        self.layers = [nn.Linear(*widths) for widths in itertools.pairwise(LAYER_WIDTHS)]
        self.registered = nn.ModuleList(self.layers)  # This name is a key in checkpoints.
        self.bypass = nn.Parameter(torch.zeros(OUTPUT_SIZE**2, INPUT_SIZE**2))
        # Low frequencies dominate. Damping them conditions the problem, and is folded into the exported weights.
        frequency = np.hypot(*np.indices((INPUT_SIZE, INPUT_SIZE))).ravel()
        basis = np.kron(build_dct_matrix(INPUT_SIZE), build_dct_matrix(INPUT_SIZE))
        damping = basis.T * (frequency / np.hypot(frequency, 8.0)) @ basis
        self._damping = nn.Buffer(torch.tensor(damping, dtype=torch.float32), persistent=False)
        interior = slice(OUTPUT_INSET, -OUTPUT_INSET)
        center_selector = torch.eye(INPUT_SIZE**2).view(INPUT_SIZE, INPUT_SIZE, -1)[interior, interior].flatten(0, 1)
        self._center_selector = nn.Buffer(center_selector, persistent=False)

    def create_optimizers(self) -> list[torch.optim.Optimizer]:
        """Return Muon for the hidden layers' matrices, and Adam for the rest."""
        hidden_weights = [layer.weight for layer in self.layers[:-1]]
        other_parameters = [parameter for parameter in self.parameters() if parameter not in set(hidden_weights)]
        return [
            Muon(hidden_weights, 0.01, 0.95, weight_decay=0.02),
            torch.optim.Adam(other_parameters, self.learning_rate, (0.9, 0.98)),
        ]

    def export_tensors(self) -> dict[str, Tensor]:
        """Return the layers, with the preconditioner folded in."""
        tensors = {"bypass": self._center_selector + (self.bypass - self._center_selector) @ self._damping}
        for index, layer in enumerate(self.layers):
            weight = layer.weight if index else layer.weight @ self._damping
            tensors |= {f"weight.{index}": weight, f"bias.{index}": layer.bias}
        return tensors

    def forward(self, noisy: Tensor) -> Tensor:
        """Return the denoised center of each patch."""
        tensors = self.export_tensors()
        means = noisy.mean((1, 2), keepdim=True)
        activations = patches = (noisy - means).flatten(1)
        for index in range(len(self.layers)):
            activations = activations.relu() if index else activations
            activations = nn.functional.linear(activations, tensors[f"weight.{index}"], tensors[f"bias.{index}"])
        return (activations + patches @ tensors["bypass"].T).view(-1, OUTPUT_SIZE, OUTPUT_SIZE) + means
