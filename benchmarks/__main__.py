"""The command line of the benchmarks."""

import argparse
import importlib
import os
import platform
from pathlib import Path

from llvmlite.binding import get_host_cpu_name

from benchmarks.data import BenchmarkData

SUITES = [
    "tv",
    "nlm",
    "bm3d",
    "bm3d_curve",
    "learned",
    "auto",
    "frontier",
    "sigma",
    "real_noise",
    "volumes",
    "streaming",
    "flow",
    "search",
    "idealize",
    "models",
    "pages",
    "napari_preview",
    "recurrence",
    "bandwidths",
    "upscale",
    "deblur",
    "inpaint",
    "reproduce",
    "everything",
    "processors",
    "kernel_cache",
    "gpu",
]

parser = argparse.ArgumentParser(description="Run patchprior and its peers, and print Markdown tables.")
parser.add_argument("suites", nargs="*", choices=SUITES, help="default: all")
parser.add_argument("--data", type=Path, default=Path("../shared/data"), help="the directory of test sets")
arguments = parser.parse_args()
if not arguments.data.is_dir():
    parser.error(f"--data={arguments.data} is not a directory; docs/performance.md lists its expected contents")

print(f"{get_host_cpu_name()}, {os.process_cpu_count()} cores, Python {platform.python_version()}")
for suite in arguments.suites or SUITES:
    print(f"\n## {suite}\n\n| Measurement | patchprior | Peer | Comparison |\n|---|---|---|---|")
    for row in importlib.import_module(f"benchmarks.{suite}").run(BenchmarkData(arguments.data)):
        print("|", " | ".join([*row, *[""] * (4 - len(row))]), "|", flush=True)
