"""The gradient content of a patch: its mean gradient magnitude, by central differences."""

import math

import numpy as np

from patchprior._utils.typing import Array

NOISE_GRADIENT_FACTOR = math.pi / 4
"""The squared gradient content of white Gaussian noise, in units of `sigma ** 2`.

A central difference has variance `sigma ** 2 / 2`, so the magnitude is Rayleigh with mean `sigma * sqrt(pi) / 2`.
"""


def compute_patch_gradients(plane: Array, patch_size: int) -> Array:
    """Return the gradient content of every patch that lies inside `plane`."""
    dy, dx = (np.gradient(plane, axis=axis) if plane.shape[axis] > 1 else 0 * plane for axis in (0, 1))
    return compute_patch_means(np.sqrt(dy * dy + dx * dx), patch_size)


def compute_patch_means(plane: Array, patch_size: int) -> Array:
    """Return the mean of every patch that lies inside `plane`."""
    row_count, column_count = (length - patch_size + 1 for length in plane.shape)
    column_sums = np.asarray(sum(plane[top : top + row_count] for top in range(patch_size)))
    return np.asarray(sum(column_sums[:, left : left + column_count] for left in range(patch_size)) / patch_size**2)


def estimate_clean_gradients(noisy: Array, patch_size: int, sigma: float) -> Array:
    """Estimate the gradient content of each patch without its white noise of standard deviation `sigma`."""
    squared_gradients = compute_patch_gradients(noisy, patch_size) ** 2
    return np.asarray(np.sqrt(np.maximum(squared_gradients - NOISE_GRADIENT_FACTOR * sigma**2, 0)))
