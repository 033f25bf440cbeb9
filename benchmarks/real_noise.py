"""`denoise` is given only the image: real cameras and microscopes, clean images, and simulated noise."""

import io
import itertools
import pydoc
import shutil
from functools import partial
from pathlib import Path

import numpy as np
import PIL.Image
from playwright.sync_api import sync_playwright
from scipy import ndimage
from skimage import data as samples

import patchprior
from benchmarks.data import add_gaussian_noise, to_gray, to_uint8
from benchmarks.measurement import (
    compute_mean_psnr,
    format_milliseconds,
    format_quality_row,
    measure_command,
    time_interleaved,
)


def compute_psnr(image, clean_image):
    return 10 * np.log10(255**2 / max(np.mean((image.astype(float) - clean_image) ** 2), 1e-6))


def measure_real_images(data):
    for name in ("cc15", "fmd", "sidd"):
        pairs = list(
            zip(*(data.load_images(f"real-noise/{name}/{kind}") for kind in ("noisy", "reference")), strict=True)
        )
        input_psnrs = np.array([compute_psnr(noisy, reference) for noisy, reference in pairs])
        for prior in ("auto", "bm3d"):
            psnrs = [compute_psnr(patchprior.denoise(noisy, prior=prior), reference) for noisy, reference in pairs]
            yield (
                f"{name}, `{prior}`; the input",
                f"{np.mean(psnrs):.2f} dB",
                f"{input_psnrs.mean():.2f} dB",
                f"smallest gain {np.min(psnrs - input_psnrs):.2f} dB",
            )


def measure_clean_images(data):
    color_images = data.load_images("bsd300/test")
    for label, images in {"grayscale": map(to_gray, color_images), "color": color_images}.items():
        psnrs = np.array([compute_psnr(patchprior.denoise(image), image) for image in images])
        yield f"100 clean photographs, {label}", f"worst {psnrs.min():.1f} dB; {np.sum(psnrs < 40)} under 40"


def capture_screenshots(data):
    """Yield Chromium's renderings of two documentation pages and of a figure, at two pixel densities."""
    urls = [(Path(__file__).parents[1] / "docs/images/frontier.png").as_uri()]
    for module in (np.linalg, ndimage):
        path = data.temporary_directory / f"{module.__name__}.html"
        path.write_text(pydoc.html.page(module.__name__, pydoc.html.document(module)))
        urls.append(path.as_uri())
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        for url, density in itertools.product(urls, (1, 2)):
            page = browser.new_page(viewport={"width": 640, "height": 480}, device_scale_factor=density)
            page.goto(url)
            yield np.asarray(PIL.Image.open(io.BytesIO(page.screenshot())).convert("RGB"))


def measure_clean_graphics(data):
    coins = samples.coins()
    for label, images in {
        "Screenshots": list(capture_screenshots(data)),
        "Scanned text": [samples.page(), samples.text()],
        "Label masks": [to_uint8(ndimage.label(coins > threshold)[0]) for threshold in (100, 140)],
    }.items():
        psnrs = [compute_psnr(patchprior.denoise(image), image) for image in images]
        yield f"{label}, {len(images)} images", f"worst {min(psnrs):.1f} dB"


def measure_white_noise(data):
    for name in ("bsd68", "urban10"):
        images = data.load_images(name)
        blind, informed, bm3d = (
            compute_mean_psnr(partial(patchprior.denoise, sigma=sigma, prior=prior), images, 25)
            for sigma, prior in ((None, "auto"), (25, "auto"), (25, "bm3d"))
        )
        yield format_quality_row(f"{name}, sigma 25 given; `bm3d`", informed, bm3d)
        yield format_quality_row(f"{name}, sigma 25 not given; given", blind, informed)


def measure_blurred_noise(data):
    rng = np.random.default_rng(0)
    images = [to_gray(image)[:256, :256] for image in data.load_images("bsd300/test")[::25]]
    blur_sigmas = 0, 0.5, 1, 1.5, 2, 2.5
    for sigma in (2, 10, 25, 50):
        gains = np.zeros((len(blur_sigmas), len(images)))
        for index in np.ndindex(gains.shape):
            image = images[index[1]]
            noise = ndimage.gaussian_filter(rng.normal(size=image.shape), blur_sigmas[index[0]])
            noisy = image + sigma * noise / noise.std()
            gains[index] = compute_psnr(patchprior.denoise(noisy), image) - compute_psnr(noisy, image)
        mean_gains = " / ".join(f"{gain:+.2f}" for gain in gains.mean(axis=1))
        yield f"Gain at sigma {sigma}, blurred by {blur_sigmas} px", f"{mean_gains} dB", "", f"worst {gains.min():+.2f}"


def measure_photometry(data):
    rng = np.random.default_rng(0)
    points = np.zeros((512, 512))
    points[16::32, 16::32] = np.geomspace(10 * 10 * 2 * np.pi * 1.5**2, 1e6, 256).reshape(16, 16)
    stars = ndimage.gaussian_filter(points, 1.5)
    noisy = rng.poisson(100 + stars).astype(float)
    true_flux, noisy_flux, denoised_flux = (
        image.reshape(16, 32, 16, 32)[:, 12:21, :, 12:21].sum((1, 3))
        for image in (stars, noisy - 100, patchprior.denoise(noisy) - 100)
    )
    errors = np.abs(denoised_flux / noisy_flux - 1)
    yield (
        "Flux of stars above 10 sigma, against the input's",
        f"worst {errors.max():.1%}, median {np.median(errors):.2%}",
    )
    yield (
        "The same against the true flux; the input",
        *(f"worst {np.abs(flux / true_flux - 1).max():.1%}" for flux in (denoised_flux, noisy_flux)),
    )
    counts = [rng.poisson(0.05 * image / image.mean()).astype(np.float32) for image in data.load_images("set12", 7)]
    mean_errors = [abs(patchprior.denoise(image).mean() / image.mean() - 1) for image in counts]
    yield "The mean at 0.05 photons per pixel", f"worst {max(mean_errors):.1%}"


def measure_speed(data):
    noisy = data.load_images("real-noise/cc15/noisy", 1)[0]
    times = time_interleaved(partial(patchprior.denoise, noisy), partial(patchprior.fit_noise, noisy))
    yield "512x512 color: `denoise`; `fit_noise`", *map(format_milliseconds, times)
    mosaic = np.vstack([np.hstack(np.roll(data.load_images("real-noise/cc15/noisy"), row, 0)[:8]) for row in range(6)])
    path = data.temporary_directory / "large.jpg"
    for label, image in {"camera": mosaic, "white": to_uint8(add_gaussian_noise(mosaic, 25))}.items():
        PIL.Image.fromarray(image[:3000, :4000]).save(path, quality=98, subsampling=0)
        seconds, peak_gigabytes, _ = measure_command("denoise", path, "-o", path.with_name(f"{label}.jpg"))
        yield f"The command on 12 color megapixels, {label} noise", f"{seconds:.1f} s, {peak_gigabytes:.2f} GB"


def run(data):
    yield from measure_real_images(data)
    yield from measure_clean_images(data)
    yield from measure_clean_graphics(data)
    yield from measure_white_noise(data)
    yield from measure_blurred_noise(data)
    yield from measure_photometry(data)
    yield from measure_speed(data)
