"""Cache-line-aligned arrays, allocated from the buffer pool."""

import numpy as np
from numpy.typing import DTypeLike

from patchprior._utils.buffer_pool import allocate_array
from patchprior._utils.typing import Array


def aligned_empty(*shape: int, dtype: DTypeLike = np.float32) -> Array:
    """Return an uninitialized array that starts on a cache line."""
    return allocate_array(shape, dtype)


def aligned_zeros(*shape: int, dtype: DTypeLike = np.float32) -> Array:
    """Return a zero-filled array that starts on a cache line."""
    array = aligned_empty(*shape, dtype=dtype)
    array.fill(0)
    return array
