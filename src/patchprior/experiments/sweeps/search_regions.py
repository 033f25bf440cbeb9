"""Fig. 2 and 3: non-local means on the central pixel, with one kernel for every search region."""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np

from patchprior._utils.parallelism import map_parallel, split_range
from patchprior._utils.typing import Array, Span
from patchprior.experiments.base import (
    INTENSITY_LABEL,
    PATCH_CENTER_SLICES,
    ExperimentConfig,
    MapGroup,
    add_gaussian_noise,
    sample_grid,
    sample_patches,
)
from patchprior.experiments.corpus import ImageRecord
from patchprior.experiments.runner import JobResult
from patchprior.experiments.search_regions import SIGMA
from patchprior.experiments.sweeps.histograms import (
    MAX_QUERIES_PER_BATCH,
    NLM_BANDWIDTHS,
    NLM_KERNELS,
    DistanceHistograms,
    compute_nlm_weights,
)
from patchprior.experiments.sweeps.summary import Sweep, SweepGrid, subtract_baseline, summarize_sweep
from patchprior.patches.extraction import PatchCorners, extract_patches
from patchprior.patches.gradient import compute_patch_gradients, estimate_clean_gradients
from patchprior.recurrence.intensity import PATCH_SIZE
from patchprior.recurrence.law import search_radius

GRID = SweepGrid(NLM_KERNELS, "bandwidth (sigmas)", NLM_BANDWIDTHS, 0.55)
# The regions and the neighbor count are those of Zontak and Irani 2011, Section 3.
SQUARE_RADII = {"21x21": 10, "201x201": 100, "whole image": math.inf}
ADAPTIVE_NEIGHBOR_COUNT = 64
MAX_BOUNDED_GRADIENT = 40
"""In 8-bit intensity units. Above it, the paper's adaptive region is the whole image."""
MAP_STRIDE = 3
"""In pixels."""


def run_best_region_sweep(config: ExperimentConfig) -> Sweep:
    """Find the search region with the minimum error at the pixels of one image (Fig. 2)."""
    job = partial(_compute_best_regions, config.test_images[0], config.sizes.crop_size, config.seed)
    (job_result,) = config.runner.run_jobs("Fig. 2 sweep", [job])
    totals = dict(job_result)
    maps = (
        MapGroup(INTENSITY_LABEL, {"noisy": totals.pop("noisy")}),
        MapGroup("", {"best region": totals.pop("best_region")}, tuple(SQUARE_RADII), MAP_STRIDE),
    )
    title = f"The best search region at sigma {SIGMA:g}, on every third row and column."
    return summarize_sweep(title, [totals], 1, GRID, maps)


def run_region_error_sweep(config: ExperimentConfig) -> Sweep:
    """Measure the error of local, global and adaptive search (Fig. 3)."""
    jobs = [
        partial(_compute_error_totals, record, config.sizes.samples_per_bin, config.seed)
        for record in config.test_images
    ]
    title = f"Non-local means at sigma {SIGMA:g}."
    return summarize_sweep(title, config.runner.run_jobs("Fig. 3 sweep", jobs), len(jobs), GRID)


def compute_search_radii(noisy: Array, sigma: float, region: str) -> Array:
    """Return each patch's radius in pixels. `region` is in `SQUARE_RADII`, `"adaptive"` or `"adaptive as printed"`."""
    if region in SQUARE_RADII:
        return np.broadcast_to(SQUARE_RADII[region], np.subtract(noisy.shape, PATCH_SIZE - 1))
    if region == "adaptive":
        return np.asarray(search_radius(ADAPTIVE_NEIGHBOR_COUNT, estimate_clean_gradients(noisy, PATCH_SIZE, sigma)))
    gradients = np.sqrt(np.maximum(compute_patch_gradients(noisy, PATCH_SIZE) ** 2 - sigma**2, 0))
    return np.where(gradients > MAX_BOUNDED_GRADIENT, math.inf, search_radius(ADAPTIVE_NEIGHBOR_COUNT, gradients))


def denoise_central_pixels(noisy: Array, corners: PatchCorners, sigma: float, region: str) -> Array:
    """Return `(patches, NLM_KERNELS, NLM_BANDWIDTHS)` estimates from the search region named `region`."""
    radii = compute_search_radii(noisy, sigma, region)[corners]
    weights = compute_nlm_weights(sigma, noise_floor=2 * sigma**2)

    def process_batch(span: Span) -> Array:
        batch_corners = corners.select(slice(*span))
        queries, _ = extract_patches(noisy, batch_corners, PATCH_SIZE, remove_mean=False)
        histograms = DistanceHistograms(queries, batch_corners)
        histograms.add_candidates(noisy, radii[slice(*span)], is_disk=region not in SQUARE_RADII, vicinity=1)
        query_weights = histograms.get_nearest_weights(weights)
        query_weights[:, NLM_KERNELS.index("own weight 1")] = 1
        return histograms.average_central_pixels(weights, query_weights=query_weights)

    return np.concatenate(map_parallel(process_batch, split_range(len(radii), MAX_QUERIES_PER_BATCH)))


def _compute_squared_errors(clean: Array, noisy: Array, corners: PatchCorners, regions: Sequence[str]) -> Array:
    """Return the errors as `(regions, patches, NLM_KERNELS, NLM_BANDWIDTHS)`."""
    estimates = np.array([denoise_central_pixels(noisy, corners, SIGMA, region) for region in regions])
    return np.asarray(np.square(estimates - clean[PATCH_CENTER_SLICES][corners][:, None, None]))


def _compute_best_regions(record: ImageRecord, crop_size: int, seed: int) -> JobResult:
    clean = record.load_luma(crop_size)
    noisy = add_gaussian_noise(clean, SIGMA, seed)
    corners, sample = sample_grid(clean, MAP_STRIDE)
    best_regions = _compute_squared_errors(clean, noisy, corners, tuple(SQUARE_RADII)).argmin(axis=0)
    is_best = {f"fraction where best: {name}": best_regions == index for index, name in enumerate(SQUARE_RADII)}
    region_map = best_regions[:, *GRID.reference_index].reshape(len(np.unique(corners.tops)), -1)
    return {**sample.compute_totals(is_best), "noisy": noisy, "best_region": region_map}


def _compute_error_totals(record: ImageRecord, samples_per_bin: int, seed: int) -> JobResult:
    clean = record.load_luma()
    sample = sample_patches(clean, samples_per_bin, seed)
    regions = "21x21", "whole image", "adaptive", "adaptive as printed"
    errors = _compute_squared_errors(clean, add_gaussian_noise(clean, SIGMA, seed), sample.corners, regions)
    measurements = {f"squared error: {region}": values for region, values in zip(regions, errors, strict=True)}
    return sample.compute_totals(measurements | subtract_baseline(measurements, "squared error", "21x21"))
