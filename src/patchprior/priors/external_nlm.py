"""Non-local means over an external database of clean images."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import ArrayLike

from patchprior._utils.errors import InputError
from patchprior._utils.parallelism import map_parallel, split_range
from patchprior._utils.typing import Array, Planes, Span
from patchprior._utils.validation import validate_integer, validate_number
from patchprior.backends.cpu.search.atlas import PatchAtlas
from patchprior.backends.cpu.search.heap import unpack_entries
from patchprior.image.arrays import as_image_list, from_planes
from patchprior.image.normalization import NormalizedImage
from patchprior.patches.extraction import average_patches, make_grid_corners
from patchprior.patches.index import MAX_NEIGHBORS
from patchprior.patches.searcher import NeighborSearcher
from patchprior.patches.validation import normalize_search_image
from patchprior.patches.weighted_means import PatchMeanEstimator
from patchprior.patches.weighting import compute_gaussian_weights
from patchprior.priors.base import Prior
from patchprior.recurrence.intensity import PATCH_SIZE

_NEIGHBORS_PER_BATCH = 32 * MAX_NEIGHBORS  # Bounds the memory of the gathered patches.


@dataclass(frozen=True, eq=False)
class ExternalMeans(Prior):
    """Replace each 5x5 patch by the mean of the examples' patches, weighted by ``exp(-SSD / (2 h^2))``.

    Parameters
    ----------
    examples : array_like or iterable of array_like
        Clean images with the units and the channel count of the noisy image.
    neighbors : int, optional
        Average only this many approximate nearest neighbors. By default, all patches.
    bandwidth : float
        ``h``, in sigmas. 1 gives the posterior mean.
    tolerance : float
        The relative sampling error allowed in the sum over all patches. 0 evaluates every patch, which is slow.

    References
    ----------
    Zontak and Irani, "Internal statistics of a single natural image", CVPR, 2011, Section 4.2.

    Examples
    --------
    >>> clean = np.tile(np.linspace(0.2, 0.8, 16), (16, 1))
    >>> noisy = clean + np.random.default_rng(0).normal(0, 0.1, clean.shape)
    >>> bool((patchprior.ExternalMeans([clean])(noisy, 0.1) - clean).std() < 0.05)
    True
    """

    examples: ArrayLike | Iterable[ArrayLike] = field(repr=False)
    neighbors: int | None = None
    bandwidth: float = 1.0
    tolerance: float = 0.05
    _reference_image: NormalizedImage | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "examples", tuple(as_image_list(self.examples)))
        if self.neighbors is not None:
            validate_integer("neighbors", self.neighbors, 1, MAX_NEIGHBORS)
        validate_number("bandwidth", self.bandwidth, positive=True)
        validate_number("tolerance", self.tolerance)

    def adapt_to_image(self, normalized_image: NormalizedImage) -> Prior:
        """Return a copy that applies the normalization of `normalized_image` to the examples."""
        return replace(self, _reference_image=normalized_image)

    def select_distinct_planes(self, planes: Planes) -> Planes:
        """Return all planes, since the examples have the same channel count."""
        return planes

    def denoise_planes(self, planes: Planes, sigma: float) -> Planes:
        """Estimate every patch, and average the overlapping estimates."""
        channel_count, height, width = planes.shape
        noisy = np.pad(planes, ((0, 0), (0, max(PATCH_SIZE - height, 0)), (0, max(PATCH_SIZE - width, 0))), "symmetric")
        queries = PatchAtlas([noisy], PATCH_SIZE, remove_mean=False)
        corners = make_grid_corners(noisy.shape[1:], PATCH_SIZE)
        query_indices = queries.corners_to_indices(corners)
        source = self._build_example_atlas(planes)
        bandwidth = self.bandwidth * sigma
        if self.neighbors is None:
            query_patches = queries.gather_patches(query_indices).reshape(len(query_indices), -1)
            means = PatchMeanEstimator(source, bandwidth).estimate_means(query_patches, self.tolerance)[0]
        else:
            searcher = NeighborSearcher(source, exact=False)
            means = _average_nearest_neighbors(searcher, queries, query_indices, self.neighbors, bandwidth)
        means = means.reshape(len(query_indices), channel_count, -1)
        window = np.ones((PATCH_SIZE, PATCH_SIZE), np.float32)
        estimates = [
            average_patches(noisy[channel], corners, window, means[:, channel].__getitem__)
            for channel in range(channel_count)
        ]
        return np.stack(estimates)[:, :height, :width]

    def _build_example_atlas(self, planes: Planes) -> PatchAtlas:
        reference_image = self._reference_image or NormalizedImage(from_planes(planes))
        images = [
            normalize_search_image(example, reference_image, f"example {index}").planes
            for index, example in enumerate(as_image_list(self.examples))
        ]
        if not any(min(image.shape[1:]) >= PATCH_SIZE for image in images):
            raise InputError(
                f"examples must contain an image of at least {PATCH_SIZE}x{PATCH_SIZE} pixels; "
                f"got the shapes {[image.shape[1:] for image in images]}"
            )
        return PatchAtlas(images, PATCH_SIZE, remove_mean=False)


def _average_nearest_neighbors(
    searcher: NeighborSearcher, queries: PatchAtlas, query_indices: Array, max_neighbors: int, bandwidth: float
) -> Array:
    neighbor_count = min(max_neighbors, searcher.patch_count)
    _ = searcher.tree  # Build the tree once, before the threads start.

    def process_batch(span: Span) -> Array:
        heap_entries = searcher.find_neighbors(queries, query_indices[slice(*span)], neighbor_count)
        distances, neighbor_indices = unpack_entries(heap_entries)
        patches = searcher.atlas.gather_patches(neighbor_indices.ravel()).reshape(*neighbor_indices.shape, -1)
        return np.asarray(np.einsum("nk,nkp->np", compute_gaussian_weights(distances, bandwidth), patches))

    batches = split_range(len(query_indices), _NEIGHBORS_PER_BATCH // neighbor_count)
    return np.concatenate(map_parallel(process_batch, batches))
