"""Best-first search of the tree, which ends when no unvisited box can contain a nearer patch."""

from typing import NamedTuple

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from patchprior._utils.typing import Array
from patchprior.backends.cpu.jit import inline, kernel
from patchprior.backends.cpu.memory import aligned_empty
from patchprior.backends.cpu.search.atlas import PatchBuffer, compute_patch_distance
from patchprior.backends.cpu.search.heap import (
    EMPTY_ENTRY,
    pack_entry,
    push_entry,
    replace_heap_top,
    unpack_distance,
    unpack_index,
)
from patchprior.backends.cpu.search.projection import project_patch
from patchprior.backends.cpu.search.tree import DIMENSION_BLOCK, LEAF_SIZE, LOWER_BOUND, UPPER_BOUND, SearchTree
from patchprior.backends.cpu.simd import (
    LANES,
    Vector,
    iota,
    load,
    maximum,
    minimum,
    pack_mask_bits,
    prefetch,
    reduce_any,
    reduce_min,
    splat,
    store,
    to_bits,
    to_int,
    where,
)

_VISITED = 0x7FFFFFFF


class SearchBudget(NamedTuple):
    """The limits that trade accuracy for speed."""

    pruning_ratio: float
    """A box is visited only if its distance is below this fraction of the k-th best distance. 1 is exact."""
    max_leaves: int
    """A search that has `k` candidates stops after this many leaves."""


EXACT_BUDGET = SearchBudget(1.0, 2**62)


def search_tree(
    tree: SearchTree,
    source: PatchBuffer,
    queries: PatchBuffer,
    query_indices: Array,
    k: int,
    budget: SearchBudget,
    vicinity: int,
) -> Array:
    """Return `(queries, k)` unsorted heap entries, with distances computed from the pixels.

    The search is fastest if `query_indices` are complete rows of a grid. A positive `vicinity` means that the first
    source is the query image, and excludes the candidates at a Chebyshev distance below `vicinity` pixels.
    """
    queries_per_row = count_queries_per_row(queries, query_indices)
    neighbor_heaps = np.full((len(query_indices), k), EMPTY_ENTRY, np.int64)
    scratch = aligned_empty(tree.axes.shape[1]), aligned_empty(LEAF_SIZE), np.empty(len(tree.boxes), np.int64)
    _search_best_first(tree, source, queries, query_indices, queries_per_row, budget, vicinity, scratch, neighbor_heaps)
    return neighbor_heaps


def count_queries_per_row(queries: PatchBuffer, query_indices: Array) -> int:
    """Return the number of `query_indices` in the row of the first one."""
    return int(np.count_nonzero(query_indices // queries.pitch == query_indices[0] // queries.pitch))


@kernel
def _search_best_first(
    tree: SearchTree,
    source: PatchBuffer,
    queries: PatchBuffer,
    query_indices: Array,
    queries_per_row: int,
    budget: SearchBudget,
    vicinity: int,
    scratch: tuple[Array, Array, Array],
    neighbor_heaps: Array,
) -> None:
    """Fill each query's row of `neighbor_heaps`."""
    query, distances, frontier = scratch
    pruning_ratio = np.float32(budget.pruning_ratio)
    for index in range(len(query_indices)):
        query_index = query_indices[index]
        heap = neighbor_heaps[index]
        project_patch(queries, query_index, tree.axes, query)
        # Adjacent queries have adjacent matches, whose leaves give a tight initial bound (He and Sun 2012).
        seed_leaves = (
            _predict_leaf(tree, source, queries, query_indices, neighbor_heaps, index, 1),
            _predict_leaf(tree, source, queries, query_indices, neighbor_heaps, index, queries_per_row),
        )
        for seed_index in range(2):
            if seed_leaves[seed_index] >= 0 and (seed_index == 0 or seed_leaves[1] != seed_leaves[0]):
                _visit_leaf(
                    tree, seed_leaves[seed_index], query, distances, heap, source, queries, query_index, vicinity
                )
        # The frontier's entries are negated, so that the nearest node is on top.
        frontier[0] = -pack_entry(0.0, len(tree.boxes) - 1)
        frontier_size = 1
        remaining_leaves = budget.max_leaves
        while (
            frontier_size
            and unpack_distance(-frontier[0]) < pruning_ratio * unpack_distance(heap[0])
            and (remaining_leaves > 0 or heap[0] == EMPTY_ENTRY)
        ):
            node = unpack_index(-frontier[0])
            frontier_size -= 1
            replace_heap_top(frontier, frontier_size, frontier[frontier_size])
            box_distances = compute_box_distances(tree.boxes, node, query)
            if tree.first_child[node] >= 0:
                store(distances, 0, box_distances)
                lane_mask = pack_mask_bits(box_distances < pruning_ratio * unpack_distance(heap[0]))
                while lane_mask:
                    lane = trailing_zeros(lane_mask)
                    lane_mask &= lane_mask - 1
                    push_entry(frontier, frontier_size, -pack_entry(distances[lane], tree.first_child[node] + lane))
                    frontier_size += 1
                continue
            keys = to_bits(box_distances) & -LANES | to_int(iota(0))
            key = reduce_min(keys)
            while key & -LANES < np.float32(pruning_ratio * unpack_distance(heap[0])).view(np.int32):
                leaf = node * LANES + (key & (LANES - 1))
                remaining_leaves -= 1
                keys = where(keys == key, _VISITED, keys)
                key = reduce_min(keys)
                for offset in range(0, DIMENSION_BLOCK * LEAF_SIZE, LANES):
                    prefetch(tree.leaves, min(node * LANES + (key & (LANES - 1)), len(tree.leaves) - 1), offset)
                if leaf != seed_leaves[0] and leaf != seed_leaves[1]:
                    _visit_leaf(tree, leaf, query, distances, heap, source, queries, query_index, vicinity)
        for rank in range(len(heap)):
            if heap[rank] != EMPTY_ENTRY:
                candidate_index = unpack_index(heap[rank])
                heap[rank] = pack_entry(
                    compute_patch_distance(queries, query_index, source, candidate_index), candidate_index
                )


@inline
def _predict_leaf(
    tree: SearchTree,
    source: PatchBuffer,
    queries: PatchBuffer,
    query_indices: Array,
    neighbor_heaps: Array,
    index: int,
    lag: int,
) -> int:
    """Return the leaf of the best match of the query `index - lag`, shifted by the queries' displacement, or -1."""
    if index < lag:
        return -1
    nearest_entry = EMPTY_ENTRY
    for rank in range(neighbor_heaps.shape[1]):
        nearest_entry = min(nearest_entry, neighbor_heaps[index - lag, rank])
    displacement = query_indices[index] - query_indices[index - lag]
    predicted_index = unpack_index(nearest_entry) + (
        displacement if lag == 1 else displacement // queries.pitch * source.pitch
    )
    return int(tree.leaf_indices[predicted_index]) if predicted_index < len(tree.leaf_indices) else -1


@inline
def _visit_leaf(
    tree: SearchTree,
    leaf: int,
    query: Array,
    distances: Array,
    heap: Array,
    source: PatchBuffer,
    queries: PatchBuffer,
    query_index: int,
    vicinity: int,
) -> None:
    """Insert into `heap` the patches of `leaf` that are nearer than its top and outside the `vicinity`."""
    lane_mask = scan_leaf(tree.leaves, leaf, query, unpack_distance(heap[0]), distances)
    while lane_mask:
        lane = trailing_zeros(lane_mask)
        lane_mask &= lane_mask - 1
        if distances[lane] < unpack_distance(heap[0]):
            candidate_index = tree.patch_indices[leaf * LEAF_SIZE + lane]
            if not (vicinity and is_in_vicinity(source, candidate_index, queries, query_index, vicinity)):
                replace_heap_top(heap, len(heap), pack_entry(distances[lane], candidate_index))


@inline
def is_in_vicinity(
    source: PatchBuffer, candidate_index: int, queries: PatchBuffer, query_index: int, vicinity: int
) -> bool:
    """Return whether the candidate is in the query image, at a Chebyshev distance below `vicinity`."""
    row, column = divmod(candidate_index, source.pitch)
    query_row, query_column = divmod(query_index, queries.pitch)
    is_in_query_image = row * queries.pitch < queries.pixels.shape[1]
    return is_in_query_image and abs(row - query_row) < vicinity and abs(column - query_column) < vicinity


@inline
def compute_box_distances(boxes: Array, node: int, query: Array) -> Vector:
    """Return the squared distance from `query` to each bounding box of `node`."""
    total = splat(0.0)
    for block_start in range(0, boxes.shape[1], DIMENSION_BLOCK):
        block_sum = splat(0.0)
        for block_offset in range(DIMENSION_BLOCK):
            value = splat(query[np.uint64(block_start + block_offset)])
            lower_bounds = load(boxes, node, block_start + block_offset, LOWER_BOUND, 0)
            upper_bounds = load(boxes, node, block_start + block_offset, UPPER_BOUND, 0)
            difference = maximum(minimum(value, upper_bounds), lower_bounds) - value
            block_sum += difference * difference
        total += block_sum
    return total


@inline
def scan_leaf(leaves: Array, leaf: int, query: Array, max_distance: np.float32, distances: Array) -> int:
    """Store the distances to a leaf's patches, and return a bit mask of those below `max_distance`."""
    low_distances = splat(0.0)
    high_distances = splat(0.0)
    for block_start in range(0, leaves.shape[1] // LEAF_SIZE, DIMENSION_BLOCK):
        for block_offset in range(DIMENSION_BLOCK):
            value = query[np.uint64(block_start + block_offset)]
            offset = (block_start + block_offset) * LEAF_SIZE
            low_difference = load(leaves, leaf, offset) - value
            high_difference = load(leaves, leaf, offset + LANES) - value
            low_distances += low_difference * low_difference
            high_distances += high_difference * high_difference
        if not reduce_any(minimum(low_distances, high_distances) < max_distance):
            return 0
    store(distances, 0, low_distances)
    store(distances, LANES, high_distances)
    return pack_mask_bits(low_distances < max_distance) | pack_mask_bits(high_distances < max_distance) << LANES
