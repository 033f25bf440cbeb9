"""Transforms of small blocks, as matrices whose rows are the basis functions."""

import numpy as np

from patchprior._utils.typing import Array


def build_dct_matrix(size: int) -> Array:
    """Return the orthonormal DCT-II matrix of shape `(size, size)`."""
    basis = np.cos(np.pi / size * np.outer(np.arange(size), np.arange(size) + 0.5))
    return np.asarray(basis / np.linalg.norm(basis, axis=1, keepdims=True))
