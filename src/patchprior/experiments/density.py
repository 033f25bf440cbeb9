"""Fig. 6: patch density within an image and in external databases."""

from collections.abc import Sequence

import numpy as np

from patchprior._utils.typing import Array
from patchprior.backends.cpu.search.atlas import PatchAtlas
from patchprior.experiments.base import ExperimentConfig, ExperimentResult, sample_patches, summarize_by_gradient
from patchprior.experiments.corpus import ImageRecord
from patchprior.experiments.databases import (
    compute_patch_indices,
    format_database_name,
    list_source_names,
    run_database_jobs,
    sum_sample_totals,
)
from patchprior.experiments.runner import JobResult
from patchprior.patches.weighted_means import PatchMeanEstimator
from patchprior.recurrence.intensity import PATCH_SIZE
from patchprior.recurrence.measurement import DEFAULT_BANDWIDTH
from patchprior.recurrence.parzen import compute_parzen_sums
from patchprior.recurrence.sampling import StratifiedSample

MAX_SAMPLES_PER_STRATUM = 1 << 15
OVERLAP_RADIUS = 6.0
"""In pixels. Overlapping 5x5 patches are at most `4 * sqrt(2)` apart."""


def run_density_experiment(config: ExperimentConfig) -> ExperimentResult:
    """Measure the mean of `exp(-MSE / (2 h^2))` over each whole image and over each database."""
    job_results = run_database_jobs(config, "Fig. 6", _compute_totals, config.sizes.samples_per_bin, max_batch_size=50)
    series = [f"density: {source}" for source in list_source_names(config.database_sizes)]
    title = (
        f"Good neighbors per candidate, from up to {MAX_SAMPLES_PER_STRATUM:,} external patches per contrast stratum."
    )
    return summarize_by_gradient(title, job_results, len(config.test_images), series)


def _compute_internal_density(luma: Array, sample: StratifiedSample) -> Array:
    """Return each sampled patch's density within `luma`, excluding overlapping patches."""
    sums, patch_counts = compute_parzen_sums(
        luma, sample.corners, luma, np.array([OVERLAP_RADIUS, np.inf]), DEFAULT_BANDWIDTH, None
    )
    return np.asarray(np.maximum(np.diff(sums), 0) / np.diff(patch_counts)).ravel()


def _compute_totals(
    test_images: Sequence[ImageRecord],
    external_images: Sequence[ImageRecord],
    database_sizes: Sequence[int],
    samples_per_bin: int,
    seed: int,
) -> JobResult:
    """Return the density totals of one batch of `test_images`."""
    images = [record.load_luma() for record in test_images]
    samples = [sample_patches(luma, samples_per_bin, seed) for luma in images]
    measurements = {
        "density: internal": np.concatenate(list(map(_compute_internal_density, images, samples, strict=True)))
    }
    atlas = PatchAtlas([luma[None] for luma in images], PATCH_SIZE, remove_mean=False)
    queries = atlas.gather_patches(compute_patch_indices(atlas, [sample.corners for sample in samples]))[:, 0]
    external_planes = [record.load_luma()[None] for record in external_images]
    for database_size in database_sizes:
        estimator = PatchMeanEstimator(
            PatchAtlas(external_planes[:database_size], PATCH_SIZE, remove_mean=False), DEFAULT_BANDWIDTH * PATCH_SIZE
        )
        measurements[f"density: {format_database_name(database_size)}"] = (
            np.exp(estimator.estimate_means(queries, 0, MAX_SAMPLES_PER_STRATUM).log_total_weight)
            / estimator.patch_count
        )
    return sum_sample_totals(samples, measurements)
