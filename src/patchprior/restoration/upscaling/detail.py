"""Example-based prediction of the high-frequency detail that interpolation removes."""

from collections.abc import Iterable

import numpy as np

from patchprior._utils.typing import Array
from patchprior.backends.cpu.neighbor_moments import average_neighbor_moments
from patchprior.backends.cpu.search.atlas import PatchAtlas
from patchprior.backends.cpu.search.cell_search import CellBudget, choose_batch_size, search_cells
from patchprior.backends.cpu.search.heap import unpack_entries
from patchprior.backends.cpu.search.tree import build_tree
from patchprior.backends.cpu.search.tree_search import SearchBudget, search_tree
from patchprior.image.resampling import rescale_planes, resize_planes
from patchprior.patches.extraction import make_gaussian_window, make_grid_coordinates
from patchprior.restoration.upscaling.predictor import MIN_BANDWIDTH, NEIGHBOR_COUNT, compute_candidate_weights

PATCH_SIZE = 5
"""In pixels, as in Zontak and Irani 2011."""
PATCH_STRIDE = 2
"""Distance between query patches, in pixels."""
WINDOW_SIGMA = 2.0
"""Standard deviation of the aggregation window, in pixels."""
SEARCH_BUDGET = CellBudget(pruning_ratio=0.25, max_cells=2)
BEST_FIRST_BUDGET = SearchBudget(pruning_ratio=0.5, max_leaves=12)
SEARCH_DIMENSION_COUNT = 16
"""Principal components. An interpolated patch has little energy in the other 8."""
DETAIL_GAIN = 1.15
"""Empirical factor that compensates for the attenuation caused by averaging `NEIGHBOR_COUNT` inexact matches."""


class DetailPredictor:
    """Pairs the patches of examples, downscaled and upscaled by `step_scale`, with their interpolation residuals.

    `best_first` selects the slower search, in all dimensions, that upscaler files of format 1 were trained with.
    """

    def __init__(
        self, examples: Iterable[Array], step_scale: float, intensity_unit: float, *, best_first: bool = False
    ) -> None:
        originals = [_pad_to_patch_size(example)[None] for example in examples]
        interpolated = [
            resize_planes(rescale_planes(original, 1 / step_scale), original.shape[1:], "lanczos")
            for original in originals
        ]
        residuals = [original - lowpass for original, lowpass in zip(originals, interpolated, strict=True)]
        self._residual_atlas = PatchAtlas(residuals, PATCH_SIZE, remove_mean=False)
        source = PatchAtlas(interpolated, PATCH_SIZE, remove_mean=True)
        self._source = source.buffer
        self._tree = build_tree(source, None if best_first else SEARCH_DIMENSION_COUNT)
        self._best_first = best_first
        self._min_bandwidth = MIN_BANDWIDTH * intensity_unit

    def predict(self, interpolated: Array) -> tuple[Array, Array]:
        """Return the detail to add to a plane that was interpolated by `step_scale`, and its per-pixel variance."""
        padding = PATCH_SIZE // 2
        padded = np.pad(interpolated, padding, "symmetric")
        query_atlas = PatchAtlas([padded[None]], PATCH_SIZE, remove_mean=True)
        grid = make_grid_coordinates(padded.shape, PATCH_SIZE, PATCH_STRIDE)
        k = min(NEIGHBOR_COUNT, len(self._tree.patch_indices))

        def find_weighted_neighbors(query_indices: Array) -> tuple[Array, Array]:
            arguments = self._tree, self._source, query_atlas.buffer, query_indices, k
            entries = (
                search_tree(*arguments, BEST_FIRST_BUDGET, 0)
                if self._best_first
                else search_cells(*arguments, SEARCH_BUDGET, 0)
            )
            distances, neighbor_indices = unpack_entries(entries)
            # NumPy reduces short rows several times faster in column-major order.
            weights = compute_candidate_weights(np.asfortranarray(distances), self._min_bandwidth)
            return neighbor_indices, np.ascontiguousarray(weights)

        window = make_gaussian_window(PATCH_SIZE, WINDOW_SIGMA)
        detail, variance = average_neighbor_moments(
            query_atlas, self._residual_atlas, grid, window, choose_batch_size(self._tree, k), find_weighted_neighbors
        )
        interior = np.s_[padding:-padding, padding:-padding]
        return DETAIL_GAIN * detail[interior], variance[interior]


def _pad_to_patch_size(plane: Array) -> Array:
    """Replicate the edges of `plane` until it contains one patch."""
    return np.pad(plane, [(0, max(PATCH_SIZE - length, 0)) for length in plane.shape], "edge")
