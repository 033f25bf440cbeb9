"""Interleaved timing, peak memory, PSNR and table rows."""

import statistics
import subprocess
import sys
import time
from typing import NamedTuple

import numpy as np
from skimage.metrics import peak_signal_noise_ratio

from benchmarks.data import add_gaussian_noise

# The child reports its own peak: `wait4` would include the memory of this process, from which it forks.
MEMORY_REPORT_CODE = (
    "import atexit, sys; atexit.register(lambda: print(open('/proc/self/status').read(), file=sys.stderr))"
)


class ProcessMeasurement(NamedTuple):
    seconds: float
    peak_gigabytes: float
    stdout: str


def time_interleaved(*calls, repeat_count=9, burst_seconds=0.1):
    """Return each call's median warm time. The calls are interleaved, so that system load affects them equally."""
    durations_by_call = [[] for _ in calls]
    for call in calls:
        call()
    for _ in range(repeat_count):
        for call, durations in zip(calls, durations_by_call, strict=True):
            deadline = time.perf_counter() + burst_seconds
            while (start_time := time.perf_counter()) < deadline:
                call()
                durations.append(time.perf_counter() - start_time)
    return [statistics.median(durations) for durations in durations_by_call]


def measure_subprocess(code, *arguments, **run_options):
    """Run Python `code` in a new process, with `arguments` in `sys.argv`."""
    command = [sys.executable, "-c", f"{MEMORY_REPORT_CODE}\n{code}", *map(str, arguments)]
    start_time = time.perf_counter()
    process = subprocess.run(command, capture_output=True, text=True, **run_options)
    seconds = time.perf_counter() - start_time
    assert process.returncode == 0, process.stderr
    peak_kilobytes = int(process.stderr.partition("VmHWM:")[2].split()[0])
    return ProcessMeasurement(seconds, peak_kilobytes / 2**20, process.stdout)


def measure_command(*arguments, **run_options):
    """Run the `patchprior` command in a new process."""
    return measure_subprocess("from patchprior.cli.app import main; sys.exit(main())", *arguments, **run_options)


def format_speed_row(label, our_call, peer_call, **timing_options):
    our_seconds, peer_seconds = time_interleaved(our_call, peer_call, **timing_options)
    speedup = peer_seconds / our_seconds
    return label, format_milliseconds(our_seconds), format_milliseconds(peer_seconds), f"{speedup:.1f} times as fast"


def format_milliseconds(seconds):
    return f"{seconds * 1000:,.1f} ms"


def compute_mean_psnr(denoiser, images, sigma):
    """Return the mean PSNR of outputs clipped to 0-255. The image index seeds the noise, for all denoisers alike."""
    psnr_values = []
    for seed, clean in enumerate(images):
        denoised = denoiser(add_gaussian_noise(clean, sigma, seed)).clip(0, 255)
        psnr_values.append(peak_signal_noise_ratio(clean.astype(float), denoised.astype(float), data_range=255))
    return np.mean(psnr_values)


def format_quality_row(label, our_psnr, peer_psnr):
    return label, f"{our_psnr:.2f} dB", f"{peer_psnr:.2f} dB", f"{our_psnr - peer_psnr:+.3f} dB"
