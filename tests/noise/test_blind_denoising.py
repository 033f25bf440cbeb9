"""What `denoise` does when it is given nothing but the image."""

import io
import textwrap
from pathlib import Path

import matplotlib
import numpy as np
import PIL.Image
import PIL.ImageDraw
import PIL.ImageFont
import pytest
from scipy import ndimage
from skimage import data

from patchprior import denoise, denoise_stack, read_image, write_image
from patchprior.cli.app import main
from tests.helpers import add_gaussian_noise, compute_psnr


@pytest.fixture
def scene():
    return data.camera()[32:224, 128:320].astype(float)


def to_uint8(values):
    return np.clip(np.rint(values), 0, 255).astype(np.uint8)


def compute_gain(noisy, clean):
    return compute_psnr(denoise(noisy), clean) - compute_psnr(noisy, clean)


def render_text():
    font = PIL.ImageFont.truetype(Path(matplotlib.get_data_path(), "fonts/ttf/DejaVuSerif.ttf"), 14)
    page = PIL.Image.new("L", (300, 200), 255)
    PIL.ImageDraw.Draw(page).multiline_text((8, 8), textwrap.fill(np.sort.__doc__, 38), 0, font)
    return np.asarray(page)


CLEAN_IMAGES = {
    **{name: lambda name=name: getattr(data, name)()[:256, :256] for name in ("camera", "brick", "coffee", "chelsea")},
    "text": render_text,
    "dither": lambda: np.asarray(PIL.Image.fromarray(data.camera()[64:256, 64:256]).convert("1").convert("L")),
    "matrix-code": lambda: to_uint8(255 * np.random.default_rng(0).integers(0, 2, (77, 77))),
    "particles": lambda: to_uint8(
        ndimage.gaussian_filter(900.0 * (np.random.default_rng(0).random((192, 192)) < 0.08), 0.9)
    ),
    "labels": lambda: to_uint8(ndimage.label(data.coins()[:192, :192] > 140)[0]),
    "grating": lambda: to_uint8(np.fromfunction(lambda y, x: 128 + 90 * np.sin(0.9 * x + 0.4 * y), (160, 160))),
    "checks": lambda: to_uint8(np.fromfunction(lambda y, x: 255 * ((x // 3 + y // 3) % 2), (160, 160))),
}


@pytest.mark.parametrize("name", CLEAN_IMAGES)
def test_clean_image_is_preserved(name):
    image = CLEAN_IMAGES[name]()

    assert np.mean((denoise(image, dtype=float) - image) ** 2) < 255**2 * 1e-4  # 40 dB


@pytest.mark.parametrize(("blur_sigma", "min_gain"), [(0, 8), (0.5, 6), (1, 3), (1.5, 1.5), (2, 0.5)])
def test_blurred_noise_is_reduced(scene, rng, blur_sigma, min_gain):
    noise = ndimage.gaussian_filter(rng.normal(size=scene.shape), blur_sigma)

    assert compute_gain(scene + 20 * noise / noise.std(), scene) > min_gain


def test_band_limited_specimen_that_fills_the_frame_is_preserved(rng):
    specimen = ndimage.gaussian_filter(rng.normal(size=(192, 192)), 1.5)
    specimen = 12000 + 1300 * specimen / specimen.std()

    assert compute_gain(specimen + rng.normal(0, 30, specimen.shape), specimen) > 0


def test_unknown_white_noise_loses_little(scene):
    noisy = add_gaussian_noise(scene, 25)

    assert compute_psnr(denoise(noisy), scene) > compute_psnr(denoise(noisy, 25), scene) - 0.1


def test_achromatic_noise_in_color_image_is_reduced(color_image, rng):
    noisy = color_image + rng.normal(0, 15, (*color_image.shape[:2], 1)) + rng.normal(0, 4, color_image.shape)

    assert compute_psnr(denoise(noisy), color_image) > compute_psnr(denoise(noisy, 15.5), color_image) + 2


def test_enlarged_noise_is_reduced_without_color_shift():
    source = data.coffee()[60:140, 140:220]
    clean, noisy = (
        np.asarray(PIL.Image.fromarray(to_uint8(image)).resize((240, 240), PIL.Image.Resampling.BICUBIC))
        for image in (source, add_gaussian_noise(source, 15))
    )

    assert compute_gain(noisy, clean) > 2
    np.testing.assert_allclose(denoise(noisy).mean((0, 1)), noisy.mean((0, 1)), atol=0.5)


def test_noise_under_jpeg_compression_is_reduced():
    clean = data.astronaut()[:192, 128:320]
    buffer = io.BytesIO()
    PIL.Image.fromarray(to_uint8(add_gaussian_noise(clean, 10))).save(buffer, "JPEG", quality=75)

    assert compute_gain(np.asarray(PIL.Image.open(buffer)), clean) > 1


def test_noise_free_bar_does_not_disable_denoising(scene):
    noisy = to_uint8(add_gaussian_noise(scene, 15))
    image = np.vstack([noisy, to_uint8(np.tile(np.linspace(0, 255, scene.shape[1]), (16, 1)))])

    assert compute_psnr(denoise(image)[: len(scene)], scene) > compute_psnr(denoise(noisy), scene) - 1


@pytest.mark.parametrize("mean_count", [0.02, 0.05, 0.5])
def test_sparse_photon_counts_are_denoised_and_keep_their_mean(scene, rng, mean_count):
    rates = mean_count * scene / scene.mean()
    counts = rng.poisson(rates).astype(np.float32)

    assert compute_gain(counts, rates) > 10
    assert denoise(counts).mean() == pytest.approx(counts.mean(), rel=0.03)


def test_speckle_is_reduced(scene, rng):
    assert compute_gain(scene * rng.gamma(4, 0.25, scene.shape), scene) > 10


@pytest.mark.parametrize("density", [0.005, 0.05])
def test_salt_and_pepper_is_removed(scene, rng, density):
    noisy = np.where(rng.random(scene.shape) < density, rng.choice([0, 255], scene.shape), scene)

    assert compute_gain(to_uint8(noisy), scene) > 10


def test_single_pixel_labels_are_not_impulses():
    labels = to_uint8(ndimage.label(data.coins() > 100)[0])

    np.testing.assert_array_equal(denoise(labels), labels)


def test_row_banding_is_reduced(scene, rng):
    noisy = add_gaussian_noise(scene, 5) + rng.normal(0, 8, (len(scene), 1))

    assert np.std((denoise(noisy) - scene).mean(axis=1)) < 6


@pytest.mark.parametrize("psf_sigma", [0.8, 1.5])
def test_hot_pixels_are_removed_and_stars_keep_their_flux(rng, psf_sigma):
    points = np.zeros((256, 256))
    points[16::32, 16::32] = np.geomspace(600 * psf_sigma**2, 1e6, 64).reshape(8, 8)
    stars = ndimage.gaussian_filter(points, psf_sigma)
    noisy = rng.poisson(50 + stars).astype(float)
    hot_pixels = np.s_[32:128:64, 32::64]  # Among the fainter stars.
    noisy[hot_pixels] += 600

    denoised = denoise(noisy)

    before, after = (
        image.reshape(8, 32, 8, 32)[:, 13:20, :, 13:20].sum((1, 3)) - 49 * 50 for image in (noisy, denoised)
    )
    np.testing.assert_allclose(after, before, rtol=0.15)
    # Above 25 sigma. Denoising also removes the background's noise from the aperture, whose sum has a sigma of 50.
    np.testing.assert_allclose(after[1:], before[1:], rtol=0.05, atol=50)
    assert denoised[hot_pixels].max() < 80
    assert denoised[stars < 0.01].mean() == pytest.approx(50, rel=0.01)


def test_result_is_equivariant_to_units(color_image, rng):
    noisy = color_image + ndimage.gaussian_filter(rng.normal(0, 30, color_image.shape), 0.8, axes=(0, 1))

    np.testing.assert_allclose((denoise(1e-9 * noisy + 3e-6) - 3e-6) * 1e9, denoise(noisy), atol=0.05)


def test_tiles_leave_no_seam(scene, rng, monkeypatch):
    noisy = np.tile(scene, (2, 2)) + ndimage.gaussian_filter(rng.normal(0, 40, (384, 384)), 0.8)
    expected = denoise(noisy)
    monkeypatch.setattr("patchprior.noise.blind.TILE_SIZE", 192)

    difference = denoise(noisy) - expected

    assert 0 < np.abs(difference[190:194]).mean() < 0.5
    np.testing.assert_array_equal(denoise(noisy, workers=1), denoise(noisy, workers=2))


def test_each_plane_of_stack_has_its_own_noise_level(scene, rng):
    stack = np.array([rng.poisson(scene[::2, ::2] * rate) / rate for rate in (2, 0.3, 0.05)], np.float32)

    np.testing.assert_allclose(denoise_stack(stack, per_plane=True), [denoise(plane) for plane in stack], atol=0.5)


def test_save_noise_does_not_change_results(scene, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for index, sigma in enumerate((3, 25, 25)):
        write_image(f"in/{index}.png", to_uint8(add_gaussian_noise(scene[:96, :96], sigma, index)))

    for output_directory, options in {
        "plain": [],
        "saved": ["--save-noise", "n.json"],
        "shared": ["--shared-noise"],
    }.items():
        assert main(["denoise", "in", "-o", output_directory, *options]) == 0

    np.testing.assert_array_equal(read_image("saved/0.png"), read_image("plain/0.png"))
    assert not np.array_equal(read_image("shared/0.png"), read_image("plain/0.png"))
    assert Path("n.json").exists()
