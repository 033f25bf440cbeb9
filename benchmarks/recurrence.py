"""Accuracy of the recurrence law, and time of the methods that use it."""

import time
from functools import partial

import numpy as np

import patchprior
from benchmarks.data import add_gaussian_noise, to_gray
from benchmarks.measurement import format_milliseconds, time_interleaved


def run(data):
    test_images = data.load_images("bsd300/test")
    images = data.load_images("bsd300/train") + test_images
    start_time = time.perf_counter()
    measured = patchprior.measure_recurrence(images)
    yield "Measuring the 300 images", f"{time.perf_counter() - start_time:.0f} s"
    yield "Median absolute log ratio to Eq. 3", f"{measured.compute_law_error().median_log_ratio:.3f}"
    yield "Mean error of our own fit; the paper's", f"{measured.fit().mean_error:.1%}", "4%"
    yield "Slope of log neighbors against scale; the law", f"{measured.compute_scale_slope():.3f}", "-0.446"
    yield "Patches with a gradient up to 20; the paper", f"{measured.compute_smooth_fraction():.1%}", "over 80%"
    calls = [
        partial(patchprior.denoise, add_gaussian_noise(to_gray(image), 15), 15, "nlm-adaptive", data_range=255)
        for image in test_images[::5]
    ]
    times = time_interleaved(*calls, repeat_count=1)
    yield (
        "`nlm-adaptive`, sigma 15: median and slowest of 20",
        f"{format_milliseconds(np.median(times))}, {format_milliseconds(max(times))}",
    )
    external_images = [to_gray(image) for image in images[:-1]]
    clean = to_gray(images[-1])
    noisy = add_gaussian_noise(clean, 25)
    start_time = time.perf_counter()
    patchprior.ExternalMeans(external_images)(noisy, 25)
    yield "External NLM of one image from the other 299", f"{time.perf_counter() - start_time:.0f} s"
    crop = np.s_[150:182, 150:182]
    sampled, exact = (
        patchprior.ExternalMeans(external_images, tolerance=tolerance)(noisy[crop], 25) for tolerance in (0.05, 0)
    )
    errors = [
        np.sqrt(np.mean(np.square(estimate - target))) for estimate, target in ((sampled, exact), (exact, clean[crop]))
    ]
    yield (
        "RMS change from sampling, on a 32x32 crop; the exact sum's RMS error",
        *(f"{error:.2f} gray levels" for error in errors),
    )
