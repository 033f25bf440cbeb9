import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

from patchprior import ExternalMeans, InputError, NonLocalMeans, RecurrenceLaw, denoise
from patchprior.backends.cpu.nlm.candidate_blocks import SUPERBLOCK_SIZE
from patchprior.backends.denoising_protocol import WeightExponent
from patchprior.backends.selection import get_backend
from patchprior.patches.gradient import NOISE_GRADIENT_FACTOR, compute_patch_gradients
from tests.helpers import add_gaussian_noise, compute_psnr


def test_adaptive_windows_match_brute_force(gray_image, rng):
    plane = add_gaussian_noise(gray_image[:24, :30], 10)
    radii = rng.uniform(0, 25, (24, 30))
    patches = sliding_window_view(np.pad(plane, 2, "symmetric"), (5, 5)).astype(float)
    sums = np.zeros((2, 28, 34))
    rows, columns = np.indices(plane.shape)
    for y, x in np.ndindex(plane.shape):
        weights = 2 ** np.minimum(5 - 1e-3 * np.square(patches - patches[y, x]).sum((2, 3)), 0)
        weights *= np.hypot(rows - y, columns - x) <= radii[y, x]
        sums[0, y : y + 5, x : x + 5] += np.tensordot(weights, patches)
        sums[1, y : y + 5, x : x + 5] += weights.sum()
    exponent = WeightExponent(np.float32(5), np.float32(-1e-3))
    result = get_backend().average_adaptive_windows(plane[None], radii, np.inf, 5, exponent)[0]
    np.testing.assert_allclose(result, (sums[0] / sums[1])[2:-2, 2:-2], atol=0.3)


def test_sampled_windows_are_unbiased():
    # With equal weights, a patch becomes the mean of its disc. The mean of `x ** 2` over it is `radius ** 2 / 4`.
    plane = np.tile(np.arange(-100, 101, dtype=np.float32) ** 2, (201, 1))
    radii = np.zeros(plane.shape)
    radii[96:105, 96:105] = 90
    exponent = WeightExponent(np.float32(0), np.float32(-1e-20))
    result = get_backend().average_adaptive_windows(plane[None], radii, 16.0, 5, exponent)
    assert result[0, 100, 100] == pytest.approx(90**2 / 4, rel=0.05)


@pytest.mark.parametrize("fixture_name", ["gray_image", "color_image"])
def test_sampled_windows_match_psnr_of_exact_windows(fixture_name, request):
    clean = request.getfixturevalue(fixture_name)
    noisy = add_gaussian_noise(clean, 20)
    priors = (NonLocalMeans(radius="adaptive", data_range=255, exact=exact) for exact in (False, True))
    sampled, exact = (prior(noisy, 20) for prior in priors)
    assert not np.array_equal(sampled, exact)
    assert compute_psnr(sampled, clean) == pytest.approx(compute_psnr(exact, clean), abs=0.1)


def test_sampled_windows_are_invariant_to_aligned_crops(gray_image):
    plane = add_gaussian_noise(np.tile(gray_image, (1, 2)), 20)[None]
    exponent = WeightExponent(np.float32(5), np.float32(-2e-4))
    whole, cropped = (
        get_backend().average_adaptive_windows(planes, np.full(planes.shape[1:], 40), 16.0, 5, exponent)
        for planes in (plane, plane[..., SUPERBLOCK_SIZE:])
    )
    np.testing.assert_allclose(cropped[..., 44:], whole[..., SUPERBLOCK_SIZE + 44 :], atol=1e-3)


def test_noise_gradient_factor_matches_simulation(rng):
    assert np.mean(compute_patch_gradients(rng.normal(size=(300, 300)), 5)) ** 2 == pytest.approx(
        NOISE_GRADIENT_FACTOR, rel=0.02
    )


def test_whole_radius_equals_radius_that_covers_image(gray_image):
    noisy = add_gaussian_noise(gray_image[:30, :30], 15)
    np.testing.assert_allclose(
        *(NonLocalMeans(radius=radius, bandwidth=0.5)(noisy, 15) for radius in ("whole", 40)), atol=1e-3
    )


def test_law_with_zero_radius_returns_input(gray_image):
    noisy = add_gaussian_noise(gray_image, 15) / 255
    small_radius_law = RecurrenceLaw((0, 1e-3, 0), (0, 1e-9, 0))
    np.testing.assert_allclose(
        NonLocalMeans(radius="adaptive", law=small_radius_law)(noisy, 15 / 255), noisy, atol=1e-5
    )


def test_adaptive_radius_requires_data_range_for_uint16(gray_image):
    with pytest.raises(InputError, match="data_range"):
        denoise(gray_image * np.uint16(16), 100, "nlm-adaptive")


@pytest.mark.parametrize(("settings", "min_psnr"), [({"tolerance": 0}, 75), ({}, 50), ({"neighbors": 1000}, 42)])
def test_external_means_match_brute_force(gray_image, settings, min_psnr):
    noisy = add_gaussian_noise(gray_image[:20, :20], 25)
    example = gray_image[:, ::-1].astype("f4")
    example_patches = sliding_window_view(example, (5, 5)).reshape(-1, 5, 5).astype(float)
    sums = np.zeros((2, 20, 20))
    for y, x in np.ndindex(16, 16):
        distances = np.square(example_patches - noisy[y : y + 5, x : x + 5]).sum((1, 2))
        sums[0, y : y + 5, x : x + 5] += np.average(
            example_patches, 0, np.exp((distances.min() - distances) / (2 * 25**2))
        )
        sums[1, y : y + 5, x : x + 5] += 1
    assert compute_psnr(ExternalMeans([example], **settings)(noisy, 25), sums[0] / sums[1]) > min_psnr
