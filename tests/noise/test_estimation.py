import numpy as np
import PIL.Image
import PIL.ImageDraw
import pytest
from skimage import data

from patchprior import estimate_sigma
from tests.helpers import add_gaussian_noise


@pytest.mark.parametrize("load_image", [data.camera, data.astronaut, data.brick])
@pytest.mark.parametrize("sigma", [10, 25, 75])
def test_estimate_sigma_is_within_5_percent(load_image, sigma):
    assert estimate_sigma(add_gaussian_noise(load_image(), sigma)) == pytest.approx(sigma, rel=0.05)


def test_estimate_sigma_scales_with_image_units(gray_image):
    noisy = add_gaussian_noise(gray_image, 20).astype(float)
    assert estimate_sigma(1e-9 * noisy + 1e-6) == pytest.approx(1e-9 * estimate_sigma(noisy), rel=1e-3)


@pytest.mark.parametrize("image", [np.full((50, 60), 0.3), np.full((9, 9, 3), 7, np.uint8), np.ones((1, 1))])
def test_constant_image_has_zero_sigma(image):
    assert estimate_sigma(image) == 0


@pytest.mark.parametrize("size", [9, 14, 40])
def test_clean_text_has_no_noise(size):
    page = PIL.Image.new("L", (300, 200), 255)
    PIL.ImageDraw.Draw(page).text((4, 4), "The quick brown fox jumps over the lazy dog\n" * 12, 0, font_size=size)
    assert estimate_sigma(np.array(page)) < 0.5
    assert estimate_sigma(add_gaussian_noise(np.array(page), 10)) == pytest.approx(10, rel=0.05)


def test_estimate_sigma_ignores_padding_nan_clipping_and_periodic_patterns():
    noisy = add_gaussian_noise(data.camera() + 30 * np.cos(np.arange(512) * 2.4), 25).clip(0, 255)
    noisy[:150] = 0
    noisy[300::40, ::3] = np.nan
    assert estimate_sigma(noisy) == pytest.approx(25, rel=0.08)
