"""The contract that every registered prior satisfies."""

import multiprocessing
import warnings
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest

import patchprior
from patchprior import InputError, idealize
from patchprior.priors.registry import PRIORS
from tests.helpers import add_gaussian_noise, compute_psnr

denoise = partial(patchprior.denoise, data_range=255)
pytestmark = pytest.mark.parametrize("prior", PRIORS)


@pytest.mark.parametrize("image_fixture", ["gray_image", "color_image"])
@pytest.mark.parametrize(("sigma", "min_psnr_gain"), [(2, 0), (5, 0.5), (25, 5), (75, 9)])
def test_removes_noise(prior, image_fixture, sigma, min_psnr_gain, request):
    clean = request.getfixturevalue(image_fixture)
    noisy = add_gaussian_noise(clean, sigma)
    assert compute_psnr(denoise(noisy, sigma, prior), clean) > compute_psnr(noisy, clean) + min_psnr_gain


@pytest.mark.parametrize(
    "shape", [(1, 1), (2, 2), (1, 40), (40, 1), (7, 5), (37, 53), (9, 1100), (9, 9, 1), (2, 2, 3), (9, 8, 2), (9, 9, 5)]
)
def test_accepts_small_and_multichannel_shapes(prior, shape, rng):
    noisy = rng.normal(100, 10, shape)
    result = denoise(noisy, 10, prior, channels="independent" if shape[2:] == (2,) else "auto")
    assert result.shape == shape
    assert np.abs(result - 100).max() < 45
    # Reflecting a single row or column replicates its noise, which BM3D's 2-D blocks then mostly retain.
    max_std_ratio = 1.0 if 1 in shape[:2] else 0.8
    assert noisy.size < 30 or result.std() < max_std_ratio * noisy.std()


@pytest.mark.parametrize("dtype", ["u1", "u2", ">u2", "i2", "i4", "i8", "f2", "f4", "f8"])
def test_preserves_dtype_and_does_not_modify_input(prior, dtype, gray_image):
    noisy = add_gaussian_noise(gray_image, 10).clip(0, 255).round()
    image = noisy.astype(dtype)
    image.flags.writeable = False
    result = denoise(image, 10, prior)
    assert result.dtype == image.dtype
    assert compute_psnr(result, denoise(noisy, 10, prior)) > 52
    np.testing.assert_array_equal(image, noisy)


@pytest.mark.parametrize(("scale", "offset"), [(1 / 255, 0), (16, 30000), (1e-11, 0), (1, -500), (1e20, 0)])
def test_is_equivariant_to_scale_and_offset(prior, scale, offset, color_image):
    noisy = add_gaussian_noise(color_image, 20).astype(float)
    result = (denoise(scale * noisy + offset, scale * 20, prior, data_range=scale * 255) - offset) / scale
    assert compute_psnr(result, denoise(noisy, 20, prior)) > 62


def test_result_is_independent_of_memory_layout(prior, color_image):
    strided_view = np.asfortranarray(add_gaussian_noise(color_image, 20))[::-1, ::2]
    np.testing.assert_array_equal(denoise(strided_view, 20, prior), denoise(strided_view.copy(), 20, prior))


def test_result_is_independent_of_thread_count(prior, gray_image):
    noisy = add_gaussian_noise(np.tile(gray_image, (4, 4)), 25)
    np.testing.assert_array_equal(denoise(noisy, 25, prior, workers=1), denoise(noisy, 25, prior, workers=2))


def test_concurrent_and_forked_calls_return_identical_results(prior, gray_image):
    noisy = add_gaussian_noise(np.tile(gray_image, (2, 2)), 25)
    expected = denoise(noisy, 25, prior)
    with ThreadPoolExecutor(4) as executor:
        results = list(executor.map(lambda _: denoise(noisy, 25, prior), range(4)))
    with warnings.catch_warnings(action="ignore"), multiprocessing.get_context("fork").Pool(1) as pool:
        results.append(pool.apply_async(denoise, (noisy, 25, prior)).get(timeout=120))
    assert all(np.array_equal(result, expected) for result in results)


def test_preserves_alpha_channel(prior, color_image, rng):
    image = np.dstack([color_image, rng.integers(1, 256, color_image.shape[:2], np.uint8)])
    np.testing.assert_array_equal(
        denoise(image, 20, prior), np.dstack([denoise(color_image, 20, prior), image[..., 3]])
    )


def test_grayscale_stored_as_rgb_matches_grayscale_result(prior, gray_image):
    noisy = add_gaussian_noise(gray_image, 20)
    np.testing.assert_array_equal(
        denoise(np.dstack([noisy] * 3), 20, prior), np.dstack([denoise(noisy, 20, prior)] * 3)
    )


def test_zero_sigma_or_constant_image_returns_input(prior, gray_image):
    np.testing.assert_array_equal(denoise(gray_image, 0, prior), gray_image)
    np.testing.assert_allclose(denoise(np.full((20, 30), 0.3), 0.1, prior), 0.3, rtol=1e-5)


def test_nan_pixels_are_preserved_and_do_not_propagate(prior, gray_image):
    noisy = add_gaussian_noise(gray_image, 20)
    noisy[10:14, 20:30] = np.nan
    result = denoise(noisy, 20, prior)
    is_valid = ~np.isnan(noisy)
    np.testing.assert_array_equal(np.isnan(result), ~is_valid)
    assert compute_psnr(result[is_valid], gray_image[is_valid]) > 27


def test_preserves_outlier_and_denoises_background(prior, rng):
    image = rng.normal(0, 1, (64, 64))
    image[30, 30] = 1e6
    result = denoise(image, 1, prior)
    assert result[30, 30] == pytest.approx(1e6, rel=1e-3)
    assert result[:16].std() < 0.5


@pytest.mark.parametrize(
    ("image", "sigma", "message"),
    [
        (np.zeros((9, 9)), -1, "sigma must be"),
        (np.zeros((9, 9)), np.nan, "sigma must be"),
        (np.zeros(9), 1, "shape"),
        (np.zeros((0, 9)), 1, "nonempty"),
        (np.zeros((3, 20, 20)), 1, "channels-first"),
        (np.full((2, 3), np.inf), 1, "6 infinite"),
        ("photo.jpg", 1, "read_image"),
    ],
)
def test_invalid_input_raises_input_error(prior, image, sigma, message):
    with pytest.raises(InputError, match=message):
        denoise(image, sigma, prior)


def test_border_error_is_comparable_to_interior_error(prior):
    clean = np.add.outer(np.linspace(60, 120, 96), np.linspace(0, 60, 96))
    squared_errors = np.mean(
        [(denoise(add_gaussian_noise(clean, 20, seed), 20, prior) - clean) ** 2 for seed in range(3)], axis=0
    )
    is_border = np.pad(np.zeros((90, 90), bool), 3, constant_values=True)
    assert squared_errors[is_border].mean() < max(3 * squared_errors[~is_border].mean(), 20)


def test_idealization_has_gain_and_preserves_contrast_without_folds(prior, gray_image):
    gain, contrast, folded = idealize(gray_image, prior, 25).validate()
    assert gain > 0.2  # About twice the gain of a Gaussian blur.
    assert contrast > 0.85
    assert folded == 0
