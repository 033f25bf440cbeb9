"""K-SVD on clean images, for the initial dictionary of the `ksvd` prior."""

import numpy as np

from patchprior.io.weights import Tensors
from patchprior.patches.dictionary_learning import build_dct_dictionary, update_dictionary
from patchprior.priors.ksvd import ATOM_COUNT, PATCH_SIZE
from patchprior.training.dataset import TrainingSet
from patchprior.training.trainer import Trainer

_BATCH_SIZE = 60_000
_SPARSITY = 4
_RESIDUAL_TOLERANCE = 5.0
"""The RMS residual, in 8-bit intensity units, at which a patch takes no more atoms."""


class DictionaryTrainer(Trainer):
    """Updates a dictionary that starts as an overcomplete DCT."""

    def __init__(self) -> None:
        self._atoms = build_dct_dictionary(PATCH_SIZE, ATOM_COUNT)

    def train_step(self, dataset: TrainingSet, rng: np.random.Generator, step: int, step_count: int) -> float:
        """Run one K-SVD iteration on new patches, and return their mean squared residual."""
        patches = dataset.sample_crops(_BATCH_SIZE, PATCH_SIZE, rng).reshape(_BATCH_SIZE, -1)
        # Late steps are damped, so that the atoms average over many batches.
        damping = 4 * (step / step_count) ** 2 * float(np.square(patches).sum()) / ATOM_COUNT
        max_error = (_RESIDUAL_TOLERANCE * PATCH_SIZE) ** 2
        self._atoms, squared_error = update_dictionary(self._atoms, patches, _SPARSITY, max_error, damping)
        return squared_error / PATCH_SIZE**2

    def export_weights(self) -> Tensors:
        """Return the dictionary."""
        return {"atoms": self._atoms}

    def get_state(self) -> Tensors:
        """Return the dictionary, which is the only state."""
        return self.export_weights()

    def load_state(self, state: Tensors) -> None:
        """Restore the dictionary."""
        self._atoms = state["atoms"]
