from functools import partial

import numpy as np
import pytest
from skimage.restoration import inpaint_biharmonic

import patchprior
from patchprior import InputError
from patchprior.restoration.inpainting.filling import estimate_masked_sigma
from tests.helpers import compute_psnr

inpaint_tv = partial(patchprior.inpaint, prior="tv")


@pytest.fixture
def mask(rng):
    return rng.random((32, 40)) < 0.3


@pytest.fixture
def photo(color_image):
    return color_image[30:62, 30:70]


@pytest.mark.parametrize("prior", ["auto", "bm3d-fast"])
def test_inpaint_exceeds_biharmonic_interpolation(gray_image, rng, prior):
    clean = gray_image[32:, 48:]
    mask = rng.random(clean.shape) < 0.5
    peer_psnr = compute_psnr(inpaint_biharmonic(clean * ~mask / 255, mask) * 255, clean)
    assert compute_psnr(patchprior.inpaint(clean * ~mask, mask, prior), clean) > peer_psnr + 0.5


@pytest.mark.parametrize(("dtype", "garbage"), [(np.uint8, 255), (np.int16, -30000), (np.float64, np.inf)])
def test_inpaint_ignores_masked_values_and_preserves_other_pixels(photo, mask, dtype, garbage):
    image = photo.astype(dtype)
    damaged = np.where(mask[..., None], dtype(garbage), image)

    filled = inpaint_tv(damaged, mask)

    np.testing.assert_array_equal(filled, inpaint_tv(image, mask), strict=True)
    np.testing.assert_array_equal(filled[~mask], image[~mask], strict=True)
    assert compute_psnr(filled, image) > 28
    assert (damaged[mask] == garbage).all()


def test_inpaint_is_equivariant_to_affine_intensity_change(photo, mask):
    image = photo.astype(float)
    assert compute_psnr((inpaint_tv(1e-9 * image - 1e-6, mask) + 1e-6) / 1e-9, inpaint_tv(image, mask)) > 60


def test_inpaint_fills_missing_values_by_default(photo, mask):
    image = photo[..., 0].astype(np.float32)
    expected = inpaint_tv(image, mask)
    np.testing.assert_array_equal(inpaint_tv(np.where(mask, np.nan, image)), expected)
    filled = inpaint_tv(np.ma.MaskedArray(image * ~mask, mask))
    np.testing.assert_array_equal(filled.data, expected)
    assert not filled.mask.any()


def test_inpaint_preserves_missing_values_outside_mask(photo, mask):
    is_missing = np.zeros_like(mask)
    is_missing[:8] = True
    filled = inpaint_tv(np.where(is_missing, np.nan, photo[..., 0]), mask)
    np.testing.assert_array_equal(np.isnan(filled), is_missing & ~mask)


def test_inpaint_preserves_alpha_except_in_transparent_holes(photo, mask):
    alpha = np.full(mask.shape, 200, np.uint8)
    alpha[:, :20] = 100
    image = np.dstack([photo, alpha])
    np.testing.assert_array_equal(inpaint_tv(image, mask), np.dstack([inpaint_tv(photo, mask), alpha]))
    assert inpaint_tv(image * ~mask[..., None], mask)[..., 3].min() == 100


def test_inpaint_applies_separate_mask_to_each_plane_and_channel(photo, rng):
    stack = np.stack([photo, photo[::-1]]).transpose(0, 3, 1, 2)
    mask = rng.random(stack.shape) < 0.3
    filled = inpaint_tv(stack * ~mask, mask, axes="TCYX")
    np.testing.assert_array_equal(filled[1, 2], inpaint_tv(stack[1, 2], mask[1, 2]))


def test_inpaint_fills_separate_and_large_holes():
    ramp = np.add.outer(np.linspace(0, 0.5, 100), np.linspace(0, 0.5, 320))
    mask = np.zeros(ramp.shape, bool)
    mask[20:80, 20:90] = True
    mask[90:95, 300:305] = True
    np.testing.assert_allclose(inpaint_tv(ramp * ~mask, mask), ramp, atol=0.06)


@pytest.mark.parametrize("shape", [(1, 2), (7, 1), (3, 4, 1), (5, 5, 3)])
def test_inpaint_preserves_small_constant_image(shape):
    image = np.full(shape, 3000, np.uint16)
    np.testing.assert_array_equal(patchprior.inpaint(image, np.eye(*shape[:2])), image, strict=True)


@pytest.mark.parametrize("missing_fraction", [0.1, 0.8])
def test_estimate_masked_sigma_recovers_noise_beside_texture(rng, missing_fraction):
    planes = rng.normal(0, 0.05, (1, 96, 96)).astype(np.float32)
    planes[:, :40] += rng.random((40, 96))
    assert estimate_masked_sigma(planes, rng.random(planes.shape) > missing_fraction) == pytest.approx(0.05, rel=0.35)


@pytest.mark.parametrize(
    ("mask", "message"),
    [
        (np.ones((40, 32)), r"shape \(40, 32\) must have the shape \(32, 40\)"),
        (np.ones((32, 40)), "covers every valid pixel"),
        (np.full((32, 40), np.nan), "1280 NaN"),
        ("mask.png", "read_image"),
    ],
)
def test_inpaint_rejects_invalid_mask(photo, mask, message):
    with pytest.raises(InputError, match=message):
        patchprior.inpaint(photo, mask)
