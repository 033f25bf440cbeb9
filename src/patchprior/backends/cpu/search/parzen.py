"""Gaussian sums over all the patches of a tree."""

import math

import numpy as np

from patchprior._utils.arithmetic import LOG2_E
from patchprior._utils.typing import Array
from patchprior.backends.cpu.jit import kernel
from patchprior.backends.cpu.memory import aligned_empty
from patchprior.backends.cpu.search.atlas import PatchBuffer
from patchprior.backends.cpu.search.heap import unpack_entries
from patchprior.backends.cpu.search.projection import project_patch
from patchprior.backends.cpu.search.tree import LEAF_SIZE, SearchTree
from patchprior.backends.cpu.search.tree_search import EXACT_BUDGET, compute_box_distances, scan_leaf, search_tree
from patchprior.backends.cpu.simd import LANES, exp2, load, reduce_sum, splat, store

MAX_TRUNCATION_ERROR = 1e-3
"""Upper bound of the total weight of the pruned patches, as a fraction of the nearest patch's weight."""


def compute_log_gaussian_sums(
    tree: SearchTree, source: PatchBuffer, queries: PatchBuffer, query_indices: Array, bandwidth: float
) -> Array:
    """Return each query's `log(sum(exp(-SSD / (2 bandwidth^2))))` to within 0.01. Requires `has_all_dimensions`."""
    min_distances = unpack_entries(search_tree(tree, source, queries, query_indices, 1, EXACT_BUDGET, 0))[0].ravel()
    relative_sums = np.empty(len(query_indices))
    distance_margin = 2 * bandwidth**2 * math.log(len(tree.patch_indices) / MAX_TRUNCATION_ERROR)
    scratch = aligned_empty(tree.axes.shape[1]), aligned_empty(LANES), aligned_empty(LEAF_SIZE)
    _sum_relative_weights(
        tree,
        queries,
        query_indices,
        min_distances,
        distance_margin,
        LOG2_E / (2 * bandwidth**2),
        scratch,
        relative_sums,
    )
    return np.asarray(np.log(np.maximum(relative_sums, 1)) - min_distances / (2 * bandwidth**2))


@kernel
def _sum_relative_weights(
    tree: SearchTree,
    queries: PatchBuffer,
    query_indices: Array,
    min_distances: Array,
    distance_margin: float,
    exponent_scale: float,
    scratch: tuple[Array, Array, Array],
    sums: Array,
) -> None:
    """Fill `sums` with each query's total weight, relative to the weight of its nearest patch."""
    query, box_distances, distances = scratch
    for index in range(len(query_indices)):
        project_patch(queries, query_indices[index], tree.axes, query)
        max_distance = np.float32(min_distances[index] + distance_margin)
        total = splat(0.0)
        for node in range(-(-len(tree.leaves) // LANES)):
            store(box_distances, 0, compute_box_distances(tree.boxes, node, query))
            for lane in range(LANES):
                if box_distances[lane] < max_distance and scan_leaf(
                    tree.leaves, node * LANES + lane, query, max_distance, distances
                ):
                    for offset in range(0, LEAF_SIZE, LANES):
                        total += exp2((min_distances[index] - load(distances, offset)) * exponent_scale)
        sums[index] = reduce_sum(total)
