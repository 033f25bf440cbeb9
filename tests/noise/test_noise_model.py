"""Noise models, their fit, and their use by any prior."""

import numpy as np
import pytest
from scipy import ndimage
from skimage import data

from patchprior import ChannelNoise, InputError, NoiseModel, denoise, fit_noise
from patchprior.backends.noise_map import ENTRY_COUNT
from patchprior.noise.anscombe import AnscombeTransform
from patchprior.noise.fitting import CellSample, fit_noise_model
from patchprior.noise.impulses import replace_impulses
from patchprior.noise.pooling import pool_noise_map
from patchprior.noise.prediction import predict_noise_map
from tests.helpers import add_gaussian_noise, compute_psnr


@pytest.fixture
def scene():
    return data.camera()[40:296, 100:356].astype(float)


def draw_blurred_noise(shape, rng, sigma, blur_sigma):
    noise = ndimage.gaussian_filter(rng.normal(size=shape), blur_sigma, axes=(0, 1))
    return sigma * noise / noise.std()


@pytest.mark.parametrize(("read_sigma", "photons"), [(0, 0.3), (0, 3), (0, 100), (1.5, 0.5), (1.5, 20), (30, 200)])
def test_anscombe_inverse_is_unbiased(read_sigma, photons, rng):
    transform = AnscombeTransform(ChannelNoise(gain=2, offset=100, read_noise=2 * read_sigma))
    stabilized = transform.forward(100 + 2 * (rng.poisson(photons, 10**6) + rng.normal(0, read_sigma, 10**6)))

    restored = transform.inverse(stabilized.mean(keepdims=True))[0]

    assert (restored - 100) / 2 == pytest.approx(photons, abs=0.004 * np.hypot(photons**0.5, read_sigma))
    assert photons < 3 or stabilized.std() == pytest.approx(1, abs=0.03)


@pytest.mark.parametrize(("gain", "blur_sigma"), [(0, 0), (2, 0), (-0.3, 0.7), (0, 1.5), (2, 2.5)])
def test_fit_inverts_predicted_map_despite_outliers(gain, blur_sigma, rng):
    lags = np.exp(-np.square(np.arange(14) / (2 * blur_sigma))) if blur_sigma else np.ones(1)
    expected = ChannelNoise(gain=gain, read_noise=10, correlation=np.outer(lags, lags))
    brightness = np.tile(np.linspace(0, 200, 256, dtype=np.float32), (1, 128, 1))
    energies = np.square(predict_noise_map(brightness, NoiseModel([expected])), dtype=float).reshape(ENTRY_COUNT, -1)
    energies *= rng.choice([1, 100, 1e-6], energies.shape[1], p=[0.8, 0.1, 0.1])

    (channel,) = fit_noise_model(
        [CellSample(energies, brightness[:, ::8, 4::8].reshape(1, -1), np.zeros((1, 1)))]
    ).channels

    np.testing.assert_allclose(channel.sigma([30, 170]), expected.sigma([30, 170]), rtol=0.07)
    assert np.pad(channel.correlation[0], (0, 1))[1] == pytest.approx(np.pad(lags, (0, 1))[1], abs=0.03)


@pytest.mark.parametrize(
    ("peak", "gain", "pedestal", "read_sigma"), [(8, 1, 0, 0), (150, 3.5, 30000, 6), (40, 1e-9, -1e-7, 1e-9)]
)
def test_fit_noise_recovers_gain_of_shot_noise(scene, rng, peak, gain, pedestal, read_sigma):
    clean = pedestal + gain * scene * peak / 255
    noisy = pedestal + gain * rng.poisson(scene * peak / 255) + rng.normal(0, read_sigma, scene.shape)
    true_model = NoiseModel([ChannelNoise(gain=gain, offset=pedestal, read_noise=read_sigma)])

    blind_error, informed_error = (
        np.mean((denoise(noisy, prior="bm3d", noise=noise) - clean) ** 2) for noise in (None, true_model)
    )

    assert fit_noise(noisy).channels[0].gain == pytest.approx(gain, rel=0.15)
    white_error = np.mean((denoise(noisy, np.std(noisy - clean), "bm3d") - clean) ** 2)
    assert blind_error < 1.1 * informed_error < white_error


@pytest.mark.parametrize(("blur_sigma", "tolerance"), [(0.5, 0.1), (1.0, 0.1), (1.5, 0.15)])
def test_fit_noise_recovers_sigma_of_correlated_noise(scene, rng, blur_sigma, tolerance):
    (channel,) = fit_noise(scene + draw_blurred_noise(scene.shape, rng, 15, blur_sigma)).channels

    assert channel.sigma(scene).mean() == pytest.approx(15, rel=tolerance)


@pytest.mark.parametrize("prior", ["auto", "bm3d", "foe", "tv"])
def test_fitted_correlation_improves_any_prior(scene, rng, prior):
    noisy = scene + draw_blurred_noise(scene.shape, rng, 15, 0.8)
    noise = fit_noise(noisy)

    assert noise.channels[0].correlation[0][1] == pytest.approx(0.68, abs=0.05)
    assert (
        compute_psnr(denoise(noisy, prior=prior, noise=noise), scene)
        > compute_psnr(denoise(noisy, 15, prior), scene) + 0.7
    )


def test_given_correlated_model_is_obeyed(scene, rng):
    noisy = scene + draw_blurred_noise(scene.shape, rng, 15, 0.8)
    noise = fit_noise(noisy)

    weak, strong = (np.std(denoise(noisy, noise=noise.rescale(factor)) - noisy) for factor in (0.1, 1))

    assert weak < 1.5
    assert strong > 10


def test_fit_noise_ignores_constant_padding_of_clipped_image(scene):
    noisy = add_gaussian_noise(scene * 1.2, 12).clip(0, 255).round().astype(np.uint8)

    assert fit_noise(np.pad(noisy, 60)).channels[0].sigma(180) == pytest.approx(12, rel=0.15)


def test_zero_padded_dark_frame_has_no_gain(scene):
    assert fit_noise(np.pad(add_gaussian_noise(scene / 10, 12), 40)).white_sigma == pytest.approx(12, rel=0.06)


def test_fit_noise_samples_large_image_and_skips_missing_pixels(scene, monkeypatch):
    monkeypatch.setattr("patchprior.restoration.denoising.noise_fitting.MAX_SAMPLED_PIXELS", 300_000)
    noisy = add_gaussian_noise(np.tile(scene, (3, 3)), 20)
    noisy[:, :150] = np.nan

    assert fit_noise(noisy).white_sigma == pytest.approx(20, rel=0.06)


@pytest.mark.parametrize("shape", [(1, 1), (3, 50), (9, 9, 3), (16, 16), (64, 64, 3), (30, 30, 6)])
def test_blind_denoising_accepts_small_images(shape, rng):
    np.testing.assert_array_equal(denoise(np.full(shape, 5.0)), np.full(shape, 5.0))
    noisy = rng.normal(100, 10, shape)

    denoised = denoise(noisy)

    assert np.isfinite(denoised).all()
    assert min(shape[:2]) < 16 or denoised.std() < 0.7 * noisy.std()


@pytest.mark.parametrize("prior", ["auto", "bm3d"])
def test_given_photon_model_preserves_mean_of_sparse_counts(scene, rng, prior):
    counts = rng.poisson(0.05 * scene / scene.mean()).astype(np.float32)

    denoised = denoise(counts, prior=prior, noise=NoiseModel([ChannelNoise(gain=1)]))

    assert denoised.mean() == pytest.approx(counts.mean(), rel=0.03)


def test_replace_impulses_restores_ramp_and_keeps_other_pixels(rng):
    ramp = np.add.outer(np.arange(40), np.arange(50), dtype=np.float32)[None]
    is_impulse = rng.random(ramp.shape) < 0.1

    replaced = replace_impulses(np.where(is_impulse, np.float32(1e6), ramp), is_impulse)

    np.testing.assert_array_equal(replaced[~is_impulse], ramp[~is_impulse])
    np.testing.assert_allclose(replaced, ramp, atol=1.5)


def test_noise_model_of_numpy_scalars_round_trips(tmp_path):
    model = NoiseModel([ChannelNoise(gain=np.float32(0.3), offset=np.uint16(100), read_noise=np.float32(1.1))])
    model.save(tmp_path / "noise.json")

    assert NoiseModel.load(tmp_path / "noise.json") == model


def test_noise_model_round_trips_and_is_validated(tmp_path, gray_image):
    channel = ChannelNoise(gain=2, read_noise=1, correlation=[[1, 0.3], [0.3, 0.1]])
    model = NoiseModel([channel] * 3, [[[2]], [[0.5]], [[0.5]]])
    model.save(tmp_path / "noise.json")

    assert NoiseModel.load(tmp_path / "noise.json") == model
    with pytest.raises(InputError, match="3 channels"):
        denoise(gray_image, noise=model)
    with pytest.raises(InputError, match="give one"):
        denoise(gray_image, 5, noise=model)


@pytest.mark.parametrize("texture_level", [0.1, 12])
@pytest.mark.parametrize(("uncertainty", "follows_certain_cells"), [(1.5, True), (0.02, False)])
def test_pooling_moves_only_uncertain_cells(texture_level, uncertainty, follows_certain_cells):
    brightness = np.tile(np.linspace(0, 1, 40), (40, 1))
    true_level = 4 + 4 * brightness
    is_texture = np.indices(brightness.shape)[0] >= 10  # Three quarters of the cells.
    levels = np.where(is_texture, texture_level, true_level)
    noise_map = np.tile(levels, (ENTRY_COUNT, 1, 1))

    pooled = pool_noise_map(noise_map, np.where(is_texture, uncertainty, 0.05), brightness, brightness >= 0)

    expected = true_level if follows_certain_cells else levels
    is_checked = is_texture & (brightness < 0.95)  # The brightest cells may be stars, whose level is never lowered.
    np.testing.assert_allclose(pooled[0, is_checked], expected[is_checked], rtol=0.1)
