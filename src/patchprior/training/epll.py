"""A mixture of zero-mean Gaussians over patches, by stepwise expectation maximization (Cappé and Moulines 2009)."""

import numpy as np
import scipy

from patchprior._utils.parallelism import map_parallel, split_range
from patchprior._utils.typing import Array
from patchprior.io.weights import Tensors
from patchprior.priors.epll import COMPONENT_COUNT
from patchprior.priors.gaussian_mixture import PATCH_SIZE
from patchprior.training.dataset import TrainingSet
from patchprior.training.trainer import Trainer

_BATCH_SIZE = 40_000
_CHUNK_SIZE = 1000
_COVARIANCE_FLOOR = np.eye(PATCH_SIZE**2)
"""In squared 8-bit intensity units. Without it, components would model quantization and JPEG blocks."""
_UPPER_TRIANGLE = np.triu_indices(PATCH_SIZE**2)


class MixtureTrainer(Trainer):
    """Maintains running means of each component's responsibility and second moments."""

    def __init__(self) -> None:
        self._proportions = np.zeros(COMPONENT_COUNT)
        self._moments = np.zeros((COMPONENT_COUNT, PATCH_SIZE**2, PATCH_SIZE**2))

    def train_step(self, dataset: TrainingSet, rng: np.random.Generator, step: int, step_count: int) -> float:
        """Run one EM step on new patches, and return their negative log-likelihood per pixel."""
        patches = dataset.sample_crops(_BATCH_SIZE, PATCH_SIZE, rng).reshape(_BATCH_SIZE, -1)
        if not self._proportions.any():
            self._update_statistics(patches, _initialize_responsibilities(patches, rng), 1.0)
        log_joint = self._compute_log_joint(patches)
        log_likelihoods = scipy.special.logsumexp(log_joint, axis=1, keepdims=True)
        responsibilities = np.exp(np.maximum(log_joint - log_likelihoods, -30))
        self._update_statistics(patches, responsibilities, 0.02 + 0.4 * (1 - step / step_count) ** 2)
        return -float(log_likelihoods.mean()) / PATCH_SIZE**2

    def _compute_log_joint(self, patches: Array) -> Array:
        """Return `log p(patch, component)`. Quadratic forms are linear in pixel products, so this is one product."""
        weights, covariances = (tensor.astype(float) for tensor in self.export_weights().values())
        quadratic_forms = np.linalg.inv(covariances) * (0.5 * np.eye(PATCH_SIZE**2) - 1)
        coefficients = quadratic_forms[:, *_UPPER_TRIANGLE].astype(np.float32)
        constants = np.log(weights) - 0.5 * np.linalg.slogdet(2 * np.pi * covariances).logabsdet

        def process_chunk(span: tuple[int, int]) -> Array:
            pixels = patches[slice(*span)].T.copy()
            products = np.concatenate([pixel * pixels[row:] for row, pixel in enumerate(pixels)])
            return np.asarray(coefficients @ products).T

        chunks = map_parallel(process_chunk, split_range(len(patches), _CHUNK_SIZE))
        return np.asarray(np.concatenate(chunks) + constants, np.float32)

    def _update_statistics(self, patches: Array, responsibilities: Array, step_size: float) -> None:
        for component, weights in enumerate(np.ascontiguousarray(responsibilities.T)):
            members = np.flatnonzero(weights > 1e-3)
            weighted = patches[members] * np.sqrt(weights[members, None], dtype=float)
            proportion = weights[members].sum() / len(patches)
            self._proportions[component] += step_size * (proportion - self._proportions[component])
            self._moments[component] += step_size * (weighted.T @ weighted / len(patches) - self._moments[component])

    def export_weights(self) -> Tensors:
        """Return the mixture's weights and covariances."""
        proportions = self._proportions + 1e-9
        covariances = self._moments / proportions[:, None, None]
        # The relative term exceeds the rounding error of float32.
        covariances += _COVARIANCE_FLOOR * (1 + 1e-6 * np.einsum("kpp->k", covariances))[:, None, None]
        weights = proportions / proportions.sum()
        return {"weights": weights.astype(np.float32), "covariances": covariances.astype(np.float32)}

    def get_state(self) -> Tensors:
        """Return the running statistics."""
        return {"shares": self._proportions, "moments": self._moments}

    def load_state(self, state: Tensors) -> None:
        """Restore the running statistics."""
        self._proportions = state["shares"].copy()
        self._moments = state["moments"].copy()


def _initialize_responsibilities(patches: Array, rng: np.random.Generator) -> Array:
    """Assign patches softly to random seed patches, by shape and contrast. High-contrast seeds are more probable."""
    norms = np.linalg.norm(patches, axis=1) + PATCH_SIZE
    seeds = rng.choice(len(patches), COMPONENT_COUNT, replace=False, p=np.sqrt(norms) / np.sqrt(norms).sum())
    directions = patches / norms[:, None]
    similarity = np.abs(directions @ directions[seeds].T) - 0.3 * np.abs(np.log(norms[:, None] / norms[seeds]))
    return np.asarray(scipy.special.softmax(12 * similarity, axis=1))
