"""BM3D against its authors' package and the published PSNR."""

from functools import partial

import bm3d
import numpy as np

import patchprior
from benchmarks.data import add_gaussian_noise
from benchmarks.measurement import (
    compute_mean_psnr,
    format_milliseconds,
    format_quality_row,
    format_speed_row,
    time_interleaved,
)
from patchprior._utils.parallelism import map_parallel

PRIOR_NAMES = "bm3d", "bm3d-fast"
PUBLISHED_PSNR = {15: 31.07, 25: 28.57, 50: 25.62}
PUBLISHED_COLOR_PSNR = 30.71


def run_reference_bm3d(image, sigma):
    return 255 * bm3d.bm3d(image / 255, sigma / 255)


def make_patchprior_denoiser(sigma=25, prior="bm3d", **options):
    return partial(patchprior.denoise, sigma=sigma, prior=prior, **options)


def load_color_images(data, images):
    """Return the nearest BSD300 color image for each BSD68 image, whose file names do not identify it."""
    candidates = data.load_images("bsd300/test")

    def compute_distance(image, candidate):
        same_shape = candidate.shape[:2] == image.shape
        return np.abs(candidate[::8, ::8].mean(axis=2) - image[::8, ::8]).mean() if same_shape else np.inf

    return [min(candidates, key=partial(compute_distance, image)) for image in images]


def run(data):
    image = data.load_timing_image()
    bsd68 = data.load_images("bsd68")
    for name in PRIOR_NAMES:
        calls = partial(make_patchprior_denoiser(prior=name), image), partial(run_reference_bm3d, image, 25)
        yield format_speed_row(f"`{name}`, 512x512; `bm3d` package", *calls, repeat_count=3, burst_seconds=2)
    large_image = add_gaussian_noise(np.tile(data.load_images("set12")[9], (8, 8)), 25)
    calls = (
        partial(make_patchprior_denoiser(workers=1), image),
        partial(make_patchprior_denoiser(workers=2), image),
        partial(make_patchprior_denoiser(workers=2), large_image),
    )
    single_thread_seconds, two_thread_seconds, large_seconds, independent_seconds = time_interleaved(
        *calls, lambda: map_parallel(make_patchprior_denoiser(workers=1), [image] * 4), repeat_count=9, burst_seconds=1
    )
    yield (
        "Upper bound: independent images on two threads",
        "",
        "",
        f"{4 * single_thread_seconds / independent_seconds:.2f} times as fast",
    )
    yield (
        "Two threads; one thread",
        format_milliseconds(two_thread_seconds),
        format_milliseconds(single_thread_seconds),
        f"{single_thread_seconds / two_thread_seconds:.2f} times as fast",
    )
    yield (
        "4096x4096; 512x512",
        format_milliseconds(large_seconds),
        format_milliseconds(two_thread_seconds),
        f"{large_seconds / two_thread_seconds / 64:.2f} times per pixel",
    )
    for sigma, published_psnr in PUBLISHED_PSNR.items():
        yield format_quality_row(
            f"BSD68, sigma {sigma}; published",
            compute_mean_psnr(make_patchprior_denoiser(sigma), bsd68, sigma),
            published_psnr,
        )
    color_psnr = compute_mean_psnr(make_patchprior_denoiser(), load_color_images(data, bsd68), 25)
    yield format_quality_row("BSD68 in color, sigma 25; published", color_psnr, PUBLISHED_COLOR_PSNR)
    for dataset_name, images in {"Set12": data.load_images("set12"), "a third of BSD68": bsd68[::3]}.items():
        peer_psnr = compute_mean_psnr(partial(run_reference_bm3d, sigma=25), images, 25)
        for name in PRIOR_NAMES:
            yield format_quality_row(
                f"`{name}`, {dataset_name}, sigma 25; `bm3d` package",
                compute_mean_psnr(make_patchprior_denoiser(prior=name), images, 25),
                peer_psnr,
            )
