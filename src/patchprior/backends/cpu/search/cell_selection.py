"""Selection of the tree's cells that are nearest to each query. A cell is a node whose children are leaves."""

import numpy as np

from patchprior._utils.typing import Array
from patchprior.backends.cpu.jit import inline, kernel
from patchprior.backends.cpu.memory import aligned_empty
from patchprior.backends.cpu.search.atlas import PatchBuffer
from patchprior.backends.cpu.search.heap import (
    EMPTY_ENTRY,
    pack_entry,
    push_entry,
    replace_heap_top,
    unpack_distance,
    unpack_index,
)
from patchprior.backends.cpu.search.projection import project_patch
from patchprior.backends.cpu.search.tree import SearchTree
from patchprior.backends.cpu.search.tree_search import compute_box_distances
from patchprior.backends.cpu.simd import LANES, iota, load, reduce_min, store, to_bits, to_int, where

_INFINITY_BITS = EMPTY_ENTRY >> 32


def count_cells(tree: SearchTree) -> int:
    """Return the number of cells, which are the first nodes of `tree`."""
    return -(-len(tree.leaves) // LANES)


def select_cells(tree: SearchTree, queries: PatchBuffer, query_indices: Array, probe_count: int) -> tuple[Array, Array]:
    """Return each query's coordinates, and the heap entries of its `probe_count` nearest cells, nearest first."""
    cell_count = count_cells(tree)
    coordinates = aligned_empty(len(query_indices), tree.axes.shape[1])
    probes = np.zeros((len(query_indices), min(probe_count, cell_count)), np.int64)
    slot_count = len(tree.boxes) - cell_count + 1
    keys = aligned_empty(slot_count, LANES, dtype=np.int32)
    scratch = keys, np.empty(slot_count, np.int64), np.empty(slot_count, np.int64)
    _select_cells(tree, cell_count, queries, query_indices, scratch, coordinates, probes)
    return coordinates, probes


@kernel
def _select_cells(
    tree: SearchTree,
    cell_count: int,
    queries: PatchBuffer,
    query_indices: Array,
    scratch: tuple[Array, Array, Array],
    coordinates: Array,
    probes: Array,
) -> None:
    """Search best first. The frontier has one negated entry per expanded node, for its nearest unvisited child.

    Each expanded node has a slot in `keys`: its children's distances, with the lane in the low bits. Slots are
    allocated in descending order, so that ties are resolved depth first.
    """
    keys, first_children, frontier = scratch
    for index in range(len(query_indices)):
        query = coordinates[index]
        project_patch(queries, query_indices[index], tree.axes, query)
        node = len(tree.boxes) - 1
        distance = np.float32(0)
        free_slot = len(keys)
        frontier_size = 0
        rank = 0
        while True:
            if node < cell_count:
                probes[index, rank] = pack_entry(float(distance), node)
                rank += 1
                if rank == probes.shape[1]:
                    break
            else:
                free_slot -= 1
                child_keys = to_bits(compute_box_distances(tree.boxes, node, query)) & -LANES | to_int(iota(0))
                store(keys, free_slot, 0, child_keys)
                first_children[free_slot] = tree.first_child[node]
                push_entry(frontier, frontier_size, -_pack_key(reduce_min(child_keys), free_slot))
                frontier_size += 1
            entry = -frontier[0]
            if entry >> 32 >= _INFINITY_BITS:  # The distances overflowed.
                probes[index, rank:] = pack_entry(np.inf, 0)
                break
            distance = unpack_distance(entry)
            slot, lane = divmod(unpack_index(entry), LANES)
            node = first_children[slot] + lane
            # A selection of the loaded lanes would compile to a masked store, which is slow on AMD CPUs.
            child_keys = load(keys, slot, 0) | where(iota(0) == lane, _INFINITY_BITS, 0)
            store(keys, slot, 0, child_keys)
            replace_heap_top(frontier, frontier_size, -_pack_key(reduce_min(child_keys), slot))


@inline
def _pack_key(key: int, slot: int) -> int:
    """Return a heap entry with the distance of `key`, and `slot` and the lane of `key` as its index."""
    return int(np.int64(key & -LANES) << 32 | slot * LANES + (key & (LANES - 1)))
