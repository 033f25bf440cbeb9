"""Reconstruction of an image from the nearest neighbors of its patches in another."""

from patchprior._utils.typing import Array, Planes
from patchprior.backends.cpu.neighbor_averaging import average_neighbor_patches
from patchprior.backends.cpu.search.atlas import PatchAtlas
from patchprior.backends.cpu.search.heap import unpack_entries
from patchprior.backends.cpu.search.tree import SearchTree
from patchprior.backends.cpu.search.tree_search import SearchBudget, search_tree
from patchprior.patches.extraction import make_grid_coordinates
from patchprior.patches.weighting import compute_gaussian_weights


def reconstruct_from_neighbors(
    planes: Planes,
    source: PatchAtlas,
    tree: SearchTree,
    *,
    stride: int,
    max_neighbors: int,
    bandwidth: float,
    budget: SearchBudget,
) -> Planes:
    """Replace each patch on a grid by the Gaussian-weighted mean of its neighbors in `source`, which `tree` indexes."""
    queries = PatchAtlas([planes], source.patch_size, source.remove_mean)
    tops, lefts = make_grid_coordinates(planes.shape[1:], source.patch_size, stride)
    neighbor_count = min(max_neighbors, len(tree.patch_indices))

    def find_weighted_neighbors(query_indices: Array) -> tuple[Array, Array]:
        heap_entries = search_tree(tree, source.buffer, queries.buffer, query_indices, neighbor_count, budget, 0)
        distances, neighbor_indices = unpack_entries(heap_entries)
        return neighbor_indices, compute_gaussian_weights(distances, bandwidth)

    return average_neighbor_patches(queries, source, tops, lefts, find_weighted_neighbors)
