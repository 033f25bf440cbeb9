"""Fig. 9: non-local means on the central pixel, with one kernel for internal and external patches."""

import itertools
from collections.abc import Sequence
from functools import partial

import numpy as np

from patchprior._utils.typing import Array
from patchprior.experiments.base import GRADIENT_BIN_WIDTH, PATCH_CENTER_SLICES, ExperimentConfig, add_gaussian_noise
from patchprior.experiments.corpus import ImageRecord
from patchprior.experiments.databases import MAX_CONCURRENT_JOBS, split_into_batches
from patchprior.experiments.denoising import TRUNCATED_NEIGHBOR_COUNT, format_variant_name, select_database_sizes
from patchprior.experiments.runner import JobResult
from patchprior.experiments.sweeps.histograms import (
    NLM_BANDWIDTHS,
    NLM_KERNELS,
    DistanceHistograms,
    compute_nlm_weights,
)
from patchprior.experiments.sweeps.search_regions import denoise_central_pixels
from patchprior.experiments.sweeps.summary import Sweep, SweepGrid, subtract_baseline, summarize_sweep
from patchprior.patches.extraction import PatchCorners, extract_patches, sample_random_corners
from patchprior.patches.gradient import compute_patch_gradients
from patchprior.recurrence.intensity import PATCH_SIZE, create_image_rng
from patchprior.recurrence.sampling import StratifiedSample

SIGMAS = 15.0, 25.0
"""In 8-bit intensity units. Zontak and Irani 2011 use 15 in Section 3, and state none for Fig. 9."""
GRID = SweepGrid(
    [f"sigma {sigma:g}, {kernel}" for sigma in SIGMAS for kernel in NLM_KERNELS],
    "bandwidth (sigmas)",
    NLM_BANDWIDTHS,
    0.55,
)


def run_denoising_sweep(config: ExperimentConfig) -> Sweep:
    """Compare a 21x21 internal search with exhaustive searches of a small and a large database."""
    pixel_count = config.sizes.denoised_pixel_count
    jobs = [
        partial(_compute_totals, batch, config.external_images, pixel_count, config.seed)
        for batch in split_into_batches(config.test_images)
    ]
    job_results = config.runner.run_jobs("Fig. 9 sweep", jobs, MAX_CONCURRENT_JOBS)
    title = f"Non-local means at {pixel_count} random pixels of each image."
    return summarize_sweep(title, job_results, len(config.test_images), GRID)


def denoise_from_databases(queries: Array, external_lumas: Sequence[Array], sigma: float) -> dict[str, Array]:
    """Return `(patches, NLM_KERNELS, NLM_BANDWIDTHS)` estimates of the central pixels of `queries`, by source."""
    weights = compute_nlm_weights(sigma, noise_floor=sigma**2)
    histograms = DistanceHistograms(queries, PatchCorners(*np.zeros((2, len(queries)), int)))
    estimates = {}
    for start, stop in itertools.pairwise([0, *select_database_sizes(len(external_lumas))]):
        for image in external_lumas[start:stop]:
            histograms.add_candidates(image)
        for neighbor_count in (None, TRUNCATED_NEIGHBOR_COUNT):
            source = format_variant_name(stop, neighbor_count)
            estimates[source] = histograms.average_central_pixels(weights, neighbor_count)
    return estimates


def _compute_totals(
    test_images: Sequence[ImageRecord], external_images: Sequence[ImageRecord], pixel_count: int, seed: int
) -> JobResult:
    """Return the error totals of one batch of `test_images`. Pixels are sampled uniformly, as PSNR weights them."""
    external_lumas = [record.load_luma() for record in external_images]
    images = [record.load_luma() for record in test_images]
    samples = [
        (luma, sample_random_corners(luma.shape, PATCH_SIZE, pixel_count, create_image_rng(luma, seed)))
        for luma in images
    ]

    def estimate_pixels(sigma: float) -> dict[str, Array]:
        noisy_samples = [(add_gaussian_noise(luma, sigma, seed), corners) for luma, corners in samples]
        queries = [extract_patches(*sample, PATCH_SIZE, remove_mean=False)[0] for sample in noisy_samples]
        internal = np.concatenate([denoise_central_pixels(*sample, sigma, "21x21") for sample in noisy_samples])
        return {"internal": internal} | denoise_from_databases(np.concatenate(queries), external_lumas, sigma)

    estimates = [estimate_pixels(sigma) for sigma in SIGMAS]
    clean_pixels = np.concatenate([luma[PATCH_CENTER_SLICES][corners] for luma, corners in samples])
    measurements = {
        f"squared error: {source}": np.square(
            np.concatenate([by_source[source] for by_source in estimates], axis=1) - clean_pixels[:, None, None]
        )
        for source in estimates[0]
    }
    measurements |= subtract_baseline(measurements, "squared error", "internal")
    gradients = np.concatenate([compute_patch_gradients(luma, PATCH_SIZE)[corners] for luma, corners in samples])
    sample = StratifiedSample(gradients[None], GRADIENT_BIN_WIDTH, None, np.random.default_rng(seed))
    # `sample` treats these pixels as a whole population, with variance 0. The sums of squares bound the true variance.
    sums_of_squares = sample.compute_totals({name: np.square(values) for name, values in measurements.items()})
    return {**sample.compute_totals(measurements)} | {
        f"{name} variance": sums_of_squares[name] for name in measurements
    }
