"""Inpainting of random missing pixels in Set12, against scikit-image's biharmonic interpolation."""

import time

import numpy as np
from skimage.metrics import peak_signal_noise_ratio
from skimage.restoration import inpaint_biharmonic

import patchprior
from benchmarks.measurement import format_milliseconds, format_quality_row

MISSING_FRACTIONS = 0.5, 0.8


def measure_image(inpaint, image, missing_fraction, seed):
    """Return the PSNR of the whole image, and the time."""
    clean = image / 255
    mask = np.random.default_rng(seed).random(clean.shape) < missing_fraction
    start_time = time.perf_counter()
    filled = inpaint(np.where(mask, 0, clean), mask)
    seconds = time.perf_counter() - start_time
    return peak_signal_noise_ratio(clean, filled.clip(0, 1), data_range=1), seconds


def run(data):
    images = data.load_images("set12")
    for fraction in MISSING_FRACTIONS:
        (our_psnr, our_seconds), (peer_psnr, peer_seconds) = (
            np.mean([measure_image(inpaint, image, fraction, seed) for seed, image in enumerate(images)], axis=0)
            for inpaint in (patchprior.inpaint, inpaint_biharmonic)
        )
        yield format_quality_row(f"{fraction:.0%} missing; `inpaint_biharmonic`", our_psnr, peer_psnr)
        yield "Mean time", format_milliseconds(our_seconds), format_milliseconds(peer_seconds)
