"""Progressive upscaling: each step interpolates, adds the predicted detail and applies back-projection."""

import math

import numpy as np

from patchprior._utils.parallelism import map_parallel, split_range
from patchprior._utils.typing import Array, Planes
from patchprior.image.color import to_gray
from patchprior.image.normalization import compute_robust_range
from patchprior.image.resampling import compute_scaled_shape, resize_planes
from patchprior.restoration.upscaling.detail import DetailPredictor
from patchprior.restoration.upscaling.predictor import generate_internal_examples

MAX_STEP_SCALE = 1.3
"""The largest scale factor of one step. Empirical, as are the next two values."""
BACK_PROJECTION_ITERATIONS = 3
EXAMPLE_LEVEL_COUNT = 3
EXAMPLE_TILE_SIZE = 128
"""In pixels. With `MAX_EXAMPLE_TILES`, it bounds the memory of the search tree."""
MAX_EXAMPLE_TILES = 24


def upscale_progressively(
    low_resolution: Planes,
    scale: float,
    examples: list[Array],
    max_step_scale: float = MAX_STEP_SCALE,
    *,
    best_first: bool = False,
) -> tuple[Planes, Array]:
    """Return the upscaled planes and the variance of their detail. The luma detail is added to every channel."""
    input_shape = low_resolution.shape[1:]
    step_count = math.ceil(math.log(scale, max_step_scale))
    predictor = DetailPredictor(
        examples, scale ** (1 / step_count), compute_intensity_unit(low_resolution), best_first=best_first
    )
    estimate = low_resolution
    variance = np.zeros((1, *input_shape), np.float32)
    for step in range(1, step_count + 1):
        shape = compute_scaled_shape(input_shape, scale ** (step / step_count) if step < step_count else scale)
        estimate = resize_planes(estimate, shape, "lanczos")
        detail, detail_variance = predictor.predict(to_gray(estimate))
        estimate += detail
        variance = resize_planes(variance, shape, "bilinear") + detail_variance
        apply_back_projection(estimate, low_resolution)
    return estimate, variance[0]


def apply_back_projection(estimate: Planes, low_resolution: Planes) -> None:
    """Update `estimate` in place so that downscaling it reproduces `low_resolution`."""

    def update_channel(channel: int) -> None:
        plane = estimate[channel : channel + 1]
        for _ in range(BACK_PROJECTION_ITERATIONS):
            residual = low_resolution[channel] - resize_planes(plane, low_resolution.shape[1:])
            plane += resize_planes(residual, estimate.shape[1:], "lanczos")

    map_parallel(update_channel, range(len(estimate)))


def compute_intensity_unit(planes: Planes) -> float:
    """Return one 8-bit intensity unit: 1/255 of the robust range of `planes`."""
    low, high = compute_robust_range(planes)
    return (high - low or 1.0) / 255


def collect_internal_examples(planes: Planes) -> list[Array]:
    """Return the downscaled and rotated copies of the luma of `planes`."""
    tiles = select_example_tiles(to_gray(planes))
    return [example for tile in tiles for example in generate_internal_examples(tile, EXAMPLE_LEVEL_COUNT)]


def select_example_tiles(plane: Array) -> list[Array]:
    """Return `[plane]`, or for a large plane `MAX_EXAMPLE_TILES` tiles from the top three quartiles of contrast."""
    if plane.size <= MAX_EXAMPLE_TILES * EXAMPLE_TILE_SIZE**2:
        return [plane]
    row_spans, column_spans = (split_range(length, EXAMPLE_TILE_SIZE) for length in plane.shape)
    tiles = [plane[top:bottom, left:right] for top, bottom in row_spans for left, right in column_spans]
    tiles.sort(key=np.std)
    return [tiles[index] for index in np.linspace(len(tiles) / 4, len(tiles) - 1, MAX_EXAMPLE_TILES).astype(int)]
