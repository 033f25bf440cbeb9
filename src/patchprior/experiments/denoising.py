"""Fig. 9: non-local means with patches from the noisy image and from clean external images."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from patchprior._utils.typing import Array
from patchprior.experiments.base import (
    GRADIENT_BIN_WIDTH,
    INTENSITY_LABEL,
    ExperimentConfig,
    ExperimentResult,
    MapGroup,
    add_gaussian_noise,
    summarize_by_gradient,
)
from patchprior.experiments.corpus import ImageRecord
from patchprior.experiments.databases import format_database_name, split_into_batches
from patchprior.experiments.runner import JobResult
from patchprior.image.arrays import crop_center
from patchprior.patches.gradient import compute_patch_gradients
from patchprior.priors.external_nlm import ExternalMeans
from patchprior.priors.nlm import NonLocalMeans
from patchprior.recurrence.intensity import PATCH_SIZE, create_image_rng
from patchprior.recurrence.sampling import StratifiedSample

SIGMA = 25.0
"""In 8-bit intensity units."""
SMALL_DATABASE_SIZE = 3
TRUNCATED_NEIGHBOR_COUNT = 1000
MAX_TEST_IMAGES_PER_JOB = 100
EVALUATION_SIZE = 16
"""Errors are measured on one square of this size, in pixels, from each image."""
HALO = PATCH_SIZE - 1
"""Pixels around that square, so that a crop contains every patch that overlaps it."""
CROP_SIZE = EVALUATION_SIZE + 2 * HALO
PREVIEW_SIZE = 96
"""In pixels."""


def run_denoising_experiment(config: ExperimentConfig) -> ExperimentResult:
    """Compare internal search with a small and a large database, using all patches and only the nearest ones."""
    external_images = config.external_images
    database_sizes = select_database_sizes(len(external_images))
    variants: list[tuple[Sequence[ImageRecord], int | None]] = [((), None)]
    variants += itertools.product([external_images[:size] for size in database_sizes], (None, TRUNCATED_NEIGHBOR_COUNT))
    batches = split_into_batches(config.test_images, MAX_TEST_IMAGES_PER_JOB)
    preview_size = min(PREVIEW_SIZE, config.sizes.crop_size // 2)
    jobs = [
        partial(_compute_totals, batch, *variant, preview_size, config.seed)
        for variant in variants
        for batch in batches
    ]
    job_results = config.runner.run_jobs("Fig. 9", jobs, max_concurrency=1)
    batch_results = [
        {key: values for job_result in job_results[batch_index :: len(batches)] for key, values in job_result.items()}
        for batch_index in range(len(batches))
    ]
    batch_totals = ({key: values for key, values in arrays.items() if values.ndim == 1} for arrays in batch_results)
    names = [format_variant_name(len(images), neighbor_count) for images, neighbor_count in variants]
    title = f"Non-local means at sigma {SIGMA:g}, on one random {EVALUATION_SIZE}x{EVALUATION_SIZE} crop of each image."
    series = [f"squared error: {name}" for name in names]
    result = summarize_by_gradient(title, batch_totals, len(config.test_images), series)
    psnr = {f"PSNR: {name}": 10 * math.log10(255**2 / result.metrics[f"squared error: {name} (all)"]) for name in names}
    previews = MapGroup(INTENSITY_LABEL, {name: batch_results[0][name] for name in ("noisy", *names)})
    return replace(result, metrics={**result.metrics, **psnr}, maps=[previews])


def select_database_sizes(image_count: int) -> list[int]:
    """Return the distinct sizes of the small database and of the one with all `image_count` images."""
    return sorted({min(SMALL_DATABASE_SIZE, image_count), image_count})


def format_variant_name(database_size: int, neighbor_count: int | None) -> str:
    """Return the source name of a variant in column headers. A `database_size` of 0 is the internal search."""
    if not database_size:
        return "internal"
    selection = f"{neighbor_count} nearest" if neighbor_count else "all"
    return f"{format_database_name(database_size)}, {selection}"


def _compute_totals(
    test_images: Sequence[ImageRecord],
    external_images: Sequence[ImageRecord],
    neighbor_count: int | None,
    preview_size: int,
    seed: int,
) -> JobResult:
    """Return the error totals and the preview of one variant on one batch of `test_images`."""
    clean = [record.load_luma() for record in test_images]
    noisy = [add_gaussian_noise(luma, SIGMA, seed) for luma in clean]
    corners = [create_image_rng(luma, seed).integers(np.subtract(luma.shape, CROP_SIZE - 1), size=2) for luma in clean]

    def stack_crops(images: Sequence[Array]) -> Array:
        crops = [image[top:, left:][:CROP_SIZE, :CROP_SIZE] for image, (top, left) in zip(images, corners, strict=True)]
        return np.concatenate(crops)

    def remove_halos(crops: Array) -> Array:
        return crops.reshape(-1, CROP_SIZE, CROP_SIZE)[:, HALO:-HALO, HALO:-HALO].reshape(1, -1)

    noisy_preview = crop_center(noisy[0], preview_size)
    if external_images:
        prior = ExternalMeans([record.load_luma() for record in external_images], neighbor_count)
        denoised_crops = prior(stack_crops(noisy), SIGMA)
        preview = prior(noisy_preview, SIGMA)
    else:
        denoised = [NonLocalMeans()(luma, SIGMA) for luma in noisy]
        denoised_crops = stack_crops(denoised)
        preview = crop_center(denoised[0], preview_size)
    gradients = stack_crops([np.pad(compute_patch_gradients(luma, PATCH_SIZE), PATCH_SIZE // 2) for luma in clean])
    sample = StratifiedSample(remove_halos(gradients), GRADIENT_BIN_WIDTH, None, np.random.default_rng(seed))
    name = format_variant_name(len(external_images), neighbor_count)
    squared_errors = np.square(remove_halos(denoised_crops - stack_crops(clean))).ravel()
    return {**sample.compute_totals({f"squared error: {name}": squared_errors}), name: preview, "noisy": noisy_preview}
