"""Fig. 5: the internal nearest-neighbor error, by the size of the excluded vicinity."""

from functools import partial

import numpy as np

from patchprior.experiments.base import ExperimentConfig, sample_patches
from patchprior.experiments.corpus import ImageRecord
from patchprior.experiments.expressiveness import compute_internal_distances
from patchprior.experiments.runner import JobResult
from patchprior.experiments.sweeps.summary import Sweep, SweepGrid, summarize_sweep
from patchprior.image.resampling import pyramid
from patchprior.recurrence.intensity import PATCH_SIZE

VICINITIES = 1, 2, 5, 10
"""Candidates at a smaller Chebyshev distance, in pixels, are excluded. 1 excludes only the query."""
GRID = SweepGrid(("pyramid", "single scale"), "vicinity (px)", VICINITIES, PATCH_SIZE)


def run_vicinity_sweep(config: ExperimentConfig) -> Sweep:
    """Measure the internal error on the sample of `run_expressiveness_experiment`, whose external errors apply."""
    jobs = [
        partial(_compute_totals, record, config.sizes.samples_per_bin, config.seed) for record in config.test_images
    ]
    title = "The error of the nearest internal patch, with means removed."
    return summarize_sweep(title, config.runner.run_jobs("Fig. 5 sweep", jobs), len(jobs), GRID)


def _compute_totals(record: ImageRecord, samples_per_bin: int, seed: int) -> JobResult:
    luma = record.load_luma()
    sample = sample_patches(luma, samples_per_bin, seed)
    distances = np.stack(
        [compute_internal_distances(levels, sample.corners, VICINITIES, True) for levels in (pyramid(luma), [luma])], 1
    )
    return sample.compute_totals({"RMSE: internal": np.sqrt(distances) / PATCH_SIZE})
