"""Multithreaded k-nearest-neighbor search of an atlas, exact or approximate."""

from functools import cached_property

import numpy as np

from patchprior._utils.parallelism import map_parallel, split_range
from patchprior._utils.typing import Array
from patchprior.backends.cpu.search.atlas import PatchAtlas
from patchprior.backends.cpu.search.cell_search import CellBudget, choose_batch_size, search_cells
from patchprior.backends.cpu.search.heap import EMPTY_ENTRY
from patchprior.backends.cpu.search.propagation import refine_neighbors
from patchprior.backends.cpu.search.tree import DIMENSION_BLOCK, SearchTree, build_tree
from patchprior.backends.cpu.search.tree_search import EXACT_BUDGET, search_tree

_MAX_NEIGHBORS_PER_BATCH = 1 << 15
_MAX_QUERIES_PER_BATCH = 1 << 12
MAX_APPROXIMATE_TREE_BYTES = 2 << 30
MAX_APPROXIMATE_DIMENSIONS = 64
# The empirical budget of an approximate search. It does not grow with the index, so the time is linear in the queries.
_PRUNING_RATIO = 0.3
_MIN_CELL_COUNT = 3
_MAX_CELL_COUNT = 6
_CELL_SCANS_PER_IMAGE = 6_000_000  # Within the two bounds above: 6 cells up to 1 megapixel, and 3 from 1.5.
_NEIGHBORS_PER_EXTRA_CELL = 2


class NeighborSearcher:
    """Finds nearest neighbors among the patches of `atlas`."""

    def __init__(self, atlas: PatchAtlas, exact: bool) -> None:
        self.atlas = atlas
        self._exact = exact
        self.patch_count = int(atlas.grid_shapes.prod(axis=1).sum())

    @cached_property
    def tree(self) -> SearchTree:
        """The search tree, which is built on first access."""
        max_dimensions = (
            max(MAX_APPROXIMATE_TREE_BYTES // (4 * self.patch_count) // DIMENSION_BLOCK, 2) * DIMENSION_BLOCK
        )
        return build_tree(self.atlas, None if self._exact else min(max_dimensions, MAX_APPROXIMATE_DIMENSIONS))

    def find_neighbors(self, queries: PatchAtlas, query_indices: Array, k: int, vicinity: int = 0) -> Array:
        """Return `(queries, k)` heap entries, nearest first. `query_indices` ascend; `vicinity` is in pixels."""
        tree = self.tree  # Build the tree before the worker threads start.
        search_batch = self._search_exactly if self._exact else self._search_approximately
        batch_entries = map_parallel(
            lambda batch: np.sort(search_batch(queries, query_indices[batch], k, vicinity))[:, :k],
            split_queries(queries, len(query_indices), k, None if self._exact else choose_batch_size(tree, k)),
        )
        return np.concatenate(batch_entries)

    def _search_exactly(self, queries: PatchAtlas, query_indices: Array, k: int, vicinity: int) -> Array:
        return search_tree(self.tree, self.atlas.buffer, queries.buffer, query_indices, k, EXACT_BUDGET, vicinity)

    def _search_approximately(self, queries: PatchAtlas, query_indices: Array, k: int, vicinity: int) -> Array:
        # A tree with truncated dimensions ranks approximately, so extra candidates are re-ranked by pixel distance.
        candidate_count = k if self.tree.has_all_dimensions else 2 * k + 4
        unbounded_cell_count = _CELL_SCANS_PER_IMAGE // int(queries.grid_shapes[0].prod())
        cell_count = min(max(unbounded_cell_count, _MIN_CELL_COUNT), _MAX_CELL_COUNT)
        budget = CellBudget(_PRUNING_RATIO, cell_count + candidate_count // _NEIGHBORS_PER_EXTRA_CELL)
        arguments = self.tree, self.atlas.buffer, queries.buffer, query_indices
        heaps = search_cells(*arguments, candidate_count, budget, vicinity)
        refine_neighbors(*arguments, vicinity, heaps)
        if (is_incomplete := heaps[:, 0] == EMPTY_ENTRY).any():  # For example, the cells lie within the vicinity.
            heaps[is_incomplete] = self._search_exactly(
                queries, query_indices[is_incomplete], candidate_count, vicinity
            )
        return heaps


def split_queries(queries: PatchAtlas, query_count: int, k: int, batch_size: int | None = None) -> list[slice]:
    """Split the queries into batches for threads, at row boundaries if a row is shorter than a batch."""
    width = int(queries.grid_shapes[0, 1])
    batch_size = batch_size or min(_MAX_NEIGHBORS_PER_BATCH // k, _MAX_QUERIES_PER_BATCH)
    return [slice(*span) for span in split_range(query_count, batch_size, width if width < batch_size else 1)]
