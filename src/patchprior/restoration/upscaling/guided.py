"""Upscaling with a weight file of format 1: from internal examples, with a correction by the network."""

import math

import numpy as np

from patchprior._utils.typing import Array, Planes
from patchprior.backends.onnx.network import Network
from patchprior.image.color import to_gray
from patchprior.image.resampling import resize_planes
from patchprior.priors.features import compute_bounded_detail
from patchprior.restoration.upscaling.progressive import (
    apply_back_projection,
    collect_internal_examples,
    compute_intensity_unit,
    upscale_progressively,
)

# The weight file was trained with these three values.
MAX_NETWORK_STEP_SCALE = 1.7
"""Larger than `MAX_STEP_SCALE`, because the network restores the detail that smaller steps would add."""
COMPRESSION_THRESHOLD = 6.0
"""Local contrast above this value, in 8-bit intensity units, is compressed."""
RESIDUAL_GAIN = 4.0
"""Scale factor of the network's residual input and of its output."""

_GAIN_FEATURE_INDEX = 2
_FLAT_REGION_RAMP_SLOPE = 100
"""The correction is scaled by `min(slope * (1 - gain), 1)`, which is 0 in constant regions, where `gain` is 1."""


def upscale_internally(low_resolution: Planes, scale: float) -> tuple[Planes, Array]:
    """Return the estimate that the network corrects, and its per-pixel variance."""
    examples = collect_internal_examples(low_resolution)
    return upscale_progressively(low_resolution, scale, examples, MAX_NETWORK_STEP_SCALE, best_first=True)


def compute_upscaling_features(low_resolution: Planes, estimate: Planes) -> tuple[Planes, Planes]:
    """Return the network's input, and the per-pixel factor that converts its output to the units of `estimate`."""
    input_luma = to_gray(low_resolution)[None]
    estimate_luma = to_gray(estimate)[None]
    output_shape = estimate_luma.shape[1:]
    threshold = COMPRESSION_THRESHOLD * compute_intensity_unit(input_luma)
    detail, gain = compute_bounded_detail(estimate_luma, threshold)
    residual = (estimate_luma - resize_planes(input_luma, output_shape)) * gain * np.float32(RESIDUAL_GAIN / threshold)
    row_phase, column_phase = map(_compute_sampling_phase, input_luma.shape[1:], output_shape, strict=True)
    log_scale = np.full_like(gain, math.log2(estimate_luma.size / input_luma.size) / 2)
    features = np.concatenate([residual, detail, gain, log_scale, (row_phase[:, None] + column_phase)[None]])
    return features, np.float32(threshold / RESIDUAL_GAIN) / gain


def _compute_sampling_phase(input_length: int, output_length: int) -> Array:
    """Return the cosine of each output pixel's phase on the input's sampling grid, which determines its aliasing."""
    pixel_centers = np.arange(output_length, dtype=float) + 0.5
    return np.cos(2 * np.pi * pixel_centers * input_length / output_length).astype(np.float32)


def upscale_guided(low_resolution: Planes, scale: float, network: Network) -> tuple[Planes, Array]:
    """Return the upscaled planes after the network's correction, and the variance of the example-based detail."""
    estimate, variance = upscale_internally(low_resolution, scale)
    features, output_scale = compute_upscaling_features(low_resolution, estimate)
    correction_weight = np.minimum(_FLAT_REGION_RAMP_SLOPE * (1 - features[_GAIN_FEATURE_INDEX]), 1)
    estimate += network(features) * output_scale * correction_weight
    apply_back_projection(estimate, low_resolution)
    return estimate, variance
