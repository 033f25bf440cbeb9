"""Fig. 4 and 5: nearest-neighbor error within an image and in external databases."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from patchprior._utils.typing import Array
from patchprior.backends.cpu.search.atlas import PatchAtlas
from patchprior.backends.cpu.search.heap import unpack_entries
from patchprior.experiments.base import (
    INTENSITY_LABEL,
    ExperimentConfig,
    ExperimentResult,
    MapGroup,
    sample_grid,
    sample_patches,
    summarize_by_gradient,
)
from patchprior.experiments.corpus import ImageRecord
from patchprior.experiments.databases import (
    NeighborMatches,
    compute_patch_indices,
    list_source_names,
    run_database_jobs,
    search_nested_databases,
    sum_sample_totals,
)
from patchprior.experiments.runner import JobResult
from patchprior.image.resampling import pyramid
from patchprior.patches.extraction import PatchCorners
from patchprior.patches.searcher import NeighborSearcher
from patchprior.recurrence.intensity import PATCH_SIZE

_QUANTITY_NAMES = {True: "RMSE, means removed", False: "RMSE, means kept"}
_MAP_STRIDE = 3


def run_expressiveness_map_experiment(config: ExperimentConfig) -> ExperimentResult:
    """Map the nearest-neighbor error of one image (Fig. 4)."""
    job = partial(
        _compute_maps, config.test_images[0], config.external_images, config.database_sizes, config.sizes.crop_size
    )
    (job_result,) = config.runner.run_jobs("Fig. 4", [job])
    sources = list_source_names(config.database_sizes)
    title = "The error of the nearest patch, in 8-bit intensity units, on every third row and column."
    result = summarize_by_gradient(title, [job_result], 1, [f"{_QUANTITY_NAMES[True]}: {source}" for source in sources])
    errors = MapGroup(
        "RMSE (8-bit intensity units)", {source: job_result[source] for source in sources}, stride=_MAP_STRIDE
    )
    return replace(result, maps=(MapGroup(INTENSITY_LABEL, {"image": job_result["image"]}), errors))


def run_expressiveness_experiment(config: ExperimentConfig) -> ExperimentResult:
    """Measure the nearest-neighbor error over all test images, with and without mean removal (Fig. 5)."""
    job_results = run_database_jobs(config, "Fig. 5", _compute_totals, config.sizes.samples_per_bin)
    series = [
        f"{quantity}: {source}"
        for quantity in _QUANTITY_NAMES.values()
        for source in list_source_names(config.database_sizes)
    ]
    return summarize_by_gradient(
        "The error of the nearest patch, in 8-bit intensity units.", job_results, len(config.test_images), series
    )


def compute_internal_distances(
    levels: Sequence[Array], corners: PatchCorners, vicinities: Sequence[int], remove_mean: bool
) -> Array:
    """Return the `(patches, vicinities)` SSD to the nearest patch of `levels`, whose first contains the queries."""
    queries = _build_atlas(levels[:1], remove_mean)
    query_indices = queries.corners_to_indices(corners)
    searcher = NeighborSearcher(_build_atlas(levels, remove_mean), exact=True)
    entries = np.hstack([searcher.find_neighbors(queries, query_indices, 1, vicinity) for vicinity in vicinities])
    return unpack_entries(entries)[0]


def _build_atlas(lumas: Sequence[Array], remove_mean: bool) -> PatchAtlas:
    return PatchAtlas([luma[None] for luma in lumas], PATCH_SIZE, remove_mean)


def _compute_nearest_errors(
    images: list[Array],
    corners: list[PatchCorners],
    external_images: Sequence[ImageRecord],
    database_sizes: Sequence[int],
    remove_mean: bool,
) -> dict[str, Array]:
    """Return each query's RMSE by source. The internal source is the pyramid, excluding overlapping patches."""

    def search_internal(luma: Array, query_corners: PatchCorners) -> Array:
        return compute_internal_distances(pyramid(luma), query_corners, [PATCH_SIZE], remove_mean)

    def search_external(database_images: list[Array]) -> NeighborMatches:
        distances, _ = unpack_entries(
            NeighborSearcher(_build_atlas(database_images, remove_mean), exact=True).find_neighbors(
                queries, query_indices, 1
            )
        )
        return distances, distances[..., None]

    queries = _build_atlas(images, remove_mean)
    query_indices = compute_patch_indices(queries, corners)
    source_distances = {"internal": np.concatenate(list(map(search_internal, images, corners, strict=True)))}
    source_distances |= {
        source: distances
        for source, (distances, _) in search_nested_databases(external_images, database_sizes, 1, search_external)
    }
    return {source: np.sqrt(distances.ravel()) / PATCH_SIZE for source, distances in source_distances.items()}


def _compute_maps(
    record: ImageRecord, external_images: Sequence[ImageRecord], database_sizes: Sequence[int], crop_size: int
) -> JobResult:
    """Return the center crop of one image, its error maps and their totals."""
    luma = record.load_luma(crop_size)
    corners, sample = sample_grid(luma, _MAP_STRIDE)
    errors = _compute_nearest_errors([luma], [corners], external_images, database_sizes, remove_mean=True)
    row_count = len(np.unique(corners.tops))
    totals = sample.compute_totals({f"{_QUANTITY_NAMES[True]}: {source}": values for source, values in errors.items()})
    return {**totals, "image": luma, **{source: values.reshape(row_count, -1) for source, values in errors.items()}}


def _compute_totals(
    test_images: Sequence[ImageRecord],
    external_images: Sequence[ImageRecord],
    database_sizes: Sequence[int],
    samples_per_bin: int,
    seed: int,
) -> JobResult:
    """Return the error totals of one batch of `test_images`."""
    images = [record.load_luma() for record in test_images]
    samples = [sample_patches(luma, samples_per_bin, seed) for luma in images]
    measurements: dict[str, Array] = {}
    for remove_mean, quantity in _QUANTITY_NAMES.items():
        errors = _compute_nearest_errors(
            images, [sample.corners for sample in samples], external_images, database_sizes, remove_mean
        )
        measurements |= {f"{quantity}: {source}": values for source, values in errors.items()}
    return sum_sample_totals(samples, measurements)
