"""Volumes and time series: against the `bm4d` package, and against denoising each plane on its own."""

import json
from functools import partial
from pathlib import Path

import numpy as np

import patchprior
from benchmarks.data import add_gaussian_noise
from benchmarks.measurement import format_milliseconds, format_quality_row, time_interleaved
from benchmarks.volume_data import load_nuclei, make_moving_scene, make_phantom

PEER_RESULTS_PATH = Path(__file__).with_name("bm4d_results.json")  # Written by `bm4d_peer`.
VOLUME_SIGMAS = 0.05, 0.1, 0.2
SCENE_SIGMA = 25 / 255
SCENE_COUNT = 3
SPOT_WIDTHS = 1.0, 2.0, 4.0  # Standard deviations, in pixels.


def compute_psnr(denoised, clean):
    return float(-10 * np.log10(np.mean(np.square(denoised - clean))))


def load_volumes(data):
    return {"nuclei": load_nuclei(data), "phantom": make_phantom()}


def load_scenes(data):
    images = data.load_images("bsd300/test", 2 * SCENE_COUNT)
    return [make_moving_scene(images[2 * index], images[2 * index + 1], index) for index in range(SCENE_COUNT)]


def measure_volume_quality(data):
    peer_results = json.loads(PEER_RESULTS_PATH.read_text())
    for name, clean in load_volumes(data).items():
        for sigma in VOLUME_SIGMAS:
            psnr = compute_psnr(patchprior.denoise(add_gaussian_noise(clean, sigma), sigma, axes="ZYX"), clean)
            yield format_quality_row(f"{name}, sigma {sigma}; `bm4d`", psnr, peer_results[name]["psnr"][str(sigma)])


def measure_volume_speed(data):
    peer_results = json.loads(PEER_RESULTS_PATH.read_text())
    for name, clean in load_volumes(data).items():
        peer_seconds = peer_results[name]["seconds"]
        calls = {
            f"sigma {sigma}": partial(patchprior.denoise, add_gaussian_noise(clean, sigma), sigma, axes="ZYX")
            for sigma in VOLUME_SIGMAS
        }
        calls["sigma 0.1, estimated"] = partial(patchprior.denoise, add_gaussian_noise(clean, 0.1), axes="ZYX")
        for label, seconds in zip(calls, time_interleaved(*calls.values(), repeat_count=3), strict=True):
            times = map(format_milliseconds, (seconds, peer_seconds))
            yield f"{name}, {label}; `bm4d`", *times, f"{peer_seconds / seconds:.0f} times as fast"


def compare_with_planes(label, clean, noisy, sigma, axes):
    psnr_values = (
        compute_psnr(patchprior.denoise(noisy, sigma, axes=axes, per_plane=per_plane), clean)
        for per_plane in (False, True)
    )
    return format_quality_row(f"{label}; plane by plane", *psnr_values)


def measure_scenes(data):
    for index, clean in enumerate(load_scenes(data)):
        yield compare_with_planes(f"Scene {index}", clean, add_gaussian_noise(clean, SCENE_SIGMA), SCENE_SIGMA, "TYX")


def measure_hard_stacks(data):
    rng = np.random.default_rng(0)
    nuclei = load_nuclei(data)
    first, second, _ = (scene[:, 32:128, 32:128] for scene in load_scenes(data))
    stacks = {
        "Shuffled nuclei": (rng.permutation(nuclei)[:16], "ZYX"),
        "Shuffled frames": (rng.permutation(first)[:12], "TYX"),
        "Unrelated images": (np.array([image[:96, :96] for image in data.load_images("bsd68", 12)]) / 255, "TYX"),
        "A scene cut": (np.concatenate([first[:5], second[:5]]), "TYX"),
        "Every fourth plane of the nuclei": (nuclei[::4], "ZYX"),
        "Two planes": (nuclei[15:17], "ZYX"),
        "Two frames": (first[:2], "TYX"),
        "Two unrelated frames": (np.array([first[0], second[0]]), "TYX"),
    }
    for label, (clean, axes) in stacks.items():
        yield compare_with_planes(label, clean, add_gaussian_noise(clean, SCENE_SIGMA), SCENE_SIGMA, axes)


def measure_estimated_noise(data):
    rng = np.random.default_rng(0)
    clean = load_nuclei(data)[8:24]
    levels = np.geomspace(0.04, 0.16, len(clean))[:, None, None]
    photon_counts = np.geomspace(60, 10, len(clean))[:, None, None]
    yield compare_with_planes("Sigma from 0.04 to 0.16", clean, clean + rng.normal(0, levels, clean.shape), None, "ZYX")
    noisy = rng.poisson(clean * photon_counts) / photon_counts
    yield compare_with_planes("From 60 to 10 photons", clean, noisy, None, "ZYX")


def measure_spots(data):
    """Add nine spots to one frame of a still specimen, and project the change of the result on them."""
    sigma = 0.05
    frame_index = 7
    noisy = add_gaussian_noise(np.repeat(load_nuclei(data)[16:17], 16, axis=0), sigma)
    denoise = partial(patchprior.denoise, sigma=sigma, axes="TYX")
    baseline = denoise(noisy)
    plane_baseline = patchprior.denoise(noisy[frame_index], sigma)
    for width in SPOT_WIDTHS:
        profile = np.exp(-0.5 * np.square((np.arange(96) % 32 - 16) / width))
        spots = 5 * sigma * np.outer(profile, profile)
        frames = noisy.copy()
        frames[frame_index] += spots
        amplitudes = np.tensordot(denoise(frames) - baseline, spots) / np.square(spots).sum()
        plane_change = patchprior.denoise(frames[frame_index], sigma) - plane_baseline
        plane_amplitude = np.tensordot(plane_change, spots) / np.square(spots).sum()
        max_leak = np.delete(amplitudes, frame_index).max()
        yield (
            f"Amplitude of a one-frame spot of width {width:g}; plane by plane",
            f"{amplitudes[frame_index]:.0%}",
            f"{plane_amplitude:.0%}",
            f"{amplitudes[frame_index + 1]:.1%} in the next frame, {max_leak:.1%} in any",
        )


def run(data):
    yield from measure_volume_quality(data)
    yield from measure_volume_speed(data)
    yield from measure_scenes(data)
    yield from measure_hard_stacks(data)
    yield from measure_estimated_noise(data)
    yield from measure_spots(data)
