"""A max-heap of int64 entries, each with a float32 distance in its high half and an index in its low half."""

import numpy as np

from patchprior._utils.typing import Array
from patchprior.backends.cpu.jit import inline

EMPTY_ENTRY = 0x7F800000_7FFFFFFF
"""An entry at infinite distance."""


def unpack_entries(entries: Array) -> tuple[Array, Array]:
    """Return the distances and the indices in an array of entries."""
    return (entries >> 32).astype(np.int32).view(np.float32), entries.astype(np.int32)


@inline
def pack_entry(distance: float, index: int) -> int:
    """Return an entry that sorts by `distance`: non-negative floats have the same order as their bit patterns."""
    return int(np.int64(np.float32(distance).view(np.int32)) << 32 | index)


@inline
def unpack_distance(entry: int) -> np.float32:
    """Return the distance of `entry`."""
    return np.int32(entry >> 32).view(np.float32)


@inline
def unpack_index(entry: int) -> int:
    """Return the index of `entry`."""
    return entry & 0x7FFFFFFF


@inline
def replace_heap_top(heap: Array, length: int, entry: int) -> None:
    """Replace the largest of the first `length` entries with `entry`, and sift it down."""
    parent = 0
    child = 1
    while child < length:
        child += child + 1 < length and heap[np.uint64(child + 1)] > heap[np.uint64(child)]
        if heap[np.uint64(child)] <= entry:
            break
        heap[np.uint64(parent)] = heap[np.uint64(child)]
        parent = child
        child = 2 * child + 1
    heap[np.uint64(parent)] = entry


@inline
def push_entry(heap: Array, length: int, entry: int) -> None:
    """Insert `entry` into a heap of `length` entries."""
    child = length
    while child > 0 and heap[np.uint64((child - 1) >> 1)] < entry:
        heap[np.uint64(child)] = heap[np.uint64((child - 1) >> 1)]
        child = (child - 1) >> 1
    heap[np.uint64(child)] = entry
