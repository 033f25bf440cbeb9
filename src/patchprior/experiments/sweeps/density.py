"""Fig. 6: patch density in an image's pyramid and in external databases, by Parzen bandwidth."""

import itertools
import math
from collections.abc import Sequence

import numpy as np

from patchprior._utils.typing import Array
from patchprior.experiments.base import ExperimentConfig, sample_patches
from patchprior.experiments.corpus import ImageRecord
from patchprior.experiments.databases import (
    format_database_name,
    run_database_jobs,
)
from patchprior.experiments.runner import JobResult
from patchprior.experiments.sweeps.histograms import BIN_ERRORS, DistanceHistograms
from patchprior.experiments.sweeps.summary import Sweep, SweepGrid, summarize_sweep
from patchprior.image.resampling import pyramid
from patchprior.patches.extraction import PatchCorners, extract_patches
from patchprior.recurrence.intensity import PATCH_SIZE
from patchprior.recurrence.measurement import DEFAULT_BANDWIDTH
from patchprior.recurrence.sampling import sum_totals

BANDWIDTHS = 3.5, 5.0, 7.0, 10.0, DEFAULT_BANDWIDTH, 20.0
"""The `h` of `exp(-MSE / (2 h^2))`, in 8-bit intensity units."""
MEAN_MODES = {"means removed": True, "means kept": False}
GRID = SweepGrid(tuple(MEAN_MODES), "bandwidth (gray levels)", BANDWIDTHS, DEFAULT_BANDWIDTH)
SAMPLED_IMAGE_COUNT = 2
"""Each increment of the database is sampled by rows, at the cost of at most this many whole images."""
_WEIGHTS = np.exp(-BIN_ERRORS / (2 * np.square(BANDWIDTHS)[:, None]))


def run_density_sweep(config: ExperimentConfig) -> Sweep:
    """Measure the mean kernel value over the pyramid, without overlapping patches, and over each database."""
    job_results = run_database_jobs(config, "Fig. 6 sweep", _compute_totals, config.sizes.density_samples_per_bin)
    return summarize_sweep("Good neighbors per candidate.", job_results, len(config.test_images), GRID)


def compute_densities(
    luma: Array,
    corners: PatchCorners,
    external_lumas: Sequence[Array],
    database_sizes: Sequence[int],
    remove_mean: bool,
) -> dict[str, Array]:
    """Return the `(patches, BANDWIDTHS)` densities of the patches of `luma` at `corners`, by source."""
    queries, _ = extract_patches(luma, corners, PATCH_SIZE, remove_mean)

    def compute_density(histograms: DistanceHistograms) -> Array:
        return np.asarray(histograms.sum_weights(_WEIGHTS) / np.maximum(histograms.candidate_counts, 1)[:, None])

    histograms = DistanceHistograms(queries, corners, remove_mean)
    for level_index, level in enumerate(pyramid(luma)):
        histograms.add_candidates(level, vicinity=0 if level_index else PATCH_SIZE)
    densities = {"internal": compute_density(histograms)}
    patch_counts = [math.prod(np.subtract(image.shape, PATCH_SIZE - 1)) for image in external_lumas]
    neighbor_counts = np.zeros((len(queries), len(BANDWIDTHS)))
    for start, stop in itertools.pairwise([0, *database_sizes]):
        histograms = DistanceHistograms(queries, corners, remove_mean)
        for image in external_lumas[start:stop]:
            histograms.add_candidates(image, row_stride=math.ceil((stop - start) / SAMPLED_IMAGE_COUNT))
        neighbor_counts += compute_density(histograms) * sum(patch_counts[start:stop])
        densities[format_database_name(stop)] = neighbor_counts / sum(patch_counts[:stop])
    return densities


def _compute_totals(
    test_images: Sequence[ImageRecord],
    external_images: Sequence[ImageRecord],
    database_sizes: Sequence[int],
    samples_per_bin: int,
    seed: int,
) -> JobResult:
    """Return the density totals of one batch of `test_images`."""
    external_lumas = [record.load_luma() for record in external_images]

    def compute_image_totals(record: ImageRecord) -> JobResult:
        luma = record.load_luma()
        sample = sample_patches(luma, samples_per_bin, seed)
        modes = [
            compute_densities(luma, sample.corners, external_lumas, database_sizes, remove_mean)
            for remove_mean in MEAN_MODES.values()
        ]
        return sample.compute_totals(
            {f"density: {source}": np.stack([densities[source] for densities in modes], 1) for source in modes[0]}
        )

    return sum_totals(map(compute_image_totals, test_images))
