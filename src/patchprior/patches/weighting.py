"""Weights of neighboring patches."""

import numpy as np

from patchprior._utils.typing import Array

MIN_LOG_WEIGHT = -40
"""Relative to the nearest neighbor. It prevents slow subnormal float32 weights."""


def compute_gaussian_weights(distances: Array, bandwidth: float | Array) -> Array:
    """Return `exp(-distance / (2 bandwidth^2))` for each row of squared distances, scaled to sum to 1."""
    weights = np.exp(
        np.maximum((distances.min(axis=-1, keepdims=True) - distances) / (2 * bandwidth**2), MIN_LOG_WEIGHT)
    )
    return np.asarray(weights / weights.sum(axis=-1, keepdims=True))
