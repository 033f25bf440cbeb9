"""Kernels compiled for older CPU targets, and first-run times with an empty cache. The peers use the host CPU."""

import os

from benchmarks.measurement import measure_command, measure_subprocess

TARGET_ENVIRONMENTS = {
    "AVX2": {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx2,+fma"},
    "generic": {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": ""},
}
COMMAND_TEMPLATES = (
    "denoise {0} -o {1}.png",
    "idealize {0} -o {1}",
    "compare {0} -o {1}",
    "upscale {0} -o {1}.png",
    "stats {0} -o {1}",
    "flow {0} {0} -o {1}",
)
TIMING_SCRIPT = """
from functools import partial
from pathlib import Path
from skimage.restoration import denoise_tv_chambolle
from benchmarks.bm3d import make_patchprior_denoiser, run_reference_bm3d
from benchmarks.data import BenchmarkData
from benchmarks.measurement import compute_mean_psnr, time_interleaved
from benchmarks.nlm import make_opencv_nlm_call
data = BenchmarkData(Path(sys.argv[1]))
image = data.load_timing_image()
peer_calls = {
    "tv": partial(denoise_tv_chambolle, image, 20),
    "nlm": make_opencv_nlm_call(image),
    "bm3d": partial(run_reference_bm3d, image, 25),
}
for name, peer_call in peer_calls.items():
    denoiser = make_patchprior_denoiser(25, name)
    times = time_interleaved(partial(denoiser, image), peer_call, repeat_count=2)
    print(name, compute_mean_psnr(denoiser, data.load_images("set12"), 25), *times)
"""


def run(data):
    for target, variables in TARGET_ENVIRONMENTS.items():
        environment = os.environ | variables | {"NUMBA_CACHE_DIR": str(data.temporary_directory / target)}
        for line in measure_subprocess(TIMING_SCRIPT, data.root, env=environment).stdout.splitlines():
            name, *fields = line.split()
            psnr, our_seconds, peer_seconds = map(float, fields)
            yield (
                f"`{name}`, {target}",
                f"{psnr:.2f} dB, {1000 * our_seconds:.1f} ms",
                f"{1000 * peer_seconds:,.0f} ms",
                f"{peer_seconds / our_seconds:.1f} times as fast",
            )
    paths = data.root / "set12/01.png", data.temporary_directory / "first"
    for template in COMMAND_TEMPLATES:
        arguments = [token.format(*paths) for token in template.split()]
        environment = os.environ | {"NUMBA_CACHE_DIR": str(data.temporary_directory / arguments[0])}
        cold_seconds, warm_seconds = (measure_command(*arguments, "--force", env=environment).seconds for _ in range(2))
        yield f"`{arguments[0]}` of 256x256: first run, then second", f"{cold_seconds:.1f} s, {warm_seconds:.1f} s"
