"""Search of nested external databases in batches, with memory independent of the database size."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np

from patchprior._utils.parallelism import split_range
from patchprior._utils.typing import Array
from patchprior.backends.cpu.search.atlas import PatchAtlas
from patchprior.experiments.base import ExperimentConfig
from patchprior.experiments.corpus import ImageRecord
from patchprior.experiments.runner import JobResult
from patchprior.patches.extraction import PatchCorners
from patchprior.recurrence.sampling import BinTotals, StratifiedSample, sum_totals

type NeighborMatches = tuple[Array, Array]
"""`(queries, k)` squared distances, nearest first, and `(queries, k, length)` associated values."""
type BatchMeasurement = Callable[[Sequence[ImageRecord], Sequence[ImageRecord], Sequence[int], int, int], JobResult]
"""Takes test images, external images, database sizes, samples per bin and a seed."""

MAX_IMAGES_PER_INDEX = 40
MAX_TEST_IMAGES_PER_JOB = 25
MAX_CONCURRENT_JOBS = 4
"""Each job holds a database in memory."""


def split_into_batches(
    images: Sequence[ImageRecord], max_batch_size: int = MAX_TEST_IMAGES_PER_JOB
) -> list[tuple[ImageRecord, ...]]:
    """Split `images` into batches of nearly equal size."""
    return [tuple(images[slice(*span)]) for span in split_range(len(images), max_batch_size)]


def run_database_jobs(
    config: ExperimentConfig,
    description: str,
    measure_batch: BatchMeasurement,
    samples_per_bin: int,
    max_batch_size: int = MAX_TEST_IMAGES_PER_JOB,
) -> list[JobResult]:
    """Run `measure_batch` on each batch of the test images, against all databases."""
    jobs = [
        partial(measure_batch, batch, config.external_images, config.database_sizes, samples_per_bin, config.seed)
        for batch in split_into_batches(config.test_images, max_batch_size)
    ]
    return config.runner.run_jobs(description, jobs, MAX_CONCURRENT_JOBS)


def format_database_name(image_count: int) -> str:
    """Return the source name of a database in column headers."""
    return f"{image_count} external"


def list_source_names(database_sizes: Sequence[int]) -> list[str]:
    """Return the name of the internal source, then those of the databases."""
    return ["internal", *map(format_database_name, database_sizes)]


def search_nested_databases(
    external_images: Sequence[ImageRecord],
    database_sizes: Sequence[int],
    k: int,
    search: Callable[[list[Array]], NeighborMatches],
) -> Iterator[tuple[str, NeighborMatches]]:
    """Yield each database's name and `k` best matches. A database is a prefix of `external_images`."""
    matches: list[NeighborMatches] = []
    for start, stop in itertools.pairwise([0, *database_sizes]):
        for batch in split_into_batches(external_images[start:stop], MAX_IMAGES_PER_INDEX):
            matches.append(search([record.load_luma() for record in batch]))
            distances, values = (np.concatenate(arrays, axis=1) for arrays in zip(*matches, strict=True))
            best_columns = np.argsort(distances, axis=1, stable=True)[:, :k]
            matches = [
                (np.take_along_axis(distances, best_columns, 1), np.take_along_axis(values, best_columns[..., None], 1))
            ]
        yield format_database_name(stop), matches[0]


def compute_patch_indices(atlas: PatchAtlas, corners: Sequence[PatchCorners]) -> Array:
    """Return the patch indices of `corners`, which has one item for each image of `atlas`."""
    return np.concatenate(
        [atlas.corners_to_indices(image_corners, image_index) for image_index, image_corners in enumerate(corners)]
    )


def sum_sample_totals(samples: Sequence[StratifiedSample], measurements: dict[str, Array]) -> BinTotals:
    """Return the totals of `measurements`, whose rows are the concatenated patches of `samples`."""
    spans = itertools.pairwise(np.cumsum([0, *map(len, samples)]))
    return sum_totals(
        sample.compute_totals({name: values[slice(*span)] for name, values in measurements.items()})
        for sample, span in zip(samples, spans, strict=True)
    )
