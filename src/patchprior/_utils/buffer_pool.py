"""Allocation of temporary arrays from a pool of reusable buffers.

`malloc` returns blocks of these sizes to the operating system, and the page faults of a new block cost as much as a
kernel that fills it.
"""

import math
import weakref
from collections import deque

import numpy as np
from numpy.typing import DTypeLike

from patchprior._utils.typing import Array

BUFFER_ALIGNMENT_BYTES = 64
"""A cache line on x86-64."""
MAX_POOLED_BYTES_PER_SIZE = 1 << 24
POOLED_BUFFER_SIZES = [1 << exponent for exponent in range(16, 24)]
"""In bytes: 64 KiB to 8 MiB. `malloc` itself reuses smaller blocks, and NumPy requests huge pages for larger ones."""

_free_buffers = {size: deque[memoryview](maxlen=MAX_POOLED_BYTES_PER_SIZE // size) for size in POOLED_BUFFER_SIZES}


def allocate_array(shape: tuple[int, ...], dtype: DTypeLike = np.float32) -> Array:
    """Return an uninitialized array, whose buffer returns to the pool when its last view is released."""
    element_count = int(math.prod(shape))
    byte_count = element_count * np.dtype(dtype).itemsize
    buffer_size = 1 << (byte_count - 1).bit_length()
    free_buffers = _free_buffers.get(buffer_size)
    if free_buffers is None:
        return np.frombuffer(_allocate_buffer(byte_count), dtype, element_count).reshape(shape)
    try:
        buffer = free_buffers.pop()
    except IndexError:
        buffer = _allocate_buffer(buffer_size)
    base_array = np.frombuffer(buffer, dtype, element_count)
    weakref.finalize(base_array, free_buffers.append, buffer)  # Every view holds a reference to `base_array`.
    return base_array.reshape(shape)


def _allocate_buffer(byte_count: int) -> memoryview:
    storage = np.empty(byte_count + BUFFER_ALIGNMENT_BYTES, np.uint8)
    return storage[-storage.__array_interface__["data"][0] % BUFFER_ALIGNMENT_BYTES :].data
