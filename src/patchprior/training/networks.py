"""What the trainable forms of the convolutional networks share."""

import torch
from torch import Tensor

from patchprior._utils.paths import PathLike
from patchprior.backends.torch.architectures import build_network
from patchprior.backends.torch.export import read_network
from patchprior.training.gradient_descent import TrainableModel
from patchprior.training.muon import Muon

MIN_HIDDEN_WIDTH = 32
"""Muon trains the convolutions with at least this many input and output channels, and Adam trains the rest."""
FINE_TUNING_RATE_FACTOR = 0.5


class NetworkModel(TrainableModel):
    """Trains the network that a weight file with this `name` and `format_version` holds."""

    learning_rate = 1e-3

    def __init__(self, name: str, format_version: int, seed: int) -> None:
        super().__init__(seed)
        self.format_version = format_version
        self.network = build_network(name, format_version)

    def load_initial_weights(self, path: PathLike) -> None:
        """Start from a trained network, at a lower learning rate."""
        self.network.load_state_dict(read_network(path).state_dict())
        self.learning_rate *= FINE_TUNING_RATE_FACTOR

    def create_optimizers(self) -> list[torch.optim.Optimizer]:
        """Return Muon for the hidden convolutions, and Adam for the rest."""
        hidden_weights: list[Tensor] = []
        other_parameters: list[Tensor] = []
        for parameter in self.network.parameters():
            is_hidden = parameter.ndim == 4 and min(parameter.shape[:2]) >= MIN_HIDDEN_WIDTH
            (hidden_weights if is_hidden else other_parameters).append(parameter)
        return [
            Muon(hidden_weights, 4 * self.learning_rate, 0.95, weight_decay=0.05),
            torch.optim.Adam(other_parameters, self.learning_rate, (0.9, 0.98)),
        ]

    def export_tensors(self) -> dict[str, Tensor]:
        """Return the network's parameters."""
        return self.network.state_dict()
