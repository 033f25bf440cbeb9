"""Time and peak memory of each function and command, in a separate process, on images not used for tuning."""

import numpy as np
from skimage import data as samples

import patchprior
from benchmarks.data import add_gaussian_noise
from benchmarks.measurement import measure_command, measure_subprocess
from patchprior.priors.registry import PRIORS

IMAGE_SHAPES = {
    "tiny": (64, 64),
    "color": (480, 640),
    "2.6 MP": (1400, 1872),
    "12 MP": (3000, 4000),
    "25 MP": (5000, 5000),
}
DEFAULT_SIZES = "tiny", "color", "2.6 MP"
SIZES_BY_CALL = {
    **{f"denoise(image, sigma, '{name}', data_range=data_range)": DEFAULT_SIZES for name in PRIORS},
    "denoise(image, sigma, 'bm3d', data_range=data_range)": tuple(IMAGE_SHAPES),
    "denoise(image)": (*DEFAULT_SIZES, "12 MP"),
    **dict.fromkeys(
        ("estimate_sigma(image)", "fit_noise(image)", "read_image(path)", "write_image(path + '.tif', image)"),
        (*DEFAULT_SIZES, "12 MP"),
    ),
    **dict.fromkeys(
        ("optical_flow(image, np.roll(image, 2, 1))", "warp(image, np.ones((*image.shape[:2], 2), 'f4'))"),
        (*DEFAULT_SIZES, "12 MP"),
    ),
    **dict.fromkeys(
        (
            "pyramid(image)",
            "measure_recurrence(image, data_range=data_range)",
            "recurrence_map(image, data_range=data_range)",
        ),
        DEFAULT_SIZES,
    ),
    **dict.fromkeys(("idealize(image)", "upscale(image, 2)", "nearest_patches(image, exact=False)"), DEFAULT_SIZES),
    "upscale(image, 2, 'internal')": DEFAULT_SIZES,
    "impulse_response(image, 'bm3d', (9, 9))": DEFAULT_SIZES,
}
COMMAND_TEMPLATES = (
    "denoise {0} -o {1}.tif",
    "denoise {0} -o {1}.tif --prior nlm",
    "upscale {0} -o {1}.tif",
    "idealize {0} -o {1} --prior nlm",
    "compare {0} -o {1} --prior tv --prior nlm --iterations 10 --seeds 1",
    "stats {0} -o {1} --data-range 4080",
    "flow {0} {0} -o {1}",
)
TIMING_SCRIPT = """
import time, numpy as np
from patchprior import {function_name}, read_image
for path in sys.argv[1:]:
    image = read_image(path)
    data_range = 255 if image.dtype == 'u1' else 4080
    sigma = data_range * 20 / 255
    start_time = time.perf_counter()
    {call}
print(time.perf_counter() - start_time)
"""


def write_test_images(output_directory):
    """Yield `(size_name, path)`: "tiny" is uint8 grayscale, "color" is uint16 RGB, the rest are float32 grayscale."""
    for size_name, (height, width) in IMAGE_SHAPES.items():
        source = samples.coffee() if size_name == "color" else samples.coffee()[..., 1]
        padding = (0, height), (0, width), (0, 0)
        image = add_gaussian_noise(np.pad(source, padding[: source.ndim], "symmetric")[:height, :width], 20)
        integer_images = {"tiny": image.clip(0, 255).astype("u1"), "color": (16 * image + 2000).astype("u2")}
        path = output_directory / f"{size_name}.tif"
        patchprior.write_image(path, integer_images.get(size_name, 16 * image))
        yield size_name, path


def format_row(label, durations, peak_gigabytes, largest_size):
    duration_text = " / ".join(f"{seconds:.3g}" for seconds in durations)
    return f"`{label}`", f"{duration_text} s", f"{peak_gigabytes:.2f} GB at {largest_size}"


def run(data):
    paths = dict(write_test_images(data.temporary_directory))
    yield "`--help`", f"{min(measure_command('--help').seconds for _ in range(3)):.2f} s"
    for call, sizes in SIZES_BY_CALL.items():
        script = TIMING_SCRIPT.format(function_name=call.partition("(")[0], call=call)
        measurements = []
        for size in sizes:
            warmup_path = paths["color" if size == "color" else "tiny"]
            measurements.append(measure_subprocess(script, warmup_path, paths[size]))
        durations = [float(measurement.stdout) for measurement in measurements]
        label = call.replace(", data_range=data_range", "")
        yield format_row(label, durations, measurements[-1].peak_gigabytes, sizes[-1])
    for template in COMMAND_TEMPLATES:
        measurements = []
        for size in DEFAULT_SIZES:
            arguments = [token.format(paths[size], data.temporary_directory / "out") for token in template.split()]
            measurements.append(measure_command(*arguments, "--force"))
        durations = [measurement.seconds for measurement in measurements]
        label = template.split()[0] + template.rpartition("}")[2].removeprefix(".tif")
        yield format_row(label, durations, measurements[-1].peak_gigabytes, DEFAULT_SIZES[-1])
