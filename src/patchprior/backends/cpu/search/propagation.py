"""Refinement of approximate neighbors with the shifted matches of adjacent queries (Barnes et al. 2009)."""

import numpy as np

from patchprior._utils.typing import Array
from patchprior.backends.cpu.jit import inline, kernel
from patchprior.backends.cpu.search.atlas import PatchBuffer, compute_patch_distance, prefetch_patch
from patchprior.backends.cpu.search.heap import EMPTY_ENTRY, pack_entry, push_entry, replace_heap_top, unpack_index
from patchprior.backends.cpu.search.tree import SearchTree
from patchprior.backends.cpu.search.tree_search import count_queries_per_row, is_in_vicinity
from patchprior.backends.cpu.simd import LANES

_PREFETCH_DISTANCE = 4  # Queries.


def refine_neighbors(
    tree: SearchTree, source: PatchBuffer, queries: PatchBuffer, query_indices: Array, vicinity: int, heaps: Array
) -> None:
    """Recompute the distances in `heaps` from the pixels, then propagate the best matches forward and backward."""
    nearest_entries = np.full(len(heaps), EMPTY_ENTRY, np.int64)
    _recompute_distances(source, queries, query_indices, heaps, nearest_entries)
    row_length = count_queries_per_row(queries, query_indices)
    for step in (1, -1):
        _propagate_matches(tree, source, queries, query_indices, vicinity, row_length, step, heaps, nearest_entries)


@kernel
def _recompute_distances(
    source: PatchBuffer, queries: PatchBuffer, query_indices: Array, heaps: Array, nearest_entries: Array
) -> None:
    for index in range(len(heaps)):
        for rank in range(heaps.shape[1]):
            _prefetch_entry(source, heaps[min(index + _PREFETCH_DISTANCE, len(heaps) - 1), rank])
            entry = heaps[index, rank]
            if entry != EMPTY_ENTRY:
                candidate = unpack_index(entry)
                entry = pack_entry(compute_patch_distance(queries, query_indices[index], source, candidate), candidate)
            push_entry(heaps[index], rank, entry)
            nearest_entries[index] = min(nearest_entries[index], entry)


@kernel
def _propagate_matches(
    tree: SearchTree,
    source: PatchBuffer,
    queries: PatchBuffer,
    query_indices: Array,
    vicinity: int,
    row_length: int,
    step: int,
    heaps: Array,
    nearest_entries: Array,
) -> None:
    """Visit the queries in the direction `step`, and try the matches of the previous column and the previous row."""
    query_count = len(heaps)
    max_candidate = source.pixels.shape[1] - (source.patch_size - 1) * source.pitch - LANES
    for index in range(0 if step > 0 else query_count - 1, query_count if step > 0 else -1, step):
        heap = heaps[index]
        upcoming_index = index + step * (_PREFETCH_DISTANCE - row_length)
        if 0 <= upcoming_index < query_count:
            _prefetch_entry(source, nearest_entries[upcoming_index])
        for lag, shift in (step, step), (step * row_length, step * source.pitch):
            if not 0 <= index - lag < query_count or nearest_entries[index - lag] == EMPTY_ENTRY:
                continue
            candidate = unpack_index(nearest_entries[index - lag]) + shift
            if not 0 <= candidate <= max_candidate:
                continue
            entry = pack_entry(compute_patch_distance(queries, query_indices[index], source, candidate), candidate)
            if entry >= heap[0] or _contains_index(heap, candidate) or tree.leaf_indices[candidate] < 0:
                continue
            if not (vicinity and is_in_vicinity(source, candidate, queries, query_indices[index], vicinity)):
                replace_heap_top(heap, len(heap), entry)
                nearest_entries[index] = min(nearest_entries[index], entry)


@inline
def _contains_index(heap: Array, patch_index: int) -> bool:
    match_count = 0
    for rank in range(len(heap)):
        match_count += unpack_index(heap[rank]) == patch_index
    return match_count > 0


@inline
def _prefetch_entry(source: PatchBuffer, entry: int) -> None:
    if entry != EMPTY_ENTRY:
        prefetch_patch(source, unpack_index(entry))
