"""Denoising with neighboring planes, through the public functions."""

import dask.array
import numpy as np
import pytest
from scipy import ndimage
from skimage import data

import patchprior
from patchprior._utils.tiling import plan_tiles
from patchprior.restoration.denoising import sequences
from tests.helpers import add_gaussian_noise, compute_psnr

SIGMA = 20


def make_volume(shape, seed=0):
    field = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=shape), (2.5, 2, 2))
    return 120 + 70 * np.tanh(field / field.std())


def make_pan(image, frame_count, speed=2, size=48):
    return np.array([image[speed * t :, speed * t :][:size, :size] for t in range(frame_count)], float)


def measure_gain(clean, noisy, sigma=SIGMA, prior="auto", axes="ZYX", **options):
    """Return the PSNR with neighboring planes minus that of each plane alone."""
    with_neighbors, alone = (
        compute_psnr(patchprior.denoise(noisy, sigma, prior, axes=axes, per_plane=per_plane, **options), clean)
        for per_plane in (False, True)
    )
    return with_neighbors - alone


@pytest.mark.parametrize("prior", ["auto", "bm4d"])
@pytest.mark.parametrize(("plane_count", "min_gain"), [(2, 0.3), (3, 0.6), (5, 1), (12, 1.5)])
def test_neighbors_improve_volume(prior, plane_count, min_gain):
    clean = make_volume((12, 40, 40))[:plane_count]
    assert measure_gain(clean, add_gaussian_noise(clean, SIGMA), prior=prior) > min_gain


@pytest.mark.parametrize("axes", ["TYX", "ZYX"])
def test_neighbors_improve_fast_pan(axes):
    clean = make_pan(data.gravel(), 8, speed=5, size=80)
    assert measure_gain(clean, add_gaussian_noise(clean, SIGMA), axes=axes) > 1.5


def test_neighbors_improve_color_frames(color_image):
    clean = make_pan(color_image, 8, speed=1)
    assert measure_gain(clean, add_gaussian_noise(clean, SIGMA), prior="bm4d", axes="TYXS") > 1


def test_grayscale_stored_as_rgb_stays_gray():
    noisy = add_gaussian_noise(make_volume((9, 24, 24)), SIGMA)
    result = patchprior.denoise(noisy[..., None].repeat(3, axis=3), SIGMA, "bm4d", axes="ZYXS")
    assert not np.ptp(result, axis=3).any()
    assert compute_psnr(result[..., 0], patchprior.denoise(noisy, SIGMA, "bm4d", axes="ZYX")) > 50


@pytest.mark.parametrize("case", ["unrelated", "two unrelated", "scene cut", "repeated", "fixed pattern"])
def test_misleading_neighbors_cost_no_quality(case, rng):
    camera = data.camera()
    unrelated = np.array([camera[100 + 40 * index :, 150 + 20 * index :][:48, :48] for index in range(8)], float)
    still = unrelated[[1] * 8]
    clean = {"unrelated": unrelated, "two unrelated": unrelated[:2], "scene cut": unrelated[[0] * 4 + [1] * 4]}
    clean = clean.get(case, still)
    noise = rng.normal(0, SIGMA, clean.shape)
    if case == "repeated":
        noise = noise[::2].repeat(2, axis=0)
    elif case == "fixed pattern":
        noise = (noise + rng.normal(0, SIGMA, clean.shape[1:])) / np.sqrt(2)
    assert measure_gain(clean, clean + noise, axes="TYX") > -0.1


def test_unrelated_planes_without_detail_cost_no_quality(rng):
    clean = ndimage.gaussian_filter(rng.normal(100, 70, (8, 48, 48)), (0, 6, 6))
    assert measure_gain(clean, add_gaussian_noise(clean, SIGMA, seed=1)) > -0.1


def test_quiet_plane_is_not_degraded_by_noisy_neighbors(gray_image, rng):
    clean = gray_image[:64, :64].astype(float)
    noisy = clean + rng.normal(0, np.where(np.arange(8) == 3, 2, SIGMA)[:, None, None], (8, 64, 64))
    result = patchprior.denoise(noisy, axes="TYX")
    assert compute_psnr(result[3], clean) > compute_psnr(patchprior.denoise(noisy[3]), clean) - 0.1


@pytest.mark.parametrize("width", [1.2, 3])
def test_spot_in_one_frame_keeps_amplitude_and_does_not_leak(width):
    noisy = add_gaussian_noise(make_volume((1, 48, 48))[[0] * 12], SIGMA)
    profile = np.exp(-0.5 * np.square((np.arange(48) % 24 - 12) / width))
    spot = 5 * SIGMA * np.outer(profile, profile)
    with_spot = noisy.copy()
    with_spot[5] += spot
    change = patchprior.denoise(with_spot, SIGMA, axes="TYX") - patchprior.denoise(noisy, SIGMA, axes="TYX")
    plane_change = patchprior.denoise(with_spot[5], SIGMA) - patchprior.denoise(noisy[5], SIGMA)
    amplitudes = np.tensordot(change, spot) / np.square(spot).sum()
    assert amplitudes[5] > 0.9 * np.tensordot(plane_change, spot) / np.square(spot).sum()
    assert np.delete(amplitudes, 5).max() < 0.1


@pytest.mark.parametrize("kind", ["rising level", "photons", "correlated"])
def test_estimated_noise_is_removed_with_neighbors(kind, rng):
    clean = make_volume((8, 64, 64))
    noisy = {
        "rising level": clean + rng.normal(0, np.geomspace(10, 30, 8)[:, None, None], clean.shape),
        "photons": 6.0 * rng.poisson(clean / 6),
        "correlated": clean + ndimage.gaussian_filter(rng.normal(0, 40, clean.shape), (0, 0.6, 0.6)),
    }[kind]
    assert measure_gain(clean, noisy, None) > 0.7


def test_given_noise_model_follows_brightness(rng):
    clean = make_volume((8, 40, 40)) - 49
    noise = patchprior.NoiseModel([patchprior.ChannelNoise(gain=10)])
    assert measure_gain(clean, 10.0 * rng.poisson(clean / 10), None, "bm4d", noise=noise) > 1


def test_per_plane_equals_separate_calls():
    noisy = add_gaussian_noise(make_volume((3, 24, 24)), SIGMA).clip(0, 255).astype(np.uint8)
    expected = [patchprior.denoise(plane, SIGMA, "bm3d") for plane in noisy]
    np.testing.assert_array_equal(patchprior.denoise(noisy, SIGMA, "bm4d", axes="ZYX", per_plane=True), expected)
    np.testing.assert_array_equal(patchprior.denoise_stack(noisy, SIGMA, "bm4d", per_plane=True), expected)


@pytest.mark.parametrize(("axes", "sequence_axis"), [("TZCYX", "Z"), ("ZTCYX", "T"), ("YXTZC", "Z")])
def test_each_sequence_of_hyperstack_is_denoised_separately(axes, sequence_axis):
    volumes = (
        add_gaussian_noise(make_volume((20, 16, 20)), SIGMA).clip(0, 255).astype(np.uint8).reshape(2, 2, 5, 16, 20)
    )
    expected = [[patchprior.denoise(v, SIGMA, "bm4d", axes=f"{sequence_axis}YX") for v in pair] for pair in volumes]
    source_axes = "TCZYX" if sequence_axis == "Z" else "ZCTYX"
    order = [source_axes.index(axis) for axis in axes]
    result = patchprior.denoise(volumes.transpose(order), SIGMA, "bm4d", axes=axes)
    np.testing.assert_array_equal(result, np.transpose(expected, order))


def test_result_is_equivariant_and_independent_of_thread_count():
    noisy = add_gaussian_noise(make_volume((9, 70, 20)), SIGMA)
    result = patchprior.denoise(noisy, SIGMA, "bm4d", axes="TYX", workers=1)
    np.testing.assert_array_equal(patchprior.denoise(noisy, SIGMA, "bm4d", axes="TYX", workers=3), result)
    assert compute_psnr((patchprior.denoise(8 * noisy + 999, 8 * SIGMA, "bm4d", axes="TYX") - 999) / 8, result) > 55


def test_missing_values_are_kept_and_do_not_spread():
    clean = make_volume((9, 24, 24))
    noisy = add_gaussian_noise(clean, SIGMA)
    noisy[4] = np.nan
    noisy[1, 5:9, 5:9] = np.nan
    result = patchprior.denoise(noisy, SIGMA, "bm4d", axes="ZYX")
    is_valid = ~np.isnan(noisy)
    np.testing.assert_array_equal(np.isfinite(result), is_valid)
    assert compute_psnr(result[is_valid], clean[is_valid]) > compute_psnr(noisy[is_valid], clean[is_valid]) + 6


@pytest.mark.parametrize(("volume", "sigma"), [(np.full((9, 16, 16), 7.0), None), (make_volume((9, 16, 16)), 0)])
def test_noise_free_volume_is_unchanged(volume, sigma):
    np.testing.assert_array_equal(patchprior.denoise(volume, sigma, axes="ZYX"), volume)


def test_tiles_have_no_seam_and_dask_chunks_give_in_memory_result(monkeypatch):
    clean = make_volume((130, 16, 100))
    noisy = add_gaussian_noise(clean, SIGMA)
    untiled = patchprior.denoise(noisy[:9], SIGMA, "bm4d", axes="TYX")
    monkeypatch.setattr(sequences, "plan_tiles", lambda shape, _, *halo: plan_tiles(shape, (64, 64), *halo))
    tiled = patchprior.denoise(noisy[:9], SIGMA, "bm4d", axes="TYX")
    tiled_errors, untiled_errors = (np.square(result - clean[:9]).mean(axis=(0, 1)) for result in (tiled, untiled))
    assert not np.array_equal(tiled, untiled)
    np.testing.assert_allclose(tiled_errors, untiled_errors, rtol=0.15)
    lazy = patchprior.denoise(dask.array.from_array(noisy, (7, 9, 30)), SIGMA, "bm4d", axes="TYX")
    np.testing.assert_allclose(lazy.compute(), patchprior.denoise(noisy, SIGMA, "bm4d", axes="TYX"), atol=1e-3)
