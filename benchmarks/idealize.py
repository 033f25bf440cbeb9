"""Validation metrics and speed of idealization."""

import time

import numpy as np
import PIL.Image
from scipy import ndimage

import patchprior
from benchmarks.bm3d import run_reference_bm3d
from benchmarks.data import to_gray
from benchmarks.measurement import format_milliseconds, measure_command, time_interleaved
from benchmarks.nlm import make_opencv_nlm_call
from patchprior.analysis.comparison import gaussian_blur
from patchprior.priors.registry import PRIORS

SHIFT_BORDER = 12
"""In pixels. Two shifted crops have different content at their borders, so the change is also measured without them."""
CORAL_INPUT_REGION = np.s_[74:362, 74:362]
CORAL_COMPARED_REGION = np.s_[90:346, 90:346]
CORAL_PRIORS = "tv", "bm3d", "foe", "ksvd"


def crop_center(image, crop_size=160, offset=0):
    top = (image.shape[0] - crop_size) // 2 + offset
    left = (image.shape[1] - crop_size) // 2 + offset
    return image[top : top + crop_size, left : left + crop_size]


class TimedPrior(patchprior.Prior):
    """Accumulates the time spent in `prior.denoise_planes`."""

    def __init__(self, prior):
        self.prior = prior
        self.seconds = 0.0

    def denoise_planes(self, planes, sigma):
        start_time = time.perf_counter()
        result = self.prior.denoise_planes(planes, sigma)
        self.seconds += time.perf_counter() - start_time
        return result


def load_standard_crops(data, offset=0):
    return [crop_center(to_gray(image), offset=offset) for image in data.load_images("bsd300/test", 12)]


def format_validation_row(name, prior, crops):
    results = [patchprior.idealize(crop, prior) for crop in crops]
    validations = [result.validate() for result in results]
    gain, contrast, folded = np.transpose(validations)
    sharpness = np.mean([validation.sharpness for validation in validations])
    displacement = np.mean([result.history[-1].displacement for result in results])
    summary = (
        f"mean gain {gain.mean():.2f} dB, mean sharpness {sharpness:.2f}, minimum contrast {contrast.min():.2f}, "
        f"folded {folded.max():.2%}, mean displacement {displacement:.2f} px"
    )
    return f"{name} on {len(crops)} crops", summary


def measure_shift_sensitivity(data):
    """Return the RMS change of the result under a diagonal shift of the crop, over the RMS effect of idealization."""
    ratios = []
    for crop, shifted_crop in zip(load_standard_crops(data), load_standard_crops(data, offset=1), strict=True):
        result = patchprior.idealize(crop).image[1:, 1:].astype(float)
        change = patchprior.idealize(shifted_crop).image[:-1, :-1] - result
        effect = result - crop[1:, 1:]
        regions = (slice(SHIFT_BORDER, -SHIFT_BORDER),) * 2, ...
        ratios.append([np.linalg.norm(change[region]) / np.linalg.norm(effect[region]) for region in regions])
    interior_ratio, overall_ratio = np.mean(ratios, axis=0)
    return "`bm3d` under a one-pixel shift", f"{interior_ratio:.1%} of the effect; {overall_ratio:.1%} with the border"


def measure_convergence(data):
    histories = [patchprior.idealize(crop, iterations=500).history for crop in load_standard_crops(data)[:2]]
    displacements = [np.mean([history[count - 1].displacement for history in histories]) for count in (50, 200, 500)]
    return "`bm3d` after 50, 200 and 500 iterations, 2 crops", ", ".join(f"{value:.2f} px" for value in displacements)


def measure_coral_correlation(data):
    """Correlate our smoothed change of the coral with that in the authors' results."""
    original = to_gray(patchprior.read_image(data.root / "coral/input.png"))
    correlations = {}
    for name in CORAL_PRIORS:
        our_result = original.copy()
        our_result[CORAL_INPUT_REGION] = patchprior.idealize(original[CORAL_INPUT_REGION], name).image
        published_result = to_gray(patchprior.read_image(data.root / f"coral/{name}.png"))
        changes = [
            ndimage.gaussian_filter((result.astype(float) - original)[CORAL_COMPARED_REGION], 1).ravel()
            for result in (our_result, published_result)
        ]
        correlations[f"`{name}`"] = np.corrcoef(changes)[0, 1]
    correlations["mean"] = np.mean(list(correlations.values()))
    return "Correlation with the authors' coral", ", ".join(
        f"{name} {value:.2f}" for name, value in correlations.items()
    )


def measure_large_photograph(data):
    """Time the whole command on a 4000x3000 JPEG mosaic of 16 photographs."""
    mosaic = PIL.Image.new("RGB", (4000, 3000))
    for index, image in enumerate(data.load_images("open-photos", 16)):
        mosaic.paste(PIL.Image.fromarray(image).resize((1000, 750)), (index % 4 * 1000, index // 4 * 750))
    path = data.temporary_directory / "mosaic.jpg"
    mosaic.save(path, quality=92)
    patchprior.idealize(np.asarray(mosaic), iterations=1, scale=0.02).validate()  # Fill the kernel cache.
    measurement = measure_command("idealize", path, "-o", data.temporary_directory / "mosaic")
    return "`patchprior idealize`, 12 megapixels", f"{measurement.seconds:.1f} s, {measurement.peak_gigabytes:.1f} GB"


def run(data):
    for name in PRIORS:
        yield format_validation_row(f"`{name}`", name, load_standard_crops(data))
    yield format_validation_row("Gaussian blur", gaussian_blur, load_standard_crops(data))
    yield measure_shift_sensitivity(data)
    yield measure_convergence(data)
    yield measure_coral_correlation(data)
    yield measure_large_photograph(data)
    image = patchprior.read_image(data.root / "set12/10.png")
    our_seconds, peer_seconds = time_interleaved(
        lambda: patchprior.idealize(image, "nlm"),
        make_opencv_nlm_call(data.load_timing_image()),
        repeat_count=5,
        burst_seconds=0.5,
    )
    label = "50 iterations of `nlm`, 512x512"
    yield (
        f"{label}; one call of OpenCV's NLM",
        format_milliseconds(our_seconds),
        format_milliseconds(peer_seconds),
        f"{our_seconds / peer_seconds:.1f} calls",
    )
    our_seconds, peer_seconds = time_interleaved(
        lambda: patchprior.idealize(image, "bm3d"), lambda: run_reference_bm3d(image, 25), repeat_count=2
    )
    yield (
        "50 iterations of `bm3d`; one call of `bm3d`",
        format_milliseconds(our_seconds),
        format_milliseconds(peer_seconds),
        f"{our_seconds / peer_seconds:.2f} calls",
    )
    timed_prior = TimedPrior(PRIORS["nlm"])
    start_time = time.perf_counter()
    patchprior.idealize(image, timed_prior, strength=PRIORS["nlm"].strength)
    yield (
        f"{label}: fraction of time outside the denoiser",
        f"{1 - timed_prior.seconds / (time.perf_counter() - start_time):.0%}",
    )
