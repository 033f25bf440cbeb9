import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

from patchprior.experiments.sweeps.histograms import BIN_ERRORS, NLM_BANDWIDTHS, DistanceHistograms
from patchprior.experiments.sweeps.search_regions import compute_search_radii, denoise_central_pixels
from patchprior.patches.extraction import PatchCorners, extract_patches

CORNERS = PatchCorners(np.array([0, 9, 25, 14]), np.array([0, 20, 40, 3]))


@pytest.fixture
def image(rng):
    return rng.normal(120, 25, (30, 45)).astype(np.float32)


def compute_reference_errors(image, top, left, remove_mean=False):
    """Return the MSE of every patch against the one at `(top, left)`, and its absolute offsets."""
    patches = sliding_window_view(image.astype(float), (5, 5))
    differences = patches - patches[top, left]
    errors = differences.var(axis=(2, 3)) if remove_mean else np.square(differences).mean(axis=(2, 3))
    rows, columns = np.indices(errors.shape)
    return errors, np.abs(rows - top), np.abs(columns - left)


@pytest.mark.parametrize("remove_mean", [False, True])
@pytest.mark.parametrize(
    ("radius", "is_disk", "vicinity", "row_stride"),
    [(np.inf, False, 0, 1), (np.inf, True, 5, 1), (10, False, 1, 1), (7.5, True, 2, 3), (2, False, 5, 1)],
)
def test_kernel_sums_match_brute_force(image, remove_mean, radius, is_disk, vicinity, row_stride):
    histograms = DistanceHistograms(extract_patches(image, CORNERS, 5, remove_mean)[0], CORNERS, remove_mean)
    histograms.add_candidates(image, radius, is_disk, vicinity, row_stride)
    weight_sums = histograms.sum_weights(np.exp(-BIN_ERRORS / 400))
    for query_index, corner in enumerate(zip(*CORNERS, strict=True)):
        errors, dy, dx = compute_reference_errors(image, *corner, remove_mean)
        distances = np.hypot(dy, dx) if is_disk else np.maximum(dy, dx)
        is_candidate = (distances <= radius) & (np.maximum(dy, dx) >= vicinity) & (dy % row_stride == 0)
        assert histograms.candidate_counts[query_index] == is_candidate.sum()
        assert weight_sums[query_index] == pytest.approx(np.exp(-errors[is_candidate] / 400).sum(), rel=1e-3)


def test_rounding_error_of_a_large_mean_loses_no_candidate(rng):
    histograms = DistanceHistograms(np.zeros((4, 25), np.float32), CORNERS, remove_mean=True)
    histograms.add_candidates(rng.normal(30_000, 1, (30, 45)).astype(np.float32))
    np.testing.assert_array_equal(histograms.sum_weights(np.ones_like(BIN_ERRORS)), 26 * 41)


def test_truncated_mean_uses_only_the_nearest_candidates():
    histograms = DistanceHistograms(np.full((4, 25), 100, np.float32), CORNERS)
    for intensity in (130, 110, 120):
        histograms.add_candidates(np.full((6, 9), intensity, np.float32))  # 10 patches.
    uniform_weights = np.ones_like(BIN_ERRORS)
    assert histograms.average_central_pixels(uniform_weights) == pytest.approx(120)
    assert histograms.average_central_pixels(uniform_weights, 15) == pytest.approx((10 * 110 + 5 * 120) / 15)


def test_query_without_a_candidate_in_range_keeps_its_pixel():
    histograms = DistanceHistograms(np.full((4, 25), 7, np.float32), CORNERS)
    histograms.add_candidates(np.full((6, 9), 255, np.float32))
    assert histograms.average_central_pixels(np.ones_like(BIN_ERRORS)) == pytest.approx(7)


@pytest.mark.parametrize(("region", "radius"), [("21x21", 10), ("whole image", np.inf)])
def test_central_pixel_nlm_matches_brute_force(image, region, radius):
    sigma = 25
    estimates = denoise_central_pixels(image, CORNERS, sigma, region)
    for query_index, corner in enumerate(zip(*CORNERS, strict=True)):
        errors, dy, dx = compute_reference_errors(image, *corner)
        errors[(np.maximum(dy, dx) > radius) | (dy + dx == 0)] = np.inf
        kernels = (2 * sigma**2, errors.min()), (0, errors.min()), (2 * sigma**2, 0)
        for kernel_index, (noise_floor, own_error) in enumerate(kernels):
            errors[corner] = own_error
            for bandwidth, estimate in zip(NLM_BANDWIDTHS, estimates[query_index, kernel_index], strict=True):
                weights = np.exp(-np.maximum(errors - noise_floor, 0) / (bandwidth * sigma) ** 2)
                assert estimate == pytest.approx(np.average(image[2:-2, 2:-2], weights=weights), abs=0.2)


@pytest.mark.parametrize(
    ("region", "slope", "expected_radius"),
    [
        ("adaptive", np.sqrt(40**2 + np.pi / 4 * 15**2), 125.7),
        ("adaptive as printed", np.hypot(39.999, 15), 125.7),
        ("adaptive as printed", np.hypot(41, 15), np.inf),
    ],
)
def test_adaptive_radius_follows_the_noise_corrected_gradient(region, slope, expected_radius):
    ramp = slope * np.indices((8, 8))[1]
    assert compute_search_radii(ramp, 15, region) == pytest.approx(expected_radius, abs=0.1)
