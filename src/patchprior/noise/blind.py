"""Running the two networks of `auto-blind` on one plane, or on three RGB planes, of any size."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from patchprior._utils.parallelism import map_parallel
from patchprior._utils.tiling import Tile, TileSlices, plan_tiles
from patchprior._utils.typing import Array, Planes
from patchprior.backends.noise_map import CELL_SIZE, ENTRY_COUNT
from patchprior.backends.onnx.network import Network, load_bundled_network
from patchprior.noise.band_limit import is_specimen_texture
from patchprior.noise.cells import (
    compute_cell_brightness,
    compute_cell_means,
    find_content_slices,
    find_varying_cells,
    is_piecewise_constant,
)
from patchprior.noise.estimation import estimate_white_sigma
from patchprior.noise.impulses import replace_impulses
from patchprior.noise.model import NoiseModel
from patchprior.noise.pooling import compute_level, pool_noise_map
from patchprior.noise.prediction import predict_noise_map

TILE_SIZE = 1024
HALO = 32
"""In pixels. The receptive fields are larger, but the response beyond it is negligible."""
MIN_PIXEL_COUNT = 48**2
"""A smaller image has too few independent samples to tell correlated noise or impulses from its content."""
MIN_IMPULSE_LOGIT = 1.0
"""An impulse is replaced at a probability of 0.73, since replacing a true detail is the worse error."""
MAX_STATIONARY_SPREAD = 1.35
"""Noise is stationary if the 90th percentile of its level is within this factor of the 10th."""


@dataclass(frozen=True, eq=False)
class NoiseEstimate:
    """What the estimator found in an image, in the units of its planes."""

    planes: Planes
    """The image, with its impulses replaced."""
    noise_map: Array
    """`(ENTRY_COUNT, rows, columns)`, as `backends.noise_map` defines it."""

    @cached_property
    def brightness(self) -> Array:
        """Each channel's local mean, on the map's grid."""
        return compute_cell_brightness(self.planes)

    @cached_property
    def is_informative(self) -> Array:
        """The cells that can show noise. Constant ones, such as padding and clipped highlights, cannot."""
        return find_varying_cells(self.planes)

    @cached_property
    def level(self) -> Array:
        """The noise's standard deviation in each cell, pooled over the channels."""
        return compute_level(self.noise_map)

    @property
    def is_stationary(self) -> bool:
        """Whether the noise has one level throughout."""
        levels = self.level[self.is_informative]
        return not levels.size or bool(np.quantile(levels, 0.9) <= MAX_STATIONARY_SPREAD * np.quantile(levels, 0.1))


def estimate_noise(planes: Planes, network: Network | None = None) -> NoiseEstimate:
    """Return the noise map of `planes`, and `planes` without impulses."""
    if _is_bilevel(planes):
        return NoiseEstimate(planes, predict_noise_map(planes, NoiseModel.from_sigma(0)))
    if planes[0].size < MIN_PIXEL_COUNT:
        return _estimate_white_noise(planes)
    network = network or load_bundled_network("auto-blind")
    noise_map, uncertainty, is_impulse = _apply_estimator(network, planes)
    if is_specimen_texture(planes, noise_map):
        return _estimate_white_noise(planes, float(np.median(compute_level(noise_map))))
    if is_impulse.any() and is_piecewise_constant(planes):
        is_impulse[:] = False  # The single pixels of a label mask or a drawing are content.
    impulse_count = int(np.count_nonzero(is_impulse))
    if impulse_count:
        planes = replace_impulses(planes, is_impulse)
    # Impulses hide the noise around them, and each other. One in every 32x32 pixels is worth a second pass.
    if impulse_count * 32**2 > planes.size:
        noise_map, uncertainty, is_remaining = _apply_estimator(network, planes)
        planes = replace_impulses(planes, is_remaining)
    estimate = NoiseEstimate(planes, noise_map)
    # Pooling in place keeps the estimate's cached cell statistics, which depend only on `planes`.
    noise_map[:] = pool_noise_map(noise_map, uncertainty, estimate.brightness.mean(axis=0), estimate.is_informative)
    return estimate


def _is_bilevel(planes: Planes) -> bool:
    """Return whether each plane has at most two values, as dither and bar codes do. Any noise would add others."""
    return all(((plane == plane.min()) | (plane == plane.max())).all() for plane in planes)


def _estimate_white_noise(planes: Planes, max_sigma: float = math.inf) -> NoiseEstimate:
    """Return a constant map of the white noise in `planes`."""
    noise = NoiseModel.from_sigma(min(estimate_white_sigma(planes), max_sigma))
    return NoiseEstimate(planes, predict_noise_map(planes, noise))


def apply_remover(network: Network, planes: Planes, noise_map: Array) -> Planes:
    """Return `planes` without the noise that `noise_map` describes."""
    low, span = _get_range(planes)
    if span == 0:
        return planes
    denoised = np.empty_like(planes)

    def process_tile(tile: Tile) -> None:
        image, is_color = _prepare_tile(network, planes[:, *tile.source], low, span)
        cells = noise_map[:, *_to_cell_slices(tile.source)] / span
        padding = [
            (0, length // CELL_SIZE - count) for length, count in zip(image.shape[1:], cells.shape[1:], strict=True)
        ]
        output, *_ = network.run(
            "remover", image=image, noise_map=np.pad(cells, [(0, 0), *padding], "edge"), is_color=is_color
        )
        core = slice(len(planes)), *tile.core
        denoised[:, *tile.target] = planes[:, *tile.target] + (output[core] - image[core]) * span

    map_parallel(process_tile, plan_tiles(planes.shape[1:], TILE_SIZE, HALO, network.size_multiple))
    # The network preserves the local mean only approximately where the level varies steeply, as at sparse photons.
    denoised += (planes.mean((1, 2), float, keepdims=True) - denoised.mean((1, 2), float, keepdims=True)).astype(
        np.float32
    )
    return denoised


def _apply_estimator(network: Network, planes: Planes) -> tuple[Array, Array, Array]:
    """Return the noise map, its uncertainty and the mask of impulses. The network does not see a constant border."""
    content = find_content_slices(planes)
    borders = [(axis.start, length - axis.stop) for axis, length in zip(content, planes.shape[1:], strict=True)]
    if not np.any(borders):
        return _apply_estimator_to_tiles(network, planes)
    noise_map, uncertainty, is_impulse = _apply_estimator_to_tiles(
        network, np.pad(planes[:, *content], [(0, 0), *borders], "symmetric")
    )
    is_content = np.zeros(planes.shape[1:], np.bool)
    is_content[content] = True
    return noise_map * (compute_cell_means(is_content) > 0), uncertainty, is_impulse & is_content


def _apply_estimator_to_tiles(network: Network, planes: Planes) -> tuple[Array, Array, Array]:
    low, span = _get_range(planes)
    noise_map = np.zeros((ENTRY_COUNT, *(-(-length // CELL_SIZE) for length in planes.shape[1:])), np.float32)
    uncertainty = np.ones_like(noise_map[0])
    is_impulse = np.zeros(planes.shape, np.bool)

    def process_tile(tile: Tile) -> None:
        image, is_color = _prepare_tile(network, planes[:, *tile.source], low, span)
        tile_map, tile_uncertainty, logits, _ = network.run("estimator", image=image, is_color=is_color)
        noise_map[:, *_to_cell_slices(tile.target)] = tile_map[:, *_to_cell_slices(tile.core)] * span
        uncertainty[_to_cell_slices(tile.target)] = tile_uncertainty[0][_to_cell_slices(tile.core)]
        is_impulse[:, *tile.target] = logits[: len(planes), *tile.core] > MIN_IMPULSE_LOGIT

    if span > 0:
        map_parallel(process_tile, plan_tiles(planes.shape[1:], TILE_SIZE, HALO, network.size_multiple))
    return noise_map, uncertainty, is_impulse


def _get_range(planes: Planes) -> tuple[np.float32, np.float32]:
    low = planes.min()
    return low, planes.max() - low


def _prepare_tile(network: Network, planes: Planes, low: np.float32, span: np.float32) -> tuple[Planes, Planes]:
    """Return the networks' inputs `image` and `is_color`."""
    image = (network.pad_planes(planes) - low) / span
    return np.broadcast_to(image, (3, *image.shape[1:])), np.full((1, 1, 1), len(planes) == 3, np.float32)


def _to_cell_slices(pixel_slices: TileSlices) -> TileSlices:
    return tuple(slice(axis.start // CELL_SIZE, -(-axis.stop // CELL_SIZE)) for axis in pixel_slices)
