"""Fig. 7 and 8: example-based prediction of an image from its half-resolution copy."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from patchprior.experiments.base import (
    INTENSITY_LABEL,
    PATCH_CENTER_SLICES,
    ExperimentConfig,
    ExperimentResult,
    MapGroup,
    sample_patches,
    summarize_by_gradient,
)
from patchprior.experiments.corpus import ImageRecord
from patchprior.experiments.databases import (
    MAX_CONCURRENT_JOBS,
    compute_patch_indices,
    format_database_name,
    list_source_names,
    run_database_jobs,
    sum_sample_totals,
)
from patchprior.experiments.examples import PatchPairs, crop_to_even_shape, match_examples
from patchprior.experiments.runner import JobResult
from patchprior.image.resampling import rescale_planes
from patchprior.recurrence.sampling import sum_totals
from patchprior.restoration.upscaling.predictor import (
    MIN_BANDWIDTH,
    predict_patches,
)
from patchprior.restoration.upscaling.upscale import upscale

PREVIEW_SIZE = 128
"""In pixels."""
MAX_UPSCALED_IMAGES = 12
MAX_EXAMPLE_IMAGES = 40


def run_prediction_experiment(config: ExperimentConfig) -> ExperimentResult:
    """Measure the error and the uncertainty of `predict_patches`, a weighted mean with an adaptive sigma (Fig. 7)."""
    job_results = run_database_jobs(config, "Fig. 7", _compute_totals, config.sizes.samples_per_bin)
    sources = list_source_names(config.database_sizes)
    series = [f"{quantity}: {source}" for quantity in ("prediction error", "uncertainty") for source in sources]
    return summarize_by_gradient(
        "2x prediction from nine examples, in squared 8-bit intensity units per pixel.",
        job_results,
        len(config.test_images),
        series,
    )


def run_upscaling_experiment(config: ExperimentConfig) -> ExperimentResult:
    """Compare `upscale` with internal and with external examples (Fig. 8)."""
    test_images = config.test_images[:MAX_UPSCALED_IMAGES]
    external_images = config.external_images[:MAX_EXAMPLE_IMAGES]
    job_results = config.runner.run_jobs(
        "Fig. 8",
        [partial(_evaluate_upscaling, record, external_images, config.sizes.crop_size) for record in test_images],
        MAX_CONCURRENT_JOBS,
    )
    sources = "bicubic", "internal", format_database_name(len(external_images))
    totals = sum_totals(
        {name: sums for name, sums in job_result.items() if sums.ndim == 1} for job_result in job_results
    )
    result = summarize_by_gradient(
        "2x upscaling.", [totals], len(test_images), [f"squared error: {source}" for source in sources]
    )
    return replace(
        result, maps=[MapGroup(INTENSITY_LABEL, {name: job_results[0][name] for name in ("truth", *sources)})]
    )


def _compute_totals(
    test_images: Sequence[ImageRecord],
    external_images: Sequence[ImageRecord],
    database_sizes: Sequence[int],
    samples_per_bin: int,
    seed: int,
) -> JobResult:
    """Return the prediction totals of one batch of `test_images`."""
    pairs = PatchPairs((record.load_luma() for record in test_images), remove_mean=True)
    samples = [
        sample_patches(low_resolution[0], samples_per_bin, seed) for low_resolution in pairs.low_resolution_images
    ]
    corners = [sample.corners for sample in samples]
    measurements = {}
    ground_truth = pairs.gather_originals(compute_patch_indices(pairs.low_resolution_atlas, corners))
    for source, matches in match_examples(pairs, corners, external_images, database_sizes).items():
        prediction = predict_patches(*matches, MIN_BANDWIDTH)
        measurements[f"prediction error: {source}"] = (
            prediction.compute_squared_error(ground_truth) / ground_truth.shape[1]
        )
        measurements[f"uncertainty: {source}"] = prediction.uncertainty / ground_truth.shape[1]
    return sum_sample_totals(samples, measurements)


def _evaluate_upscaling(record: ImageRecord, external_images: Sequence[ImageRecord], crop_size: int) -> JobResult:
    """Return the error totals and the previews of each upscaling method for one image."""
    ground_truth = crop_to_even_shape(record.load_luma(crop_size))
    low_resolution = rescale_planes(ground_truth[None], 0.5)[0]
    results = {
        "bicubic": rescale_planes(low_resolution[None], 2)[0],
        "internal": 255 * upscale(low_resolution / 255, 2, "internal"),
        format_database_name(len(external_images)): 255
        * upscale(low_resolution / 255, 2, [record.load_luma() / 255 for record in external_images]),
    }
    errors = {
        f"squared error: {name}": np.square(image - ground_truth)[PATCH_CENTER_SLICES].ravel()
        for name, image in results.items()
    }
    # The preview is centered on the largest error of bicubic interpolation.
    max_error_position = np.unravel_index(np.abs(results["bicubic"] - ground_truth).argmax(), ground_truth.shape)
    top, left = np.clip(
        np.subtract(max_error_position, PREVIEW_SIZE // 2),
        0,
        np.maximum(np.subtract(ground_truth.shape, PREVIEW_SIZE), 0),
    )
    previews = {
        name: image[top:, left:][:PREVIEW_SIZE, :PREVIEW_SIZE]
        for name, image in {"truth": ground_truth, **results}.items()
    }
    return {**sample_patches(ground_truth, None, 0).compute_totals(errors), **previews}
