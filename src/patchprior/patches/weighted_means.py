"""Gaussian-weighted means over all the patches of a large collection, estimated by adaptive stratified sampling.

A smooth patch has millions of matches, whose mean a few thousand random samples estimate. A rare patch needs every
candidate, but only those of similar contrast. The collection is therefore divided into shuffled contrast strata, and
each query samples a stratum until that stratum's standard error is within the tolerance. No weight is truncated.
"""

import itertools
from typing import NamedTuple

import numpy as np

from patchprior._utils.arithmetic import LOG2_E
from patchprior._utils.blas import limit_blas_threads
from patchprior._utils.parallelism import map_parallel, split_range
from patchprior._utils.typing import Array
from patchprior.backends.cpu.search.atlas import PatchAtlas
from patchprior.backends.cpu.search.weighted_sums import ZERO_WEIGHT_LOGIT, accumulate_weighted_sums
from patchprior.patches.gradient import compute_patch_means

STRATUM_COUNT = 12
STRATA_PER_VARIANCE_OCTAVE = 1.5
UNIT_VARIANCE_STRATUM = 7
"""The stratum of patches whose variance is the squared bandwidth."""
MIN_VARIANCE = 1e-6
"""In squared bandwidths. It keeps the logarithm finite."""
INITIAL_SAMPLE_COUNT = 512
"""Patches from each stratum in the first iteration. Each further iteration doubles the total."""
_CANDIDATE_BLOCK_SIZE = 1024
_QUERY_BATCH_SIZE = 8192


class WeightedMeans(NamedTuple):
    """Each query's weighted mean patch, and the natural logarithm of its total weight."""

    patches: Array
    log_total_weight: Array


class PatchMeanEstimator:
    """Averages the patches of `atlas`, without mean removal, with the weights `exp(-SSD / (2 bandwidth^2))`."""

    def __init__(self, atlas: PatchAtlas, bandwidth: float) -> None:
        self._atlas = atlas
        self._bandwidth = np.float32(bandwidth)
        self._mean_intensity = atlas.compute_mean_intensity()
        labels = np.concatenate(
            [self._assign_strata(planes) for planes in atlas.list_images() if min(planes.shape[1:]) >= atlas.patch_size]
        )
        patch_indices = atlas.list_patch_indices()
        rng = np.random.default_rng(0)
        strata = (patch_indices[labels == label] for label in range(STRATUM_COUNT))
        self._strata = [rng.permutation(stratum) for stratum in strata if len(stratum)]
        self.patch_count = len(patch_indices)

    def estimate_means(self, queries: Array, tolerance: float, max_samples: int | None = None) -> WeightedMeans:
        """Return the means for `(n, C * size * size)` `queries`.

        Each stratum may add `tolerance` to the relative error of the total weight. A `tolerance` of 0 reads every
        patch, or up to `max_samples` from each stratum.
        """
        standardized = self._standardize(queries)
        # Interleaved batches distribute the expensive queries evenly over the threads.
        batch_count = len(split_range(len(queries), _QUERY_BATCH_SIZE))
        batches = [slice(start, None, batch_count) for start in range(batch_count)]
        sample_limit = max_samples or self.patch_count
        with limit_blas_threads():
            results = map_parallel(
                lambda batch: self._estimate_batch(standardized[batch], tolerance, sample_limit), batches
            )
        means = np.empty_like(standardized)
        log_total_weight = np.empty(len(standardized))
        for batch, result in zip(batches, results, strict=True):
            means[batch], log_total_weight[batch] = result
        log_total_weight -= 0.5 * np.square(standardized, dtype=float).sum(1)
        return WeightedMeans(means * self._bandwidth + self._mean_intensity, log_total_weight)

    def _standardize(self, values: Array) -> Array:
        """Center `values` and divide them by the bandwidth."""
        return (values - self._mean_intensity) / self._bandwidth

    def _assign_strata(self, planes: Array) -> Array:
        """Return the contrast stratum of each patch of one image."""
        gray = self._standardize(planes.mean(axis=0))
        patch_size = self._atlas.patch_size
        variance = compute_patch_means(gray * gray, patch_size) - compute_patch_means(gray, patch_size) ** 2
        labels = np.log2(np.maximum(variance, MIN_VARIANCE)) * STRATA_PER_VARIANCE_OCTAVE + UNIT_VARIANCE_STRATUM
        return np.asarray(np.clip(labels, 0, STRATUM_COUNT - 1), np.uint8).ravel()

    def _estimate_batch(self, queries: Array, tolerance: float, max_samples: int) -> WeightedMeans:
        """Sample until convergence. The result is standardized, and omits each query's own norm from its weight."""
        augmented_queries = np.asarray(LOG2_E * np.column_stack([queries, np.ones(len(queries))]), np.float32)
        stratum_sizes = np.array([len(stratum) for stratum in self._strata])[:, None]
        max_logits = np.full((len(stratum_sizes), len(queries)), ZERO_WEIGHT_LOGIT, np.float32)
        # The last axis holds the weighted pixels, the weights and the squared weights.
        sums = np.zeros((*max_logits.shape, queries.shape[1] + 2))
        sample_counts = np.zeros(max_logits.shape)
        is_active = np.ones(max_logits.shape, np.bool)
        stops = [min(INITIAL_SAMPLE_COUNT << iteration, max_samples) for iteration in range(32)]
        for start, stop in itertools.pairwise([0, *stops]):
            for stratum_index, stratum in enumerate(self._strata):
                if len(query_indices := np.flatnonzero(is_active[stratum_index])):
                    selection = stratum_index, query_indices
                    state = max_logits[selection], sums[selection]
                    self._accumulate_samples(stratum[start:stop], augmented_queries[query_indices], *state)
                    max_logits[selection], sums[selection] = state
                    sample_counts[selection] = min(stop, len(stratum))
            scale_factors = np.exp2(max_logits - max_logits.max(axis=0), dtype=float) * stratum_sizes / sample_counts
            weights = scale_factors * sums[..., -2]
            standard_errors = scale_factors * np.sqrt(sums[..., -1] * (1 - sample_counts / stratum_sizes))
            lower_bound = np.maximum(weights - 2 * standard_errors, weights * sample_counts / stratum_sizes).sum(axis=0)
            is_active &= standard_errors >= tolerance * lower_bound
            is_active &= sample_counts < np.minimum(stratum_sizes, max_samples)
            if not is_active.any():
                break
        totals = np.einsum("cn,cnp->np", scale_factors, sums)
        return WeightedMeans(totals[:, :-2] / totals[:, -2:-1], np.log(totals[:, -2]) + max_logits.max(axis=0) / LOG2_E)

    def _accumulate_samples(self, patch_indices: Array, queries: Array, max_logits: Array, sums: Array) -> None:
        """Add the patches at `patch_indices` to `max_logits` and `sums`, in place."""
        for start in range(0, len(patch_indices), _CANDIDATE_BLOCK_SIZE):
            patches = self._atlas.gather_patches(patch_indices[start : start + _CANDIDATE_BLOCK_SIZE])
            accumulate_weighted_sums(self._standardize(patches.reshape(len(patches), -1)), queries, max_logits, sums)
