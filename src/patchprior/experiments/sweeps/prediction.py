"""Fig. 7 and 8: prediction with the weights `exp(-SSD / (2 s^2))` for a constant `s`, with means kept and removed."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from patchprior._utils.typing import Array
from patchprior.experiments.base import INTENSITY_LABEL, PATCH_CENTER_SLICES, ExperimentConfig, MapGroup, sample_patches
from patchprior.experiments.corpus import ImageRecord
from patchprior.experiments.databases import (
    NeighborMatches,
    compute_patch_indices,
    run_database_jobs,
    sum_sample_totals,
)
from patchprior.experiments.examples import PatchPairs, match_examples
from patchprior.experiments.runner import JobResult
from patchprior.experiments.sweeps.summary import Sweep, SweepGrid, subtract_baseline, summarize_sweep
from patchprior.image.arrays import crop_center
from patchprior.image.resampling import rescale_planes
from patchprior.patches.extraction import PatchCorners, average_patches, extract_patches, make_grid_corners
from patchprior.patches.weighting import compute_gaussian_weights
from patchprior.recurrence.intensity import PATCH_SIZE
from patchprior.recurrence.sampling import sum_totals

SIGMAS = 3.0, 10.0, 30.0, 100.0
"""The `s` of `exp(-SSD / (2 s^2))`, in 8-bit intensity units."""
MEAN_MODES = {"means kept": False, "means removed": True}
GRID = SweepGrid(tuple(MEAN_MODES), "sigma (gray levels)", SIGMAS, 30.0)
MAX_TEST_IMAGES_PER_JOB = 100
MAX_UPSCALED_IMAGES = 6
LOW_RESOLUTION_CROP_SIZE = 32
"""Fig. 8 upscales a central crop of this size, in pixels. The internal examples come from the whole image."""


def run_prediction_sweep(config: ExperimentConfig) -> Sweep:
    """Measure the error and the uncertainty of each patch's prediction (Fig. 7)."""
    job_results = run_database_jobs(
        config,
        "Fig. 7 sweep",
        _compute_prediction_totals,
        config.sizes.prediction_samples_per_bin,
        MAX_TEST_IMAGES_PER_JOB,
    )
    title = "2x prediction from nine examples, in squared 8-bit intensity units per pixel."
    return summarize_sweep(title, job_results, len(config.test_images), GRID)


def run_upscaling_sweep(config: ExperimentConfig) -> Sweep:
    """Average the overlapping predictions into images, from internal examples and the largest database (Fig. 8)."""
    test_images = config.test_images[:MAX_UPSCALED_IMAGES]
    (job_result,) = config.runner.run_jobs(
        "Fig. 8 sweep", [partial(_compute_upscaling_totals, test_images, config.external_images)]
    )
    previews = {name: values for name, values in job_result.items() if values.ndim == 2}
    totals = {name: values for name, values in job_result.items() if name not in previews}
    title = f"2x upscaling of central crops of up to {LOW_RESOLUTION_CROP_SIZE} pixels, by averaged predictions."
    maps = [MapGroup(INTENSITY_LABEL, dict(sorted(previews.items(), reverse=True)))]
    return summarize_sweep(title, [totals], len(test_images), GRID, maps)


def predict_with_constant_sigmas(matches: NeighborMatches) -> tuple[Array, Array]:
    """Return the `(patches, SIGMAS, pixels)` weighted means of the candidates, and their mean weighted variances."""
    distances, candidates = matches
    weights = compute_gaussian_weights(distances[:, None].astype(float), np.array(SIGMAS)[:, None])
    means = weights @ candidates
    variances = weights @ np.square(candidates, dtype=float) - np.square(means)
    return means, np.maximum(variances.mean(axis=-1), 0)


def _compute_prediction_totals(
    test_images: Sequence[ImageRecord],
    external_images: Sequence[ImageRecord],
    database_sizes: Sequence[int],
    samples_per_bin: int,
    seed: int,
) -> JobResult:
    """Return the prediction totals of one batch of `test_images`."""
    images = [record.load_luma() for record in test_images]
    modes = []
    for remove_mean in MEAN_MODES.values():
        pairs = PatchPairs(images, remove_mean)
        samples = [sample_patches(planes[0], samples_per_bin, seed) for planes in pairs.low_resolution_images]
        corners = [sample.corners for sample in samples]
        ground_truth = pairs.gather_originals(compute_patch_indices(pairs.low_resolution_atlas, corners))
        by_name = {}
        for source, matches in match_examples(pairs, corners, external_images, database_sizes).items():
            means, by_name[f"uncertainty: {source}"] = predict_with_constant_sigmas(matches)
            by_name[f"prediction error: {source}"] = np.square(means - ground_truth[:, None]).mean(axis=-1)
        modes.append(by_name)
    measurements = {name: np.stack([by_name[name] for by_name in modes], 1) for name in modes[0]}
    for quantity in ("prediction error", "uncertainty"):
        measurements |= subtract_baseline(measurements, quantity, "internal")
    return sum_sample_totals(samples, measurements)


def _make_crop_corners(shape: tuple[int, ...]) -> PatchCorners:
    """Return the corners of all patches of the central crop."""
    tops, lefts = (
        crop_center(indices, LOW_RESOLUTION_CROP_SIZE - PATCH_SIZE + 1)
        for indices in np.indices(np.subtract(shape, PATCH_SIZE - 1).tolist())
    )
    return PatchCorners(tops.ravel(), lefts.ravel())


def _crop_high_resolution(image: Array, corners: PatchCorners) -> Array:
    """Return the region of `image` that the low-resolution patches at `corners` cover."""
    return image[*(slice(2 * indices[0], 2 * (indices[-1] + PATCH_SIZE)) for indices in corners)]


def _upscale_crops(
    pairs: PatchPairs, corners: Sequence[PatchCorners], external_images: Sequence[ImageRecord]
) -> list[dict[str, Array]]:
    """Return the `(SIGMAS, height, width)` upscaled crops of each image, by source."""
    source_matches = match_examples(pairs, corners, external_images, [len(external_images)])
    boundaries = np.cumsum([len(crop_corners.tops) for crop_corners in corners])[:-1]
    window = np.ones((2 * PATCH_SIZE, 2 * PATCH_SIZE), np.float32)
    crops: list[dict[str, Array]] = [{} for _ in corners]
    for source, matches in source_matches.items():
        for image_index, predictions in enumerate(np.split(predict_with_constant_sigmas(matches)[0], boundaries)):
            crop_corners = corners[image_index]
            (low_resolution,) = pairs.low_resolution_images[image_index]
            _, means = extract_patches(low_resolution, crop_corners, PATCH_SIZE, pairs.remove_mean)
            background = np.zeros_like(_crop_high_resolution(pairs.originals[image_index], crop_corners))
            grid = make_grid_corners(background.shape, 2 * PATCH_SIZE, 2)
            crops[image_index][source] = np.array(
                [
                    average_patches(background, grid, window, (patches + means).astype(np.float32).__getitem__)
                    for patches in predictions.swapaxes(0, 1)
                ]
            )
    return crops


def _compute_upscaling_totals(test_images: Sequence[ImageRecord], external_images: Sequence[ImageRecord]) -> JobResult:
    """Return the error totals of all `test_images`, and the previews of the first."""
    images = [record.load_luma() for record in test_images]
    modes = []
    for remove_mean in MEAN_MODES.values():
        pairs = PatchPairs(images, remove_mean)
        corners = [_make_crop_corners(planes.shape[1:]) for planes in pairs.low_resolution_images]
        modes.append(_upscale_crops(pairs, corners, external_images))
    image_totals = []
    previews: dict[str, Array] = {}
    for image_index, crop_corners in enumerate(corners):
        ground_truth = _crop_high_resolution(pairs.originals[image_index], crop_corners)
        results = {source: np.array([crops[image_index][source] for crops in modes]) for source in modes[0][0]}
        bicubic = _crop_high_resolution(rescale_planes(pairs.low_resolution_images[image_index], 2)[0], crop_corners)
        results["bicubic"] = np.broadcast_to(bicubic, results["internal"].shape)
        errors = {
            f"squared error: {source}": np.moveaxis(
                np.square(result - ground_truth)[..., *PATCH_CENTER_SLICES].reshape(*result.shape[:2], -1), -1, 0
            )
            for source, result in results.items()
        }
        image_totals.append(sample_patches(ground_truth, None, 0).compute_totals(errors))
        if image_index == 0:
            previews = {"truth": ground_truth} | {
                name: result[GRID.reference_index] for name, result in results.items()
            }
    return {**sum_totals(image_totals), **previews}
