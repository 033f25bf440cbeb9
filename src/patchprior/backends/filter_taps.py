"""The taps of the linear filters that all backends apply."""

import math

import numpy as np

from patchprior._utils.typing import Array


def compute_gaussian_taps(sigma: float) -> Array:
    """Return the center and one side of a normalized Gaussian that is truncated at `3 * sigma`."""
    taps = np.exp(-0.5 * (np.arange(math.ceil(3 * sigma) + 1) / sigma) ** 2)
    return np.asarray(taps / (2 * taps.sum() - 1), np.float32)
