"""Correction of the network's estimate by the errors that it makes on reduced copies of the same image.

Where a structure recurs at a smaller size, the network makes the same error on both, and the input shows that error.
"""

import numpy as np
import scipy

from patchprior._utils.parallelism import map_parallel
from patchprior._utils.typing import Array
from patchprior.backends.cpu.search.atlas import PatchAtlas
from patchprior.backends.cpu.search.heap import unpack_entries
from patchprior.backends.cpu.search.tree import build_tree
from patchprior.backends.cpu.search.tree_search import SearchBudget, search_tree
from patchprior.backends.onnx.network import Network
from patchprior.image.resampling import rescale_planes, resize_planes
from patchprior.patches.extraction import PatchCorners, average_patches, make_grid_corners
from patchprior.restoration.upscaling.learned import upscale_with_network

# The values were tuned on openly licensed photographs and screenshots.
PATCH_SIZE = 8
"""In output pixels, as is `PATCH_STRIDE`."""
PATCH_STRIDE = 2
NEIGHBOR_COUNT = 6
EXAMPLE_RATIOS = 1.0, 0.95, 0.88, 0.8, 0.72, 0.64
"""The sizes of the example images, relative to the input."""
QUERY_FRACTION = 0.3
"""Only this fraction of the patches, those with the largest predicted error, is corrected."""
SEARCH_DIMENSION_COUNT = 32
SEARCH_BUDGET = SearchBudget(pruning_ratio=0.5, max_leaves=24)
MAX_INPUT_PIXELS = 1 << 18
"""It bounds the search at a few seconds."""
MAX_FACTOR = 2
"""At a larger factor a patch spans too few input pixels to identify a structure, and false matches add error."""
MIN_REDUCED_SIZE = 2 * PATCH_SIZE
"""In pixels, of the input's shorter side over the factor. A smaller input has too few examples."""


def predict_correction(luma: Array, estimate: Array, variance: Array, factor: int, network: Network) -> Array | float:
    """Return what to add to `estimate`, the network's enlargement of `luma`, whose predicted error has `variance`."""
    if factor > MAX_FACTOR or luma.size > MAX_INPUT_PIXELS or min(luma.shape) < MIN_REDUCED_SIZE * factor:
        return 0.0
    grid = make_grid_corners(estimate.shape, PATCH_SIZE, PATCH_STRIDE)
    variances = scipy.ndimage.uniform_filter(variance, PATCH_SIZE, origin=-PATCH_SIZE // 2)[grid.tops, grid.lefts]
    is_query = variances > max(np.quantile(variances, 1 - QUERY_FRACTION), 0)
    if not is_query.any():
        return 0.0
    corners = PatchCorners(grid.tops[is_query], grid.lefts[is_query])
    expected_distances = variances[is_query, None] * PATCH_SIZE**2
    queries = PatchAtlas([estimate[None]], PATCH_SIZE, remove_mean=True)
    query_indices = queries.corners_to_indices(corners)
    examples, errors = _build_examples(luma, factor, network)
    tree = build_tree(examples, SEARCH_DIMENSION_COUNT)

    def predict_batch(batch: slice) -> Array:
        entries = search_tree(
            tree, examples.buffer, queries.buffer, query_indices[batch], NEIGHBOR_COUNT, SEARCH_BUDGET, 0
        )
        distances, neighbor_indices = unpack_entries(entries)
        # A neighbor counts where it is nearer than the network's error is large. Otherwise the correction tends to 0.
        weights = 1 / (np.square(distances / expected_distances[batch], dtype=np.float64) + 1e-6)
        weights /= NEIGHBOR_COUNT + weights.sum(axis=1, keepdims=True)
        patches = errors.gather_patches(neighbor_indices.ravel()).reshape(*weights.shape, -1)
        return np.asarray(np.einsum("nk,nkp->np", weights.astype(np.float32), patches))

    window = np.ones((PATCH_SIZE, PATCH_SIZE), np.float32)
    return average_patches(np.zeros_like(estimate), corners, window, predict_batch)


def _build_examples(luma: Array, factor: int, network: Network) -> tuple[PatchAtlas, PatchAtlas]:
    """Return the network's restorations of reduced copies of `luma`, and their errors."""

    def restore_copy(ratio: float) -> tuple[Array, Array]:
        restored, _ = upscale_with_network(rescale_planes(luma[None], ratio / factor), factor, network, 1)
        return restored, resize_planes(luma[None], restored.shape[1:], "lanczos") - restored

    restorations, errors = zip(*map_parallel(restore_copy, EXAMPLE_RATIOS), strict=True)
    return PatchAtlas(restorations, PATCH_SIZE, remove_mean=True), PatchAtlas(errors, PATCH_SIZE, remove_mean=False)
