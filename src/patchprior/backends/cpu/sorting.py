"""Branchless sorting of 16 sequences in parallel, one per lane."""

import functools

import numpy as np

from patchprior._utils.typing import Array
from patchprior.backends.cpu.jit import inline
from patchprior.backends.cpu.simd import load, maximum, minimum, store


@functools.cache
def build_sorting_network(length: int, output_count: int) -> Array:
    """Return the comparators that move the `output_count` smallest of `length` items to the front, in order.

    This is Batcher's merge exchange (Knuth, Algorithm 5.2.2M), without the comparators that cannot affect them.
    """
    comparators = []
    powers = [1 << bit for bit in reversed(range((length - 1).bit_length()))]
    for p in powers:
        for stride, residue in [(p, 0), *((q - p, p) for q in powers if q > p)]:
            comparators += [(index, index + stride) for index in range(length - stride) if index & p == residue]
    live_indices = set(range(output_count))
    live_comparators = []
    for comparator in reversed(comparators):
        if not live_indices.isdisjoint(comparator):
            live_indices.update(comparator)
            live_comparators.append(comparator)
    return np.array(live_comparators[::-1], np.int64).reshape(-1, 2)


@inline
def sort_lanes(items: Array, network: Array) -> None:
    """Apply a sorting network in place to `items`, which is `(length, LANES)`."""
    for comparator_index in range(len(network)):
        low_index = network[comparator_index, 0]
        high_index = network[comparator_index, 1]
        a = load(items, low_index, 0)
        b = load(items, high_index, 0)
        store(items, low_index, 0, minimum(a, b))
        store(items, high_index, 0, maximum(a, b))
