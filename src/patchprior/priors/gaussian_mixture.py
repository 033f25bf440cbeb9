"""Patch denoising under a Gaussian mixture: select the most probable component, and apply its Wiener filter.

Two approximations from Parameswaran et al. 2018 accelerate the selection. Similar components are clustered, and only
the most probable groups are searched. Trailing eigenvalues that are nearly equal once noise is added are averaged.
"""

from collections.abc import Callable

import numpy as np
import scipy

from patchprior._utils.typing import Array
from patchprior.backends.cpu.gaussian_mixture import (
    GaussianCosts,
    apply_wiener_filters,
    compute_component_costs,
    upload_matrices,
)

PATCH_SIZE = 8  # Pixels, as in Zoran and Weiss 2011.
GROUP_COUNT = 16  # About the square root of the component count, which minimizes the two-level search.
_TRUNCATED_RANK = 32  # Leading eigenvalues that are never averaged.
_MAX_FLAT_TAIL_RATIO = 1.5
"""The trailing variances, noise included, are averaged if their max/min ratio is below this."""
_CLUSTERING_NOISE_VARIANCE = 60.0  # In squared 8-bit intensity units. Regularizes the matrix logarithms.


class GaussianMixture:
    """A zero-mean mixture. Its arrays list the components, then one moment-matched Gaussian per group."""

    def __init__(self, weights: Array, covariances: Array) -> None:
        eigenvalues, eigenvectors = np.linalg.eigh(covariances.astype(float))
        log_covariances = eigenvectors * np.log(eigenvalues + _CLUSTERING_NOISE_VARIANCE)[:, None] @ eigenvectors.mT
        linkage = scipy.cluster.hierarchy.ward(log_covariances.reshape(len(weights), -1))
        self._group_labels = scipy.cluster.hierarchy.cut_tree(linkage, [GROUP_COUNT]).ravel()
        member_weights = (self._group_labels == np.arange(GROUP_COUNT)[:, None]) * weights.astype(float)
        group_weights = member_weights.sum(axis=1)
        group_eigenvalues, group_eigenvectors = np.linalg.eigh(
            np.tensordot(member_weights / group_weights[:, None], covariances, 1)
        )
        self._weights = np.concatenate([weights, group_weights])
        # In descending order. The last eigenvector is the constant patch, which is absent from zero-mean patches.
        self._eigenvalues = np.concatenate([eigenvalues, group_eigenvalues])[:, ::-1]
        self._eigenvectors = upload_matrices(np.concatenate([eigenvectors, group_eigenvectors])[..., ::-1])
        self._inverse_eigenvectors = upload_matrices(self._eigenvectors.mT)

    def create_denoiser(self, noise_variance: float, beta: float, beam: int) -> Callable[[Array], Array]:
        """Return a function that denoises zero-mean patches in place, searching the best `beam` groups.

        `noise_variance` is in squared 8-bit intensity units, and `1 / beta` is the same variance in the patches' units.
        """
        costs = self._build_costs(noise_variance, beta)
        wiener_gains = np.ascontiguousarray(self._eigenvalues / (self._eigenvalues + noise_variance), np.float32)
        component_count = len(self._group_labels)

        def denoise_patches(patches: Array) -> Array:
            energies = np.einsum("np,np->n", patches, patches)
            full_mask = np.ones((GROUP_COUNT, len(patches)), np.bool)
            group_costs = compute_component_costs(
                costs, component_count, np.arange(GROUP_COUNT), full_mask, patches, energies
            )
            search_mask = group_costs <= np.partition(group_costs, beam - 1, axis=0)[beam - 1]
            component_costs = compute_component_costs(costs, 0, self._group_labels, search_mask, patches, energies)
            apply_wiener_filters(
                self._eigenvectors, wiener_gains, self._inverse_eigenvectors, component_costs.argmin(axis=0), patches
            )
            return patches

        return denoise_patches

    def _build_costs(self, noise_variance: float, beta: float) -> GaussianCosts:
        variances = 1 + self._eigenvalues / noise_variance  # Of the noisy patches, relative to the noise.
        has_flat_tail = variances[:, _TRUNCATED_RANK] < _MAX_FLAT_TAIL_RATIO * variances[:, -2]
        tail_means = variances[has_flat_tail, _TRUNCATED_RANK:-1].mean(axis=1, keepdims=True)
        variances[has_flat_tail, _TRUNCATED_RANK:] = tail_means
        tail_precision = np.where(has_flat_tail, beta / variances[:, -1], 0)
        constant = np.log(variances[:, :-1]).sum(axis=1) - 2 * np.log(self._weights)
        return GaussianCosts(
            eigenvectors=self._eigenvectors,
            gains=np.ascontiguousarray(beta / variances - tail_precision[:, None], np.float32),
            tail_precision=tail_precision.astype(np.float32),
            constant=constant.astype(np.float32),
            rank=np.where(has_flat_tail, _TRUNCATED_RANK, PATCH_SIZE**2),
        )
