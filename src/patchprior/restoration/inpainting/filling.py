"""Plug-and-play inpainting of working planes."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import scipy

from patchprior._utils.tiling import TileSlices, map_tiles
from patchprior._utils.typing import Array, Planes
from patchprior.priors.auto import Auto
from patchprior.priors.base import Prior
from patchprior.priors.registry import PRIORS
from patchprior.restoration.inpainting.interpolation import interpolate_holes
from patchprior.restoration.inverse.operators import MaskOperator
from patchprior.restoration.inverse.solver import PlugAndPlaySolver, Schedule

SCHEDULE = Schedule(
    initial_sigma=1.0, final_sigma=0.06, iteration_count=30, averaged_count=8, added_noise_ratio=0.7, dual_gain=0.9
)
"""Sigma is in standard deviations of the observed pixels. Tuned on random masks of openly licensed photographs."""
FAST_PRIOR = PRIORS["bm3d-fast"]
"""It costs a twelfth as much as `Auto`, and replaces it in the first iterations."""
FAST_SCHEDULE = replace(SCHEDULE, iteration_count=24, averaged_count=2)
REFINEMENT_SCHEDULE = replace(SCHEDULE, iteration_count=10, averaged_count=6)
FAST_STOP_FRACTION = 0.8
REFINEMENT_START_FRACTION = 0.4
"""Of the decrease of log sigma in `SCHEDULE`. These four values were tuned on BSD300's training images."""
CONTEXT_SIZE = 32
"""In pixels. A hole is filled from at least this distance around it."""
TILE_SIZE = 1024
"""In pixels. It bounds the memory use."""
NOISE_WINDOW_SIZE = 15
"""In pixels."""
MIN_PAIR_COUNT = 8
"""Of adjacent observed pixels in a window."""
NOISE_QUANTILE = 0.05
"""Of the windows' mean squared differences. The smoothest windows hold noise but no texture."""


def fill_planes(planes: Planes, is_observed: Array, is_requested: Array, prior: Prior) -> Planes:
    """Return `planes` with estimates where `is_requested`, which is `(H, W)`. Only `is_observed` values are read."""
    filled = planes.copy()
    for region, is_member in _find_regions(is_requested):
        estimate = _fill_region(planes[:, *region], is_observed[:, *region], prior)
        np.copyto(filled[:, *region], estimate, where=is_member & ~is_observed[:, *region])
    return filled


def _find_regions(is_requested: Array) -> Iterator[tuple[TileSlices, Array]]:
    """Yield the bounding box of each cluster of holes with its context, and the pixels in it that it must fill."""
    row_starts, column_starts = (np.arange(0, length, CONTEXT_SIZE) for length in is_requested.shape)
    has_hole = np.logical_or.reduceat(np.logical_or.reduceat(is_requested, row_starts), column_starts, axis=1)
    labels, _ = scipy.ndimage.label(scipy.ndimage.maximum_filter(has_hole, 3))
    for label, cells in enumerate(scipy.ndimage.find_objects(labels), 1):
        assert cells is not None  # The labels are consecutive.
        region = tuple(slice(axis.start * CONTEXT_SIZE, axis.stop * CONTEXT_SIZE) for axis in cells)
        height, width = is_requested[region].shape
        is_member = (labels[cells] == label).repeat(CONTEXT_SIZE, 0).repeat(CONTEXT_SIZE, 1)[:height, :width]
        yield region, is_member & is_requested[region]


def _fill_region(planes: Planes, is_observed: Array, prior: Prior) -> Planes:
    """Return the estimate of all pixels of one region."""
    if not is_observed.any(axis=(1, 2)).all():
        return planes  # Missing pixels surround the holes, and they hold their nearest valid values.
    initial_estimate = interpolate_holes(planes, is_observed)
    contrast = math.sqrt(planes.var(axis=(1, 2), dtype=np.float64, where=is_observed).mean())
    if contrast == 0:
        return initial_estimate
    noise_ratio = estimate_masked_sigma(planes, is_observed) / contrast
    stages = _plan_stages(prior, max(SCHEDULE.final_sigma, noise_ratio))

    def fill_tile(tile: TileSlices) -> Planes:
        operator = MaskOperator(is_observed[:, *tile])
        measurement = operator.apply(planes[:, *tile])
        estimate = initial_estimate[:, *tile]
        for stage_prior, schedule in stages:
            estimate = PlugAndPlaySolver(operator, measurement, estimate, stage_prior, schedule).solve(contrast)
        return estimate

    return map_tiles(fill_tile, planes.shape[1:], TILE_SIZE, 2 * CONTEXT_SIZE)


def _plan_stages(prior: Prior, final_sigma: float) -> list[tuple[Prior, Schedule]]:
    """Return the prior and the schedule of each consecutive run of the solver."""
    if not isinstance(prior, Auto):
        return [(prior, replace(SCHEDULE, final_sigma=final_sigma))]

    def interpolate_sigma(fraction: float) -> float:
        return SCHEDULE.initial_sigma * math.pow(final_sigma / SCHEDULE.initial_sigma, fraction)

    fast_schedule = replace(FAST_SCHEDULE, final_sigma=interpolate_sigma(FAST_STOP_FRACTION))
    refinement_schedule = replace(
        REFINEMENT_SCHEDULE, initial_sigma=interpolate_sigma(REFINEMENT_START_FRACTION), final_sigma=final_sigma
    )
    return [(FAST_PRIOR.to_device(prior.get_device()), fast_schedule), (prior, refinement_schedule)]


def estimate_masked_sigma(planes: Planes, is_observed: Array) -> float:
    """Estimate white noise from adjacent observed pixels, since a dense mask leaves no complete block."""

    def compute_window_means(values: Array) -> Array:
        return np.asarray(scipy.ndimage.uniform_filter(values.mean(axis=0, dtype=np.float32), NOISE_WINDOW_SIZE))

    is_horizontal_pair = is_observed[:, :-1, :-1] & is_observed[:, :-1, 1:]
    is_vertical_pair = is_observed[:, :-1, :-1] & is_observed[:, 1:, :-1]
    energies = np.square(np.diff(planes[:, :-1], axis=2)) * is_horizontal_pair
    energies += np.square(np.diff(planes[:, :, :-1], axis=1)) * is_vertical_pair
    densities = compute_window_means(np.add(is_horizontal_pair, is_vertical_pair, dtype=np.float32))
    is_sampled = densities * NOISE_WINDOW_SIZE**2 >= MIN_PAIR_COUNT
    if not is_sampled.any():
        return 0.0
    variances = compute_window_means(energies)[is_sampled] / (2 * densities[is_sampled])
    return math.sqrt(max(np.quantile(variances, NOISE_QUANTILE), 0))
