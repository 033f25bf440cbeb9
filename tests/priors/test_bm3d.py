import numpy as np
import pytest

from patchprior import BM3D, InputError, denoise, fit_noise
from patchprior.backends.cpu.bm3d import stage
from patchprior.backends.denoising_protocol import MatchingParameters
from patchprior.backends.selection import get_backend
from patchprior.image.arrays import to_planes
from patchprior.priors.bm3d import HARD_THRESHOLD_RULE, WIENER_RULE
from tests.helpers import add_gaussian_noise, compute_psnr
from tests.reference import bm3d as reference


@pytest.mark.parametrize(
    ("image_fixture", "shape", "matching"),
    [
        ("gray_image", (27, 61), MatchingParameters(3, 3, 5, 16)),
        ("color_image", (22, 25), MatchingParameters(4, 2, 9, 32, row_stride=2)),
        ("gray_image", (30, 30), MatchingParameters(6, 1, 2, 2, row_stride=2)),
        ("gray_image", (5, 7), MatchingParameters(4, 2, 9, 32, row_stride=2)),
    ],
)
@pytest.mark.parametrize("is_wiener", [False, True])
def test_stage_matches_reference_across_tiles(image_fixture, shape, matching, is_wiener, request, monkeypatch):
    monkeypatch.setattr(stage, "TILE_HEIGHT", 12)
    monkeypatch.setattr(stage, "TILE_WIDTH", 42)
    clean = request.getfixturevalue(image_fixture)[30:, 30:][: shape[0], : shape[1]]
    noisy, pilot = (to_planes(add_gaussian_noise(clean, sigma, sigma)) / 255 for sigma in (25, 3))
    pilot = pilot if is_wiener else None
    rule = WIENER_RULE if is_wiener else HARD_THRESHOLD_RULE
    factors = [1.0, 1.5, 2.0][: len(noisy)]
    actual = get_backend().run_bm3d_stage(noisy, pilot, matching, rule, 0.1, factors, None)
    np.testing.assert_allclose(actual, reference.run_bm3d_stage(noisy, pilot, matching, 0.1, factors), atol=2e-5)


def test_binned_matching_is_within_0_1_db_of_exact_matching(gray_image):
    clean = gray_image[None, 20:60, 20:60]
    matching = MatchingParameters(4, 2, 8, 16)
    noisy = add_gaussian_noise(clean, 25)
    exact = reference.run_bm3d_stage(noisy, None, matching, 25, [1], use_bins=False)
    actual = get_backend().run_bm3d_stage(noisy, None, matching, HARD_THRESHOLD_RULE, 25, [1], None)
    assert compute_psnr(actual, clean) > compute_psnr(exact, clean) - 0.1


def test_psnr_increases_from_nlm_to_one_stage_to_two_stages(gray_image):
    priors = "nlm", BM3D(stages=1), "bm3d"
    psnrs = [compute_psnr(denoise(add_gaussian_noise(gray_image, 25), 25, prior), gray_image) for prior in priors]
    assert psnrs[0] < psnrs[1] < psnrs[2]


def test_warm_denoiser_reuses_matches_until_refresh(gray_image):
    first_noisy, second_noisy = (add_gaussian_noise(gray_image[None], 25, seed) for seed in (0, 1))
    prior = BM3D(refresh=2)
    caching_denoiser = prior.warm()
    uncached_result = prior.denoise_planes(second_noisy, 25)
    np.testing.assert_array_equal(caching_denoiser(first_noisy, 25), prior.denoise_planes(first_noisy, 25))
    assert 30 < compute_psnr(caching_denoiser(second_noisy, 25), uncached_result) < 60
    np.testing.assert_array_equal(caching_denoiser(second_noisy, 25), uncached_result)


def test_match_distance_map_is_zero_only_in_constant_regions(rng):
    planes = np.zeros((1, 32, 96), np.float32)
    planes[:, :, 64:] = rng.uniform(-1, 1, (32, 32))
    caching_denoiser = BM3D(window=11).warm()
    caching_denoiser(planes, 0.01)
    distances = caching_denoiser.compute_match_distance_map(0, (32, 96))
    assert distances.shape == (32, 96)
    assert distances[:, :32].max() < 1e-6
    assert distances[:, 80:].min() > 0.1


def test_denoise_defaults_to_estimated_sigma_for_white_noise(gray_image):
    noisy = add_gaussian_noise(gray_image, 25)
    assert compute_psnr(denoise(noisy, prior="bm3d"), BM3D()(noisy, fit_noise(noisy).white_sigma)) > 70


@pytest.mark.parametrize(
    "settings", [{"step": 9}, {"step": (1, 2, 3)}, {"window": 20}, {"window": 65}, {"group_sizes": 12}, {"stages": 3}]
)
def test_invalid_settings_raise_input_error(settings):
    with pytest.raises(InputError, match=next(iter(settings))):
        BM3D(**settings)
