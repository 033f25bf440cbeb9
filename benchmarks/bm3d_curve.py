"""PSNR against single-thread time, with vapoursynth-bm3dcpu as the peer. Writes docs/images/bm3d-curve.png."""

from functools import partial
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import patchprior
from benchmarks.measurement import compute_mean_psnr, format_milliseconds, time_interleaved
from benchmarks.vapoursynth_filter import make_vapoursynth_call
from patchprior import BM3D

PLOT_PATH = Path(__file__).parents[1] / "docs/images/bm3d-curve.png"
OUR_SETTINGS = [
    BM3D(step=8, window=7, group_sizes=16, stages=1),
    BM3D(step=6, window=9, group_sizes=16, stages=1),
    BM3D(step=(7, 6), window=7, group_sizes=8),
    BM3D(step=(7, 6), window=9, group_sizes=16),
    BM3D(step=(4, 6), window=13, group_sizes=(8, 16)),
    "bm3d-fast",
    BM3D(step=4, window=25, group_sizes=16),
    "bm3d",
]
PEER_STEPS_AND_RADII = [(8, 4), (8, 9), (6, 9), (4, 9), (4, 16), (3, 19), (2, 19)]
PEER_SIGMA_FACTORS = 1.3, 1.45


def make_bm3dcpu_call(image, step, radius, sigma_factor):
    def apply_both_stages(clip):
        apply_stage = partial(clip.bm3dcpu.BM3D, sigma=25 * sigma_factor, block_step=step, bm_range=radius)
        return apply_stage(ref=apply_stage())

    return make_vapoursynth_call(image, apply_both_stages)


def run(data):
    images = data.load_images("set12")
    image = data.load_timing_image()
    denoisers = [partial(patchprior.denoise, sigma=25, prior=prior, workers=1) for prior in OUR_SETTINGS]
    our_psnr = [compute_mean_psnr(denoiser, images, 25) for denoiser in denoisers]

    def compute_peer_psnr(setting, sigma_factor):
        return compute_mean_psnr(lambda noisy: make_bm3dcpu_call(noisy, *setting, sigma_factor)(), images, 25)

    peer_psnr = [
        max(compute_peer_psnr(setting, sigma_factor) for sigma_factor in PEER_SIGMA_FACTORS)
        for setting in PEER_STEPS_AND_RADII
    ]
    peer_calls = [make_bm3dcpu_call(image, *setting, PEER_SIGMA_FACTORS[0]) for setting in PEER_STEPS_AND_RADII]
    times = time_interleaved(*(partial(denoiser, image) for denoiser in denoisers), *peer_calls, repeat_count=15)
    our_times = times[: len(denoisers)]
    peer_times = times[len(denoisers) :]
    for (step, radius), psnr, seconds in zip(PEER_STEPS_AND_RADII, peer_psnr, peer_times, strict=True):
        interpolated_seconds = np.exp(np.interp(psnr, our_psnr, np.log(our_times), right=np.nan))
        label = f"At {psnr:.2f} dB; peer step {step}, radius {radius}"
        yield (
            label,
            format_milliseconds(interpolated_seconds),
            format_milliseconds(seconds),
            f"{seconds / interpolated_seconds:.1f} times as fast",
        )

    figure = Figure(figsize=(6, 3.8), layout="constrained")
    axes = figure.subplots()
    axes.semilogx(our_times, our_psnr, "o-", label="patchprior")
    axes.semilogx(peer_times, peer_psnr, "s--", label="vapoursynth-bm3dcpu")
    axes.set(xlabel="Seconds for 512x512, one thread", ylabel="PSNR on Set12 at sigma 25 (dB)")
    axes.grid(which="both", alpha=0.3)
    axes.legend()
    figure.savefig(PLOT_PATH, dpi=110)
