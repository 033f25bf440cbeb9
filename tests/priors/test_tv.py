import numpy as np
import pytest

from patchprior import TotalVariation
from tests.helpers import add_gaussian_noise, compute_psnr
from tests.reference.tv import denoise_tv


@pytest.mark.parametrize("shape", [(1, 4, 18), (3, 4, 5)])
@pytest.mark.parametrize("tolerance", [0.05, 0.002])
def test_error_to_reference_minimizer_is_within_tolerance(shape, tolerance, rng):
    planes = rng.random(shape, np.float32)
    result = TotalVariation(weight=0.8, tolerance=tolerance).denoise_planes(planes, 0.1)
    error = result - denoise_tv(planes.astype(float), 0.08 * np.sqrt(shape[0]))
    assert np.sqrt(np.mean(error**2)) < tolerance * 0.1


def test_denoising_commutes_with_rotation(gray_image):
    noisy = add_gaussian_noise(gray_image, 25)
    np.testing.assert_allclose(TotalVariation()(np.rot90(noisy), 25), np.rot90(TotalVariation()(noisy, 25)), atol=0.01)


@pytest.mark.parametrize("signs", [(1,), (1, 1, 1), (1, -1, 0)])
def test_step_edge_loses_contrast_but_is_not_widened(signs):
    step = np.broadcast_to(np.where(np.arange(40) < 20, -80, 80), (12, 40))
    planes = np.multiply.outer(signs, step).astype(np.float32)
    result = TotalVariation(weight=1, tolerance=0.002).denoise_planes(planes, 25)
    rof_contrast_loss = 25 * np.sqrt(len(signs)) / np.linalg.norm(signs) / 20
    np.testing.assert_allclose(result, planes * (1 - rof_contrast_loss / 80), atol=0.2)


def test_disk_loses_the_contrast_that_rof_predicts_at_every_angle():
    y, x = np.indices((64, 64)) - 31.5
    radius = np.hypot(y, x)
    disk = 160 * np.clip(16.5 - radius, 0, 1).astype(np.float32)
    (result,) = TotalVariation(weight=2, tolerance=0.005).denoise_planes(disk[None], 25)
    interior_loss = (disk - result)[radius < 14.5]
    np.testing.assert_allclose(interior_loss, 2 * 50 / 16, rtol=0.1)


@pytest.mark.parametrize("sigma", [10, 25, 50])
def test_default_tolerance_saves_iterations_on_noisy_image_at_equal_psnr(gray_image, sigma):
    noisy = add_gaussian_noise(gray_image, sigma).astype(np.float32)[None]
    default, strict = (TotalVariation(tolerance=tolerance).specialize(noisy, sigma) for tolerance in (None, 0.05))
    assert default.max_iterations < strict.max_iterations
    default_psnr, strict_psnr = (compute_psnr(prior(noisy[0], sigma), gray_image) for prior in (default, strict))
    assert default_psnr > strict_psnr - 0.1


def test_default_tolerance_is_strict_on_clean_image(gray_image):
    np.testing.assert_array_equal(TotalVariation()(gray_image, 55), TotalVariation(tolerance=0.05)(gray_image, 55))
