"""Deblurring of real camera shake (Levin et al. 2009), with the true kernel and blind, and of sharp photographs."""

import itertools
import time

import numpy as np
from scipy import ndimage, signal
from skimage.restoration import wiener

import patchprior
from benchmarks.measurement import format_milliseconds, format_quality_row

BORDER = 25
"""In pixels, as is `MAX_SHIFT`."""
MAX_SHIFT = 12
SUBPIXEL_SHIFTS = np.arange(-0.5, 0.6, 0.25)
WIENER_BALANCES = np.geomspace(1e-4, 1e-1, 10)
MAX_ERROR_RATIO = 3


def compute_aligned_error(result, sharp):
    """Return the mean squared error at the best shift, to a quarter of a pixel as in Levin et al.'s protocol."""
    result = result.astype(float).clip(0, 1)
    truth = sharp[BORDER:-BORDER, BORDER:-BORDER].astype(float)
    inset = BORDER - MAX_SHIFT
    search_region = result[inset:-inset, inset:-inset]
    errors = signal.correlate(search_region**2, np.ones_like(truth), "valid")
    errors -= 2 * signal.correlate(search_region, truth, "valid")
    top, left = np.add(np.unravel_index(errors.argmin(), errors.shape), inset)
    height, width = truth.shape

    def compute_error(dy, dx):
        shifted = ndimage.correlate1d(result, [max(-dy, 0), 1 - abs(dy), max(dy, 0)], 0)
        shifted = ndimage.correlate1d(shifted, [max(-dx, 0), 1 - abs(dx), max(dx, 0)], 1)
        return np.mean((shifted[top : top + height, left : left + width] - truth) ** 2)

    return min(itertools.starmap(compute_error, itertools.product(SUBPIXEL_SHIFTS, repeat=2)))


def load_cases(data):
    return [dict(np.load(path)) for path in sorted((data.root / "levin").glob("*.npz"))]


def measure_cases(restore, cases):
    """Return each case's error and time."""
    errors = []
    durations = []
    for case in cases:
        start_time = time.perf_counter()
        result = restore(case["blurred"], case["kernel"])
        durations.append(time.perf_counter() - start_time)
        errors.append(compute_aligned_error(result, case["sharp"]))
    return np.array(errors), np.array(durations)


def convert_to_mean_psnr(errors):
    return -10 * np.log10(errors).mean()


def measure_best_wiener(cases, padding):
    """Return the PSNR at the best balance. `padding` replicates the border, which `wiener` takes to be periodic."""

    def measure_balance(balance):
        def restore(blurred, kernel):
            height, width = blurred.shape
            restored = wiener(np.pad(blurred, padding, "edge"), kernel, balance)
            return restored[padding : padding + height, padding : padding + width]

        return convert_to_mean_psnr(measure_cases(restore, cases)[0])

    return max(map(measure_balance, WIENER_BALANCES))


def deblur_with_deepinv(blurred, kernel):
    """Run deepinv's half-quadratic splitting with its own BM3D, on DPIR's schedule of eight iterations."""
    import deepinv
    import torch

    padding = len(kernel)
    measurement = torch.from_numpy(np.pad(blurred, padding, "edge"))[None, None]
    physics = deepinv.physics.BlurFFT(measurement.shape[1:], torch.from_numpy(kernel)[None, None])
    model = deepinv.optim.DPIR(sigma=0.01, denoiser=deepinv.models.BM3D())
    with torch.no_grad():
        return model(measurement, physics)[0, 0, padding:-padding, padding:-padding].numpy()


def run(data):
    cases = load_cases(data)
    patchprior.deblur(cases[0]["blurred"])  # Loads the kernels and the network.
    errors, durations = measure_cases(patchprior.deblur, cases)
    for label, padding in {"`wiener`": 0, "`wiener`, padded": 2 * BORDER}.items():
        peer_psnr = measure_best_wiener(cases, padding)
        yield format_quality_row(f"True kernel; {label}", convert_to_mean_psnr(errors), peer_psnr)
    yield "Slowest case", format_milliseconds(durations.max())

    blind_errors, blind_durations = measure_cases(lambda blurred, _: patchprior.deblur(blurred), cases)
    ratios = blind_errors / errors
    yield "Blind", f"{convert_to_mean_psnr(blind_errors):.2f} dB"
    yield (
        f"Error ratio under {MAX_ERROR_RATIO}; median and largest",
        f"{np.sum(ratios < MAX_ERROR_RATIO)} of {len(ratios)}",
        f"{np.median(ratios):.2f}, {ratios.max():.2f}",
    )
    yield "Slowest case", format_milliseconds(blind_durations.max())

    photographs = data.load_images("bsd300/test", 20)
    sharp_count = sum(patchprior.estimate_blur_kernel(image).max() == 1 for image in photographs)
    yield "Photographs left unchanged", f"{sharp_count} of {len(photographs)}"

    (peer_error,), (peer_seconds,) = measure_cases(deblur_with_deepinv, cases[:1])
    yield format_quality_row("First case; deepinv", *map(convert_to_mean_psnr, (errors[0], peer_error)))
    speedup = f"{peer_seconds / durations[0]:.1f} times as fast"
    yield "Its time", format_milliseconds(durations[0]), format_milliseconds(peer_seconds), speedup
