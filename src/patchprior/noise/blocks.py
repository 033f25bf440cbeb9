"""Evenly distributed blocks of a plane, and their DCT."""

import functools

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from patchprior._utils.dct import build_dct_matrix
from patchprior._utils.typing import Array

BLOCK_SIZE = 8
FLAT_BLOCK_THRESHOLD = 0.7
"""A block is flat if this fraction of its pixels equal their neighbor, as in padding and clipped highlights."""
_GOLDEN_RATIO_CONJUGATE = 0.6180339887


def sample_blocks(plane: Array, height: int, width: int, max_count: int) -> Array:
    """Return up to `max_count` flattened blocks of `plane`, without those that contain missing pixels."""
    windows = sliding_window_view(plane, (height, width))
    row_count, column_count = windows.shape[:2]
    indices = np.arange(min(row_count * column_count, max_count))
    tops, lefts = np.divmod(indices, column_count)
    if row_count * column_count > max_count:
        # Golden-ratio steps cover any width evenly, whereas a fixed stride may alias to a few columns.
        tops = indices * row_count // max_count
        lefts = (indices * _GOLDEN_RATIO_CONJUGATE % 1 * column_count).astype(int)
    blocks = windows[tops, lefts].reshape(len(indices), -1)
    return np.asarray(blocks[np.isfinite(blocks.sum(axis=-1))])


@functools.cache
def build_block_dct_matrix(height: int, width: int) -> Array:
    """Return the matrix that maps flattened blocks to their DCT coefficients."""
    return np.kron(build_dct_matrix(height), build_dct_matrix(width)).T.astype(np.float32)


def argsort_by_frequency(height: int, width: int) -> Array:
    """Return the indices of a block's DCT coefficients, from the lowest frequency to the highest."""
    return np.argsort(np.add.outer(np.arange(height) / height, np.arange(width) / width), None, stable=True)


def compute_repeated_fraction(blocks: Array) -> Array:
    """Return the fraction of each flattened block's pixels that equal the previous pixel."""
    return np.asarray(np.count_nonzero(blocks[..., 1:] == blocks[..., :-1], axis=-1) / max(blocks.shape[-1] - 1, 1))
