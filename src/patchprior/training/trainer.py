"""The interface between the training loop and a model."""

from abc import ABC, abstractmethod

import numpy as np

from patchprior.io.weights import Tensors
from patchprior.training.dataset import TrainingSet


class Trainer(ABC):
    """Optimizes one model, a batch at a time."""

    @abstractmethod
    def train_step(self, dataset: TrainingSet, rng: np.random.Generator, step: int, step_count: int) -> float:
        """Train on one batch, and return the latest loss."""

    @abstractmethod
    def export_weights(self) -> Tensors:
        """Return the tensors that the prior loads."""

    @abstractmethod
    def get_state(self) -> Tensors:
        """Return the state that `load_state` needs to resume training."""

    @abstractmethod
    def load_state(self, state: Tensors) -> None:
        """Restore a state from `get_state`."""

    def close(self) -> None:  # noqa: B027
        """Stop background threads."""
