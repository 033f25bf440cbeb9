"""Approximate search that compares each query with all the patches of its nearest cells.

A best-first search reads every leaf from main memory once per query. This one groups the queries of a batch by cell,
as an inverted file does, so that a cell is read once per batch and its distances are a matrix product.
"""

from typing import NamedTuple

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from patchprior._utils.typing import Array
from patchprior.backends.cpu.jit import inline, kernel
from patchprior.backends.cpu.memory import aligned_empty, aligned_zeros
from patchprior.backends.cpu.search.atlas import PatchBuffer
from patchprior.backends.cpu.search.cell_selection import count_cells, select_cells
from patchprior.backends.cpu.search.heap import EMPTY_ENTRY, pack_entry, replace_heap_top, unpack_distance, unpack_index
from patchprior.backends.cpu.search.tree import DIMENSION_BLOCK, LEAF_SIZE, SearchTree
from patchprior.backends.cpu.search.tree_search import is_in_vicinity
from patchprior.backends.cpu.simd import (
    LANES,
    Vector,
    load,
    maximum,
    minimum,
    pack_mask_bits,
    prefetch,
    reduce_any,
    reduce_min,
    reduce_sum,
    splat,
    store,
    to_bits,
    where,
)

_CELL_SIZE = LANES * LEAF_SIZE
_GROUP_SIZE = 4
"""Queries per pass over a cell. Their accumulators fill half of the AVX2 registers."""
_QUERIES_PER_CELL = 32
_MIN_BATCH_SIZE = 1 << 12
_MAX_BATCH_SIZE = 1 << 17
_MAX_BATCH_NEIGHBORS = 1 << 20


class CellBudget(NamedTuple):
    """The limits that trade accuracy for speed."""

    pruning_ratio: float
    """A cell is scanned only if its distance is below this fraction of the k-th best distance in the nearest cell."""
    max_cells: int


class _Workspace(NamedTuple):
    """One cell and one group of queries, relative to a patch of the cell, which limits the cancellation error."""

    origin: Array
    candidates: Array
    """`(vectors, dimensions * LANES)`."""
    candidate_norms: Array
    group: Array
    """`(_GROUP_SIZE, dimensions)`, multiplied by -2."""
    group_norms: Array
    distances: Array
    """`(_GROUP_SIZE, _CELL_SIZE)`. Unused lanes of the last leaf are infinite or NaN."""
    lane_minima: Array
    heap_words: Array
    """A padded float32 view of the heaps, for `prefetch`."""


def choose_batch_size(tree: SearchTree, k: int) -> int:
    """Return a query count for `search_cells` that amortizes reading the cells, within a bound on the memory."""
    return min(max(_QUERIES_PER_CELL * count_cells(tree), _MIN_BATCH_SIZE), _MAX_BATCH_SIZE, _MAX_BATCH_NEIGHBORS // k)


def search_cells(
    tree: SearchTree,
    source: PatchBuffer,
    queries: PatchBuffer,
    query_indices: Array,
    k: int,
    budget: CellBudget,
    vicinity: int,
) -> Array:
    """Return `(queries, k)` heap entries, with distances in the tree's coordinates. `vicinity` is as for `search_tree`.

    A heap has `EMPTY_ENTRY` on top if the scanned cells have fewer than `k` candidates.
    """
    coordinates, probes = select_cells(tree, queries, query_indices, budget.max_cells)
    heap_storage = np.full(len(query_indices) * k + LANES, EMPTY_ENTRY, np.int64)
    heaps = heap_storage[:-LANES].reshape(-1, k)
    workspace = _Workspace(
        aligned_zeros(coordinates.shape[1]),
        aligned_empty(_CELL_SIZE // LANES, tree.leaves.shape[1] // LEAF_SIZE * LANES),
        aligned_empty(_CELL_SIZE),
        aligned_empty(_GROUP_SIZE, coordinates.shape[1]),
        aligned_empty(_GROUP_SIZE),
        aligned_empty(_GROUP_SIZE, _CELL_SIZE),
        aligned_empty(LANES),
        heap_storage.view(np.float32),
    )
    members = np.empty(probes.size, np.int32)
    for ranks in (0, 1), (1, probes.shape[1]):
        offsets = np.zeros(count_cells(tree) + 2, np.int64)
        _group_by_cell(probes, ranks, heaps, np.float32(budget.pruning_ratio), offsets, members)
        _scan_cells(tree, source, queries, query_indices, vicinity, coordinates, offsets, members, workspace, heaps)
    return heaps


@kernel
def _group_by_cell(
    probes: Array, ranks: tuple[int, int], heaps: Array, pruning_ratio: np.float32, offsets: Array, members: Array
) -> None:
    """Counting-sort the unpruned probes: the queries of a cell are `members[offsets[cell] : offsets[cell + 1]]`."""
    for is_counting in (True, False):
        for index in range(len(probes)):
            max_distance = pruning_ratio * unpack_distance(heaps[index, 0])
            for rank in range(ranks[0], ranks[1]):
                if not unpack_distance(probes[index, rank]) < max_distance:
                    break
                cell = unpack_index(probes[index, rank])
                if is_counting:
                    offsets[cell + 2] += 1
                else:
                    members[offsets[cell + 1]] = index
                    offsets[cell + 1] += 1
        for cell in range(1, len(offsets) if is_counting else 0):
            offsets[cell] += offsets[cell - 1]


@kernel
def _scan_cells(
    tree: SearchTree,
    source: PatchBuffer,
    queries: PatchBuffer,
    query_indices: Array,
    vicinity: int,
    coordinates: Array,
    offsets: Array,
    members: Array,
    workspace: _Workspace,
    heaps: Array,
) -> None:
    """Insert into the heap of each member of a cell the patches of that cell that are nearer than its top."""
    for cell in range(len(offsets) - 2):
        stop = offsets[cell + 1]
        if offsets[cell] == stop:
            continue
        vector_count = _load_cell(tree.leaves, cell, workspace)
        for start in range(offsets[cell], stop, _GROUP_SIZE):
            for slot in range(_GROUP_SIZE):
                _load_query(coordinates[members[min(start + slot, stop - 1)]], slot, workspace)
                next_index = members[min(start + _GROUP_SIZE + slot, offsets[-1] - 1)]
                prefetch(workspace.heap_words, 2 * next_index * heaps.shape[1])
                prefetch(workspace.heap_words, 2 * (next_index + 1) * heaps.shape[1] - 1)
                for dimension in range(0, coordinates.shape[1], LANES):
                    prefetch(coordinates, next_index, dimension)
            _compute_group_distances(workspace, vector_count)
            for slot in range(min(_GROUP_SIZE, stop - start)):
                index = members[start + slot]
                heap = heaps[index]
                distances = workspace.distances[slot]
                lane_minima = splat(np.inf)
                for offset in range(0, vector_count * LANES, LANES):
                    lane_minima = minimum(load(distances, offset), lane_minima)
                max_distance = unpack_distance(heap[0])
                if not reduce_any(lane_minima < max_distance):
                    continue
                if heap[0] == EMPTY_ENTRY and len(heap) <= LANES and not vicinity:
                    max_distance = min(max_distance, _bound_kth_distance(lane_minima, len(heap), workspace.lane_minima))
                for offset in range(0, vector_count * LANES, LEAF_SIZE):
                    lane_mask = pack_mask_bits(load(distances, offset) <= max_distance)
                    lane_mask |= pack_mask_bits(load(distances, offset + LANES) <= max_distance) << LANES
                    while lane_mask:
                        position = offset + trailing_zeros(lane_mask)
                        lane_mask &= lane_mask - 1
                        if distances[position] < unpack_distance(heap[0]):
                            candidate = tree.patch_indices[cell * _CELL_SIZE + position]
                            if vicinity and is_in_vicinity(source, candidate, queries, query_indices[index], vicinity):
                                continue
                            replace_heap_top(heap, len(heap), pack_entry(distances[position], candidate))
                            max_distance = min(max_distance, unpack_distance(heap[0]))


@inline
def _load_cell(leaves: Array, cell: int, workspace: _Workspace) -> int:
    """Copy the patches of `cell` to `workspace`, and return their number of vectors."""
    dimension_count = leaves.shape[1] // LEAF_SIZE
    vector_count = 2 * min(len(leaves) - cell * LANES, LANES)
    for dimension in range(dimension_count):
        workspace.origin[dimension] = leaves[cell * LANES, dimension * LEAF_SIZE]
    for vector in range(0, vector_count, 2):
        low_norms = splat(0.0)
        high_norms = splat(0.0)
        for dimension in range(dimension_count):
            origin = workspace.origin[np.uint64(dimension)]
            low = load(leaves, cell * LANES + vector // 2, dimension * LEAF_SIZE) - origin
            high = load(leaves, cell * LANES + vector // 2, dimension * LEAF_SIZE + LANES) - origin
            store(workspace.candidates, vector, dimension * LANES, low)
            store(workspace.candidates, vector + 1, dimension * LANES, high)
            low_norms += low * low
            high_norms += high * high
        store(workspace.candidate_norms, vector * LANES, low_norms)
        store(workspace.candidate_norms, (vector + 1) * LANES, high_norms)
    return vector_count


@inline
def _load_query(query: Array, slot: int, workspace: _Workspace) -> None:
    """Copy the coordinates `query` to row `slot` of the group."""
    squares = splat(0.0)
    for dimension in range(0, len(query), LANES):
        difference = load(query, dimension) - load(workspace.origin, dimension)
        store(workspace.group, slot, dimension, -2.0 * difference)
        squares += difference * difference
    workspace.group_norms[slot] = reduce_sum(squares)


@inline
def _compute_group_distances(workspace: _Workspace, vector_count: int) -> None:
    """Fill `workspace.distances` with `|query|^2 + |candidate|^2 - 2 query . candidate`, clamped at 0."""
    group = workspace.group
    for vector in range(vector_count):
        norms = load(workspace.candidate_norms, vector * LANES)
        first = norms + workspace.group_norms[0]
        second = norms + workspace.group_norms[1]
        third = norms + workspace.group_norms[2]
        fourth = norms + workspace.group_norms[3]
        for block_start in range(0, workspace.candidates.shape[1] // LANES, DIMENSION_BLOCK):
            for block_offset in range(DIMENSION_BLOCK):
                dimension = np.uint64(block_start + block_offset)
                values = load(workspace.candidates, vector, (block_start + block_offset) * LANES)
                first += values * group[0, dimension]
                second += values * group[1, dimension]
                third += values * group[2, dimension]
                fourth += values * group[3, dimension]
        store(workspace.distances, 0, vector * LANES, maximum(splat(0.0), first))
        store(workspace.distances, 1, vector * LANES, maximum(splat(0.0), second))
        store(workspace.distances, 2, vector * LANES, maximum(splat(0.0), third))
        store(workspace.distances, 3, vector * LANES, maximum(splat(0.0), fourth))


@inline
def _bound_kth_distance(lane_minima: Vector, k: int, scratch: Array) -> np.float32:
    """Return the `k`-th smallest of `lane_minima`, an upper bound that avoids most heap insertions."""
    store(scratch, 0, lane_minima)
    ranks = splat(0.0)
    for lane in range(LANES):
        ranks += where(lane_minima >= scratch[lane], 1.0, 0.0)
    return np.int32(reduce_min(to_bits(where(ranks >= k, lane_minima, np.inf)))).view(np.float32)
