"""Histograms of patch distances, from which any kernel's sums follow without a second search."""

import math

import numpy as np
from numpy.typing import ArrayLike

from patchprior._utils.typing import Array
from patchprior.backends.cpu.search.atlas import PatchAtlas
from patchprior.backends.cpu.search.distance_histograms import accumulate_distance_histograms
from patchprior.patches.extraction import PatchCorners
from patchprior.recurrence.intensity import PATCH_SIZE

BIN_ERRORS = np.arange(8192.0)
"""The mean squared difference of each bin, in squared 8-bit intensity units. More distant candidates have weight 0."""
MAX_QUERIES_PER_BATCH = 128
"""Their histograms take 16 MiB."""
NLM_KERNELS = "noise floor subtracted", "plain Gaussian", "own weight 1"
"""`exp(-max(MSE - noise_floor, 0) / h^2)`, `exp(-MSE / h^2)`, and the first again.

In its own image a query has the weight of its nearest candidate, except with the last kernel.
"""
NLM_BANDWIDTHS = 0.28, 0.4, 0.55, 0.75, 1.0, 1.4
"""`h`, in sigmas. At `sqrt(2) / 5 = 0.28`, the plain Gaussian is the likelihood of a clean 5x5 patch."""


class DistanceHistograms:
    """The count and the sum of central pixels of each query's candidates, by mean squared difference.

    `queries` are the flat patches at `corners`, and are zero-mean if `remove_mean`.
    """

    def __init__(self, queries: Array, corners: PatchCorners, remove_mean: bool = False) -> None:
        self._queries = queries
        self._corners = corners
        self._remove_mean = remove_mean
        self._bins = np.zeros((len(queries), len(BIN_ERRORS), 2))
        self.candidate_counts = np.zeros(len(queries), np.int64)

    def add_candidates(
        self, image: Array, radius: ArrayLike = math.inf, is_disk: bool = False, vicinity: int = 0, row_stride: int = 1
    ) -> None:
        """Add the patches of `image` within `radius` of each corner, except at Chebyshev distances below `vicinity`."""
        self.candidate_counts += accumulate_distance_histograms(
            self._bins,
            PatchAtlas([image[None]], PATCH_SIZE, self._remove_mean),
            self._queries,
            self._corners,
            radii=np.broadcast_to(radius, len(self._queries)),
            is_disk=is_disk,
            vicinity=vicinity,
            row_stride=row_stride,
        )

    def get_nearest_weights(self, weights: Array) -> Array:
        """Return the weight of each query's nearest candidate, `(queries, ...)`, for `(..., bins)` `weights`."""
        return np.moveaxis(weights[..., (self._bins[..., 0] > 0).argmax(axis=1)], -1, 0)

    def sum_weights(self, weights: Array) -> Array:
        """Return each query's total weight, `(queries, ...)`, for `weights` of shape `(..., bins)`."""
        return np.tensordot(self._bins[..., 0], weights, (1, -1))

    def average_central_pixels(
        self, weights: Array, max_neighbors: int | None = None, query_weights: Array | None = None
    ) -> Array:
        """Return the weighted mean, `(queries, ...)`, over all candidates or the nearest `max_neighbors`.

        `weights` has the shape `(..., bins)`. `query_weights`, shaped as the result, adds each query's own pixel.
        A query with a total weight of 0 keeps that pixel.
        """
        bins = self._bins
        if max_neighbors is not None:
            counts = bins[..., 0]
            retained_counts = np.clip(max_neighbors - (counts.cumsum(axis=1) - counts), 0, counts)
            bins = bins * (retained_counts / np.maximum(counts, 1))[..., None]
        total_weights, pixel_sums = np.moveaxis(weights.reshape(-1, len(BIN_ERRORS)) @ bins, -1, 0)
        means = np.repeat(self._queries[:, PATCH_SIZE**2 // 2, None].astype(float), total_weights.shape[1], axis=1)
        if query_weights is not None:
            total_weights += query_weights.reshape(means.shape)
            pixel_sums += query_weights.reshape(means.shape) * means
        np.divide(pixel_sums, total_weights, out=means, where=total_weights > 0)
        return means.reshape(len(bins), *weights.shape[:-1])


def compute_nlm_weights(sigma: float, noise_floor: float) -> Array:
    """Return `(NLM_KERNELS, NLM_BANDWIDTHS, bins)` weights. `noise_floor` is the expected MSE of a perfect match."""
    errors = np.maximum(BIN_ERRORS - np.array([noise_floor, 0, noise_floor])[:, None], 0)
    return np.asarray(np.exp(-errors[:, None] / (sigma * np.array(NLM_BANDWIDTHS)[:, None]) ** 2))
