"""The example-based predictor (Zontak and Irani 2011), and the internal examples of an image."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import scipy

from patchprior._utils.typing import Array
from patchprior.image.resampling import rescale_planes
from patchprior.patches.weighting import compute_gaussian_weights

MIN_BANDWIDTH = 3.0
"""Lower bound of the Gaussian weights' bandwidth, in 8-bit intensity units. Empirical."""
# The remaining values are those of Zontak and Irani 2011.
NEIGHBOR_COUNT = 9
ROTATION_DEGREES = (45, -45)
PYRAMID_RATIO = 0.8
PYRAMID_LEVEL_COUNT = 7


class Prediction(NamedTuple):
    """The weighted mean of each query's high-resolution candidates, and their dispersion."""

    patches: Array
    uncertainty: Array
    """The trace of the weighted covariance of each query's candidates."""

    def compute_squared_error(self, ground_truth: Array) -> Array:
        """Return each patch's sum of squared differences from `ground_truth`."""
        return np.asarray(np.square(ground_truth - self.patches).sum(axis=1))


def compute_candidate_weights(distances: Array, min_bandwidth: float) -> Array:
    """Return the normalized weights of candidates at the `(n, k)` low-resolution `distances`.

    The weights are `exp(-distance / (2 s^2))`, with `s^2 = min_bandwidth^2 + min(distances) / 4`. The paper does not
    specify `s`. With a constant `s`, a high-contrast patch would weight only its nearest neighbor, and its
    uncertainty would be underestimated.
    """
    bandwidths = np.sqrt(min_bandwidth**2 + distances.min(axis=1, keepdims=True) / 4)
    return compute_gaussian_weights(distances, bandwidths)


def predict_patches(distances: Array, candidates: Array, min_bandwidth: float) -> Prediction:
    """Average `(n, k, pixels)` high-resolution `candidates`, weighted by the `(n, k)` low-resolution `distances`."""
    weights = compute_candidate_weights(distances, min_bandwidth)
    mean = np.einsum("nk,nkp->np", weights, candidates)
    second_moment = np.einsum("nk,nk->n", weights, np.einsum("nkp,nkp->nk", candidates, candidates))
    return Prediction(mean, np.maximum(second_moment - np.einsum("np,np->n", mean, mean), 0))


def generate_internal_examples(plane: Array, level_count: int = PYRAMID_LEVEL_COUNT) -> Iterator[Array]:
    """Yield the pyramid levels of `plane` and of its rotations by `ROTATION_DEGREES`."""
    rotations = [scipy.ndimage.rotate(plane, angle, reshape=False, mode="reflect") for angle in ROTATION_DEGREES]
    for base_level in (plane, *rotations):
        yield base_level
        for level in range(1, level_count):
            yield rescale_planes(base_level[None], PYRAMID_RATIO**level)[0]
