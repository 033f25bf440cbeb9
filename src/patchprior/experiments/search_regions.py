"""Fig. 2 and 3: the error of non-local means by search region."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial

import numpy as np

from patchprior._utils.typing import Array
from patchprior.experiments.base import (
    INTENSITY_LABEL,
    PATCH_CENTER_SLICES,
    ExperimentConfig,
    ExperimentResult,
    MapGroup,
    add_gaussian_noise,
    sample_patches,
    summarize_by_gradient,
)
from patchprior.experiments.corpus import ImageRecord
from patchprior.experiments.runner import JobResult
from patchprior.priors.nlm import NonLocalMeans

SIGMA = 15.0
"""In 8-bit intensity units."""
# The keys are in released column names of the CSV files.
_REGION_PRIORS = {
    "21x21": NonLocalMeans(),
    "201x201": NonLocalMeans(radius=100, bandwidth=0.25),
    "whole picture": NonLocalMeans(radius="whole"),
}
NLM_VARIANTS = {
    "local": NonLocalMeans(),
    "global": NonLocalMeans(radius="whole"),
    "adaptive": NonLocalMeans(radius="adaptive", data_range=255, exact=True),
    "small window": NonLocalMeans(radius=3, window="disc", bandwidth=0.9),
}


def run_best_region_experiment(config: ExperimentConfig) -> ExperimentResult:
    """Map the search region with the minimum error at each pixel of one image (Fig. 2)."""
    (job_result,) = config.runner.run_jobs(
        "Fig. 2", [partial(_compute_best_regions, config.test_images[0], config.sizes.crop_size, config.seed)]
    )
    series = [f"share of pixels where best: {name}" for name in _REGION_PRIORS]
    maps = (
        MapGroup(INTENSITY_LABEL, {"noisy": job_result["noisy"]}),
        MapGroup("", {"best region": job_result["best_region"]}, tuple(_REGION_PRIORS)),
    )
    return replace(
        summarize_by_gradient(f"The best search region at sigma {SIGMA:g}.", [job_result], 1, series), maps=maps
    )


def run_region_error_experiment(config: ExperimentConfig) -> ExperimentResult:
    """Measure the error of each of `NLM_VARIANTS` (Fig. 3)."""
    jobs = [
        partial(_compute_error_totals, record, config.sizes.crop_size, config.seed) for record in config.test_images
    ]
    job_results = config.runner.run_jobs("Fig. 3", jobs)
    series = [f"squared error: {name}" for name in NLM_VARIANTS]
    result = summarize_by_gradient(f"Non-local means at sigma {SIGMA:g}.", job_results, len(jobs), series)
    psnr = np.mean([job_result["psnr"] for job_result in job_results], axis=0).tolist()
    return replace(
        result,
        metrics={**result.metrics, **{f"PSNR: {name}": value for name, value in zip(NLM_VARIANTS, psnr, strict=True)}},
    )


def _compute_squared_errors(clean: Array, noisy: Array, priors: Mapping[str, NonLocalMeans]) -> Array:
    return np.array([np.square(prior(noisy, SIGMA) - clean) for prior in priors.values()])


def _compute_best_regions(record: ImageRecord, crop_size: int, seed: int) -> JobResult:
    clean = record.load_luma(crop_size)
    noisy = add_gaussian_noise(clean, SIGMA, seed)
    best_region = _compute_squared_errors(clean, noisy, _REGION_PRIORS).argmin(axis=0)
    is_best = {
        f"share of pixels where best: {name}": best_region[PATCH_CENTER_SLICES].ravel() == region_index
        for region_index, name in enumerate(_REGION_PRIORS)
    }
    return {**sample_patches(clean, None, seed).compute_totals(is_best), "noisy": noisy, "best_region": best_region}


def _compute_error_totals(record: ImageRecord, crop_size: int, seed: int) -> JobResult:
    clean = record.load_luma(crop_size)
    errors = _compute_squared_errors(clean, add_gaussian_noise(clean, SIGMA, seed), NLM_VARIANTS)
    measurements = {
        f"squared error: {name}": error[PATCH_CENTER_SLICES].ravel()
        for name, error in zip(NLM_VARIANTS, errors, strict=True)
    }
    return {
        **sample_patches(clean, None, seed).compute_totals(measurements),
        "psnr": 10 * np.log10(255**2 / errors.mean((1, 2))),
    }
