"""BM3D and idealization on a GPU. The peers are `bm3d-triton`, `bm3d-cupy` and `vapoursynth-bm3dcuda`, if installed.

`python -m benchmarks.gpu IMAGE` runs it alone, on the central 512x512 pixels of an 8-bit image.
"""

import argparse
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec

import numpy as np
import torch

import patchprior
from benchmarks.data import add_gaussian_noise, to_gray
from benchmarks.measurement import time_interleaved
from patchprior.priors.device_prior import DevicePrior

SIGMA = 25
IMAGE_SIZE = 512
WINDOWS = 9, 13, 21, 31, 45
"""BM3D's settings for the comparison at equal PSNR. They share their compiled kernels."""
VAPOURSYNTH_STEPS_AND_RADII = (8, 9), (4, 9), (3, 16)
VAPOURSYNTH_SIGMA_FACTOR = 1.3
"""As in `bm3d_curve`."""
TIMED_ITERATION_COUNT = 20


@dataclass(frozen=True)
class FixedOutput(DevicePrior):
    """Returns a stored result of BM3D, so that the flow has its usual work and the denoiser has none."""

    output: torch.Tensor
    device: str

    def denoise_planes(self, planes, sigma):
        return self.output


def measure_seconds(call, device):
    """Return the median warm time of `call`, including the wait for the device."""

    def call_and_wait():
        call()
        torch.get_device_module(device).synchronize()

    return time_interleaved(call_and_wait, repeat_count=3, burst_seconds=0.03)[0]


def format_time(seconds):
    return f"{seconds * 1000:,.2f} ms"


def compute_psnr(estimate, clean):
    return 10 * np.log10(255**2 / np.mean(np.square(np.clip(estimate, 0, 255) - clean.astype(float))))


def generate_peers(noisy, batch):
    """Yield each installed peer's name, its call, and a function that converts its output to an array in 0-255."""
    if find_spec("bm3d_triton"):
        import bm3d_triton

        yield "`bm3d-triton`", partial(bm3d_triton.denoise, batch, sigma=SIGMA / 255), download_batch
    if find_spec("vapoursynth"):
        from benchmarks.vapoursynth_filter import make_vapoursynth_call

        def apply_both_stages(clip, step, radius):
            sigma = SIGMA * VAPOURSYNTH_SIGMA_FACTOR
            apply_stage = partial(clip.bm3dcuda.BM3D, sigma=sigma, block_step=step, bm_range=radius)
            return apply_stage(ref=apply_stage())

        for step, radius in VAPOURSYNTH_STEPS_AND_RADII:
            call = make_vapoursynth_call(noisy, partial(apply_both_stages, step=step, radius=radius))
            yield f"`vapoursynth-bm3dcuda` at step {step}, radius {radius}, with its transfers", call, np.asarray
    if find_spec("bm3d_cupy"):
        import bm3d_cupy
        import cupy

        call = partial(bm3d_cupy.bm3d_gpu, cupy.asarray(noisy / 255), cupy.asarray(SIGMA / 255, cupy.float32))
        yield "`bm3d-cupy`", call, lambda output: 255 * output.get()


def download_batch(batch):
    return 255 * batch[0, 0].numpy(force=True)


def measure_idealization(clean, device):
    clean_batch = torch.tensor(clean / 255, dtype=torch.float32, device=device)[None, None]
    denoised = patchprior.as_torch("bm3d", device=device)(clean_batch, patchprior.BM3D.strength / 255)
    results = patchprior.idealize_rounds(clean, FixedOutput(denoised[0], device))
    seconds = measure_seconds(lambda: [next(results) for _ in range(TIMED_ITERATION_COUNT)], device)
    yield "An iteration, outside the denoiser", format_time(seconds / TIMED_ITERATION_COUNT), "", "Target: 1 ms"
    seconds = measure_seconds(partial(patchprior.idealize, clean, "bm3d", 50, device=device), device)
    yield "50 iterations with `bm3d`, from and to the host", format_time(seconds), "", "Target: 150 ms"
    first, second = (patchprior.idealize(clean, "bm3d", 50, device=device) for _ in range(2))
    is_identical = np.array_equal(first.flow, second.flow)
    yield "Their mean displacement", f"{first.history[-1].displacement:.3f} px", "", f"Reproducible: {is_identical}"


def measure(image, device):
    top, left = (max(length - IMAGE_SIZE, 0) // 2 for length in image.shape[:2])
    clean = to_gray(image[top : top + IMAGE_SIZE, left : left + IMAGE_SIZE])
    noisy = add_gaussian_noise(clean, SIGMA)
    batch = torch.tensor(noisy / 255, device=device)[None, None]

    def measure_prior(prior):
        call = partial(patchprior.as_torch(prior, device=device), batch, SIGMA / 255)
        return measure_seconds(call, device), compute_psnr(download_batch(call()), clean)

    # Numba compiles in another process while Triton compiles in this one.
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as executor:
        cpu_estimate = executor.submit(patchprior.denoise, noisy, SIGMA, "bm3d", workers=1)
        curve = {window: measure_prior(patchprior.BM3D(window=window)) for window in WINDOWS}
        for window, (seconds, psnr) in curve.items():
            yield (
                f"`bm3d`, window {window}, {clean.shape[1]}x{clean.shape[0]}",
                f"{format_time(seconds)}, {psnr:.2f} dB",
            )
        yield from measure_idealization(clean, device)
        for name in ("tv", "nlm", "auto"):
            seconds, psnr = measure_prior(name)
            yield f"`{name}`", f"{format_time(seconds)}, {psnr:.2f} dB"
        psnr = curve[patchprior.BM3D().window][1]
        cpu_psnr = compute_psnr(cpu_estimate.result(), clean)
        yield "`bm3d` against the CPU backend", f"{psnr:.3f} dB", f"{cpu_psnr:.3f} dB", "Target: within 0.05 dB"
    for name, call, convert_output in generate_peers(noisy, batch):
        peer_seconds = measure_seconds(call, device)
        peer_psnr = compute_psnr(convert_output(call()), clean)
        seconds = min((seconds for seconds, psnr in curve.values() if psnr >= peer_psnr), default=np.nan)
        comparison = f"{peer_seconds / seconds:.1f} times as fast; target: 2"
        yield f"At least the {peer_psnr:.2f} dB of {name}", format_time(seconds), format_time(peer_seconds), comparison


def run(data):
    if not torch.cuda.is_available():
        yield ("No CUDA device",)
        return
    yield "Device", torch.cuda.get_device_name()
    yield from measure(patchprior.read_image(data.root / "set12/10.png"), "cuda")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("image")
    parser.add_argument("--device", default="cuda")
    arguments = parser.parse_args()
    for row in measure(patchprior.read_image(arguments.image), arguments.device):
        print("|", " | ".join(row), "|", flush=True)
