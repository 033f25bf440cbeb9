"""Upscaling with the network that works at the input's resolution."""

import math

import numpy as np

from patchprior._utils.parallelism import map_parallel
from patchprior._utils.tiling import Tile, plan_tiles
from patchprior._utils.typing import Array, Planes
from patchprior.backends.onnx.network import UPSCALING_FACTORS, Network
from patchprior.image.resampling import resize_planes

TILE_SIZE = 512
HALO = 32
"""In input pixels. The network's response beyond it is negligible."""
SYMMETRIES = [(axes, is_transposed) for axes in ((), (1, 2), (1,), (2,)) for is_transposed in (False, True)]
"""The flipped axes of each member of the self-ensemble, and whether it is transposed."""
MAX_ENSEMBLE_PIXELS = 1 << 19
"""The input pixels of all members together. It bounds the added time at about that of one 0.5-megapixel image."""
MEDIAN_TO_SIGMA = 1.4826
"""The standard deviation of a Gaussian error over its median absolute value."""


def select_factor(scale: float) -> int:
    """Return the smallest factor of `upscale_with_network` that is at least `scale`."""
    return min(factor for factor in (*UPSCALING_FACTORS, 2 * max(UPSCALING_FACTORS)) if factor >= scale)


def upscale_with_network(
    low_resolution: Planes, factor: int, network: Network, max_member_count: int = len(SYMMETRIES)
) -> tuple[Planes, Array]:
    """Return one plane or three RGB planes enlarged by `factor`, and the variance of their error."""
    if factor in UPSCALING_FACTORS:
        estimate, variance = _apply_ensemble(low_resolution, factor, network, max_member_count)
        return estimate, variance[0]
    estimate, variance = _apply_ensemble(low_resolution, factor // 2, network, max_member_count)
    estimate, added_variance = _apply_ensemble(estimate, 2, network, max_member_count)
    # The second pass sees a smooth image, and misses the detail of its own octave.
    variance = resize_planes(variance, estimate.shape[1:], "bilinear") * math.log(factor, factor // 2)
    return estimate, (variance + added_variance)[0]


def _apply_ensemble(planes: Planes, factor: int, network: Network, max_member_count: int) -> tuple[Planes, Planes]:
    """Average `_apply_network` over as many flips and transpositions as `MAX_ENSEMBLE_PIXELS` allows."""
    symmetries = SYMMETRIES[: min(MAX_ENSEMBLE_PIXELS // planes[0].size, max_member_count)]
    if len(symmetries) < 2:
        return _apply_network(planes, factor, network)

    def apply_with_symmetry(symmetry: tuple[tuple[int, ...], bool]) -> Planes:
        flipped_axes, is_transposed = symmetry
        axis_order = (0, 2, 1) if is_transposed else (0, 1, 2)
        transformed = np.ascontiguousarray(np.flip(planes, flipped_axes).transpose(axis_order))
        outputs = np.concatenate(_apply_network(transformed, factor, network))
        return np.flip(outputs.transpose(axis_order), flipped_axes)

    mean = np.ascontiguousarray(np.mean(map_parallel(apply_with_symmetry, symmetries), axis=0))
    return mean[:-1], mean[-1:]


def _apply_network(planes: Planes, factor: int, network: Network) -> tuple[Planes, Planes]:
    """Return `planes` enlarged by one of `UPSCALING_FACTORS`, and one plane of variance."""
    channel_count, height, width = planes.shape
    estimate = resize_planes(planes, (height * factor, width * factor), "bilinear")
    variance = np.empty_like(estimate[:1])
    first_output = sum(4 * other**2 for other in UPSCALING_FACTORS if other < factor)

    def process_tile(tile: Tile) -> None:
        padded = network.pad_planes(planes[:, *tile.source])
        (outputs,) = network.run(features=np.broadcast_to(padded, (3, *padded.shape[1:])))
        outputs = outputs[first_output : first_output + 4 * factor**2, *tile.core]
        _, row_count, column_count = outputs.shape
        shuffled = outputs.reshape(4, factor, factor, row_count, column_count).transpose(0, 3, 1, 4, 2)
        residual, error = np.split(shuffled.reshape(4, factor * row_count, factor * column_count), [3])
        target = [slice(factor * axis.start, factor * axis.stop) for axis in tile.target]
        estimate[:, *target] += residual if channel_count == 3 else residual.mean(axis=0)
        variance[:, *target] = np.square(MEDIAN_TO_SIGMA * np.maximum(error, 0))

    map_parallel(process_tile, plan_tiles((height, width), TILE_SIZE, HALO, network.size_multiple))
    return estimate, variance
