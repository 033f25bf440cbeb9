"""Peak memory and time of the `denoise` command on stacks of 1.6 and 16 GB. It needs 50 GB of temporary space."""

import resource
import tempfile
from pathlib import Path

import numpy as np
import tifffile

from benchmarks.measurement import measure_command
from patchprior import Prior

PLANE_SHAPE = 512, 512
DISTINCT_PLANE_COUNT = 61
"""The stack repeats this many noisy planes, which is more than any filter spans."""
SIGMA = 100
TRIVIAL_OPTIONS = ["--prior", "benchmarks.streaming:RowMean", "--sigma", SIGMA]
CASES = [
    (1.6, TRIVIAL_OPTIONS),
    (16, TRIVIAL_OPTIONS),
    (0.1, []),
    (0.1, ["--prior", "bm4d", "--sigma", SIGMA]),
]
"""The size in GB, and the command's options."""


class RowMean(Prior):
    """The mean of two adjacent rows. It is nearly free, so that a run measures the streaming itself."""

    def denoise_planes(self, planes, sigma):
        return (planes + np.roll(planes, 1, 1)) / 2


def write_stack(path, gigabytes, image, plane_shape=PLANE_SHAPE):
    """Write a uint16 BigTIFF of a drifting `image` in 0-255, with noise."""
    rng = np.random.default_rng(0)
    clean = 1000 + 8.0 * np.pad(image, [(0, length) for length in plane_shape], "wrap")
    clean = clean[: plane_shape[0], : plane_shape[1]]
    planes = [rng.normal(np.roll(clean, index, 1), SIGMA).astype(np.uint16) for index in range(DISTINCT_PLANE_COUNT)]
    plane_count = round(gigabytes * 1e9 / planes[0].nbytes)
    tifffile.imwrite(
        path,
        (planes[index % DISTINCT_PLANE_COUNT] for index in range(plane_count)),
        shape=(plane_count, *plane_shape),
        dtype=np.uint16,
        bigtiff=True,
        metadata={"axes": "TYX"},
    )


def measure_case(gigabytes, options, image, plane_shape=PLANE_SHAPE):
    """Return a table row. Unlike wall time, CPU time depends little on the machine's other load."""
    with tempfile.TemporaryDirectory() as directory:
        input_path = Path(directory, "input.tif")
        write_stack(input_path, gigabytes, image, plane_shape)
        start_seconds = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        measurement = measure_command("denoise", input_path, "-o", Path(directory, "output.tif"), *options)
        cpu_seconds = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - start_seconds
    return (
        f"{gigabytes} GB, {' '.join(map(str, options)) or 'default options'}",
        f"peak {measurement.peak_gigabytes * 1024:.0f} MiB; {measurement.seconds:.0f} s; "
        f"{cpu_seconds / gigabytes:.1f} CPU s per GB",
    )


def run(data):
    for gigabytes, options in CASES:
        yield measure_case(gigabytes, options, data.load_timing_image())
