from functools import partial

import numpy as np
import pytest
from scipy import ndimage
from skimage import data

import patchprior
from patchprior import InputError, estimate_blur_kernel
from patchprior.restoration.deblurring.spectrum import estimate_noise_levels
from tests.helpers import add_gaussian_noise, compute_psnr

deblur_tv = partial(patchprior.deblur, prior="tv")
CROP = np.s_[90:210, 170:310]


@pytest.fixture
def shake_kernel():
    """An asymmetric path, so that a flipped or transposed kernel fails."""
    kernel = np.zeros((11, 11))
    kernel[3, 2:8] = 1
    kernel[4:9, 7] = 1
    return kernel / kernel.sum()


def blur_camera(kernel, sigma=1):
    """Return a crop and its blur, which depends on the scene outside it."""
    sharp = data.camera().astype(float)
    return sharp[CROP], add_gaussian_noise(ndimage.convolve(sharp, kernel)[CROP], sigma)


@pytest.mark.parametrize("prior", ["auto", "bm3d-fast", "tv"])
def test_deblur_increases_psnr_in_interior_and_at_border(shake_kernel, prior):
    sharp, blurred = blur_camera(shake_kernel)
    is_border = ~np.pad(np.ones(np.subtract(sharp.shape, 12), bool), 6)
    restored = patchprior.deblur(blurred, shake_kernel, prior=prior)
    assert compute_psnr(restored, sharp) > compute_psnr(blurred, sharp) + 9
    assert compute_psnr(restored[is_border], sharp[is_border]) > compute_psnr(blurred[is_border], sharp[is_border]) + 3


def test_deblur_does_not_ring_beside_bright_object_outside_image(shake_kernel):
    scene = np.full((64, 74), 50.0)
    scene[:, :8] = 250
    scene[20:40, 45:60] = 120
    blurred = add_gaussian_noise(ndimage.convolve(scene, shake_kernel)[:, 8:], 0.5)
    restored = patchprior.deblur(blurred, shake_kernel, prior="bm3d-fast")
    assert np.abs(restored[:, 2:30] - 50).max() < 10


def test_deblur_uses_origin_of_ndimage_for_even_kernel():
    kernel = np.ones((4, 6)) / 24
    sharp, blurred = blur_camera(kernel)
    assert compute_psnr(deblur_tv(blurred, kernel, 1), sharp) > compute_psnr(blurred, sharp) + 5


def test_deblur_accepts_width_array_and_file_as_kernel(gray_image, tmp_path):
    kernel = ndimage.gaussian_filter(np.pad([[7.0]], 6), 1.5, mode="constant")
    patchprior.write_image(tmp_path / "kernel.tif", kernel)
    blurred = ndimage.gaussian_filter(gray_image, 1.5)
    expected = deblur_tv(blurred, 1.5)
    assert compute_psnr(expected, gray_image) > compute_psnr(blurred, gray_image) + 3
    np.testing.assert_allclose(deblur_tv(blurred, kernel), expected, atol=1)
    np.testing.assert_allclose(deblur_tv(blurred, tmp_path / "kernel.tif"), expected, atol=1)


@pytest.mark.parametrize("sigma", [2, 10])
@pytest.mark.parametrize("correlation_width", [0, 0.6])
def test_estimate_noise_levels_recovers_low_frequency_noise(shake_kernel, rng, sigma, correlation_width):
    _, blurred = blur_camera(shake_kernel, 0)
    noise = ndimage.gaussian_filter(rng.normal(0, sigma, blurred.shape), correlation_width)
    assert estimate_noise_levels((blurred + noise)[None], shake_kernel).noise_sigma == pytest.approx(sigma, rel=0.5)


def test_deblur_is_equivariant_to_affine_intensity_change(shake_kernel):
    blurred = blur_camera(shake_kernel)[1].astype(float)
    restored = (deblur_tv(1e-9 * blurred - 1e-6, shake_kernel) + 1e-6) / 1e-9
    assert compute_psnr(restored, deblur_tv(blurred, shake_kernel)) > 55


def test_deblur_preserves_missing_pixels_without_ringing(shake_kernel):
    sharp, blurred = blur_camera(shake_kernel)
    blurred[40:60, 50:80] = np.nan
    restored = deblur_tv(blurred, shake_kernel)
    is_valid = ~np.isnan(blurred)
    np.testing.assert_array_equal(np.isnan(restored), ~is_valid)
    assert compute_psnr(restored[is_valid], sharp[is_valid]) > compute_psnr(blurred[is_valid], sharp[is_valid]) + 8


def test_deblur_tiles_match_whole_image(shake_kernel, monkeypatch):
    sharp, blurred = blur_camera(shake_kernel)
    expected_psnr = compute_psnr(deblur_tv(blurred, shake_kernel), sharp)
    monkeypatch.setattr("patchprior.restoration.deblurring.deconvolution.TILE_SIZE", 70)
    assert compute_psnr(deblur_tv(blurred, shake_kernel), sharp) == pytest.approx(expected_psnr, abs=0.1)


@pytest.mark.parametrize("kernel", [None, 3])
@pytest.mark.parametrize("shape", [(1, 1), (1, 9), (3, 4, 1), (25, 24, 3)])
def test_deblur_accepts_small_and_constant_images(rng, shape, kernel):
    constant = np.full(shape, 3000, np.uint16)
    np.testing.assert_array_equal(deblur_tv(constant, kernel), constant, strict=True)
    restored = deblur_tv(rng.random(shape), kernel)
    assert restored.shape == shape
    assert np.abs(restored - 0.5).max() < 1.5


def test_estimate_blur_kernel_recovers_camera_shake(shake_kernel):
    _, blurred = blur_camera(shake_kernel)
    kernel = estimate_blur_kernel(blurred, 15)
    similarity = ndimage.correlate(kernel, shake_kernel).max() / np.linalg.norm(kernel) / np.linalg.norm(shake_kernel)
    assert kernel.shape == (15, 15)
    assert kernel.min() >= 0
    assert kernel.sum() == pytest.approx(1)
    assert similarity > 0.8


def test_blind_deblur_returns_sharp_photograph_unchanged():
    sharp = data.astronaut()[CROP]
    np.testing.assert_array_equal(patchprior.deblur(sharp), sharp, strict=True)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"kernel": 0}, "above 0"),
        ({"kernel": np.nan}, "above 0"),
        ({"kernel": True}, "2-D array"),
        ({"kernel": np.ones(3)}, r"shape \(3,\)"),
        ({"kernel": [[1, -1]]}, "positive sum"),
        ({"kernel": [[1, np.inf]]}, "not finite"),
        ({"kernel": 1, "kernel_size": 5}, "kernel_size=5"),
        ({"kernel_size": 10}, "odd"),
        ({"kernel": 1, "sigma": -1}, "sigma"),
    ],
)
def test_deblur_rejects_invalid_arguments(gray_image, options, message):
    with pytest.raises(InputError, match=message):
        patchprior.deblur(gray_image, **options)
