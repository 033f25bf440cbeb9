"""Write the `bm4d` package's results to a file, since each takes most of a minute and the package is not free.

uv run --with bm4d python -m benchmarks.bm4d_peer ../shared/data
"""

import json
import sys
import time
from importlib.metadata import version
from pathlib import Path

import bm4d

from benchmarks.data import BenchmarkData, add_gaussian_noise
from benchmarks.volumes import PEER_RESULTS_PATH, VOLUME_SIGMAS, compute_psnr, load_volumes

results = {"version": version("bm4d")}
for name, clean in load_volumes(BenchmarkData(Path(sys.argv[1]))).items():
    results[name] = {"psnr": {}}
    for sigma in VOLUME_SIGMAS:
        noisy = add_gaussian_noise(clean, sigma)
        start_time = time.perf_counter()
        denoised = bm4d.bm4d(noisy, sigma)
        if sigma == 0.1:
            results[name]["seconds"] = round(time.perf_counter() - start_time, 1)
        results[name]["psnr"][str(sigma)] = round(compute_psnr(denoised, clean), 3)
PEER_RESULTS_PATH.write_text(json.dumps(results, indent=2) + "\n")
