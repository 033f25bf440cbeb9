"""Pairs of low-resolution and high-resolution patches, and their exact search in internal and external databases."""

from collections.abc import Iterable, Sequence
from functools import partial

import numpy as np

from patchprior._utils.typing import Array
from patchprior.backends.cpu.search.atlas import PatchAtlas
from patchprior.backends.cpu.search.heap import unpack_entries
from patchprior.experiments.corpus import ImageRecord
from patchprior.experiments.databases import NeighborMatches, compute_patch_indices, search_nested_databases
from patchprior.image.resampling import rescale_planes
from patchprior.patches.extraction import PatchCorners
from patchprior.patches.searcher import NeighborSearcher
from patchprior.recurrence.intensity import PATCH_SIZE
from patchprior.restoration.upscaling.predictor import NEIGHBOR_COUNT, generate_internal_examples


class PatchPairs:
    """Pairs each 5x5 patch of the half-resolution `images` with its 10x10 original."""

    def __init__(self, images: Iterable[Array], remove_mean: bool) -> None:
        self.remove_mean = remove_mean
        self.originals = [crop_to_even_shape(image) for image in images]
        self.low_resolution_images = [rescale_planes(original[None], 0.5) for original in self.originals]
        self.low_resolution_atlas = PatchAtlas(self.low_resolution_images, PATCH_SIZE, remove_mean)
        self._original_atlas = PatchAtlas([original[None] for original in self.originals], 2 * PATCH_SIZE, remove_mean)

    def gather_originals(self, patch_indices: Array) -> Array:
        """Return the original of each patch of `low_resolution_atlas`, flattened along a new last axis."""
        image_indices, tops, lefts = self.low_resolution_atlas.indices_to_positions(patch_indices.ravel()).T
        original_indices = self._original_atlas.corners_to_indices(PatchCorners(2 * tops, 2 * lefts), image_indices)
        patches = self._original_atlas.gather_patches(original_indices).reshape(*patch_indices.shape, -1)
        return np.asarray(patches - patches.mean(axis=-1, keepdims=True)) if self.remove_mean else patches


def crop_to_even_shape(image: Array) -> Array:
    """Drop the last row or column of an odd axis."""
    return image[: len(image) // 2 * 2, : image.shape[1] // 2 * 2]


def match_examples(
    pairs: PatchPairs,
    corners: Sequence[PatchCorners],
    external_images: Sequence[ImageRecord],
    database_sizes: Sequence[int],
) -> dict[str, NeighborMatches]:
    """Return the matches of the low-resolution patches at `corners`, one item for each image, by source."""
    queries = pairs.low_resolution_atlas
    internal_matches = [
        _search_examples(
            queries,
            queries.corners_to_indices(corners[image_index], image_index),
            generate_internal_examples(planes[0]),
        )
        for image_index, planes in enumerate(pairs.low_resolution_images)
    ]
    distances, originals = map(np.concatenate, zip(*internal_matches, strict=True))
    search = partial(_search_examples, queries, compute_patch_indices(queries, corners))
    external_matches = search_nested_databases(external_images, database_sizes, NEIGHBOR_COUNT, search)
    return {"internal": (distances, originals)} | dict(external_matches)


def _search_examples(queries: PatchAtlas, query_indices: Array, images: Iterable[Array]) -> NeighborMatches:
    """Return the distances and the originals of each query's nearest low-resolution patches in `images`."""
    examples = PatchPairs((image for image in images if min(image.shape) >= 2 * PATCH_SIZE), queries.remove_mean)
    searcher = NeighborSearcher(examples.low_resolution_atlas, exact=True)
    distances, matches = unpack_entries(searcher.find_neighbors(queries, query_indices, NEIGHBOR_COUNT))
    return distances, examples.gather_originals(matches)
