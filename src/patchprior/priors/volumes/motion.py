"""The motion between two noisy planes, by block matching with subpixel interpolation."""

import math
from typing import NamedTuple, Self

import numpy as np

from patchprior._utils.typing import Array
from patchprior.backends.cpu.filters import blur_planes
from patchprior.backends.selection import get_backend
from patchprior.backends.volume_protocol import MOTION_RADIUS

BLUR_SIGMA = 1.0
"""In pixels. Blurring removes most of the noise, and makes the cost nearly quadratic around its minimum."""
COARSE_SCALE = 4
"""The shift of the whole plane is first found at this fraction of the resolution, up to 28 pixels."""
CELL_WINDOW_AREA = 450
"""In pixels: the effective area of a cell's cost, after `_sum_adjacent_cells`."""
PENALTY_FACTOR = 20.0
"""Over the root of a cost's area: the relative increase that a displacement must outweigh, as noise rarely does."""
PENALTY_RADIUS = 1.5
"""In pixels: the displacement at which a penalty is complete."""
SLOPE_NOISE_FACTOR = 3.5
"""Over the root of a cost's area: the relative standard deviation of its difference across two pixels, in noise."""
SUBPIXEL_SIGNIFICANCE = 2.0
"""In standard deviations: a smaller subpixel displacement is taken as 0."""
VOLUME_SHIFT_PENALTY = 0.3
"""Added to the penalty of a plane's shift along Z. Following a slanted surface as motion would lose 0.3 dB."""

_DISPLACEMENTS = np.arange(-MOTION_RADIUS, MOTION_RADIUS + 1)


class MotionPyramid(NamedTuple):
    """A plane, blurred at two resolutions."""

    fine: Array
    coarse: Array

    @classmethod
    def from_plane(cls, plane: Array) -> Self:
        """Build the pyramid of one `(H, W)` plane."""
        backend = get_backend()
        fine = blur_planes(plane[None], BLUR_SIGMA)
        coarse = backend.download(backend.downsample_2x(backend.downsample_2x(backend.upload(fine))))
        return cls(np.ascontiguousarray(fine[0]), np.ascontiguousarray(coarse[0]))


def estimate_motion(pyramid: MotionPyramid, previous: MotionPyramid, is_temporal: bool) -> Array:
    """Return `(2, rows, columns)`: the displacement `(dy, dx)` of each cell since the `previous` plane.

    Unless the sequence `is_temporal`, there is motion only if the whole plane shifts, as in an unlabeled time series.
    """
    backend = get_backend()
    area = pyramid.fine.size
    shift_penalty = PENALTY_FACTOR / math.sqrt(area) + (0 if is_temporal else VOLUME_SHIFT_PENALTY)
    origin = np.zeros(2, int)
    coarse_costs = _pool_costs(backend.compute_motion_costs(pyramid.coarse, previous.coarse, (0, 0)))
    coarse_shift = _find_minima(coarse_costs, origin, COARSE_SCALE * shift_penalty)[:, 0]
    shift = COARSE_SCALE * coarse_shift * (np.abs(coarse_shift) > 1)  # A small shift stays within the fine search.
    costs = backend.compute_motion_costs(pyramid.fine, previous.fine, tuple(shift))
    motion_shape = 2, *costs.shape[:2]
    common_costs = _pool_costs(costs)
    common_minimum = _find_minima(common_costs, origin, shift_penalty)
    if not (is_temporal or shift.any() or common_minimum.any()):
        return np.zeros(motion_shape, np.float32)
    common_motion = _refine_minima(common_costs, common_minimum, origin[:, None], area)
    cell_costs = _sum_adjacent_cells(costs).reshape(-1, *costs.shape[2:])
    minima = _find_minima(cell_costs, common_minimum[:, 0], PENALTY_FACTOR / math.sqrt(CELL_WINDOW_AREA))
    motion = _refine_minima(cell_costs, minima, common_motion, CELL_WINDOW_AREA)
    return np.asarray((motion + shift[:, None]).reshape(motion_shape), np.float32)


def _sum_adjacent_cells(costs: Array) -> Array:
    """Convolve the first two axes with `(1, 2, 1)`."""
    for _ in range(2):
        total = costs + costs
        total[1:] += costs[:-1]
        total[:-1] += costs[1:]
        costs = total.swapaxes(0, 1)
    return costs


def _pool_costs(costs: Array) -> Array:
    """Return one table of costs for the whole plane. The square root limits the influence of a few cells."""
    return np.asarray(np.square(np.sqrt(costs).mean(axis=(0, 1)))[None])


def _find_minima(costs: Array, expected: Array, penalty: float) -> Array:
    """Return `(2, tables)`: the integer displacement of least cost, with a penalty for departing from `expected`."""
    distances = np.hypot(_DISPLACEMENTS[:, None] - expected[0], _DISPLACEMENTS - expected[1]).ravel()
    factors = (1 + penalty * np.minimum(distances / PENALTY_RADIUS, 1)).astype(np.float32)
    penalized = costs.reshape(len(costs), -1) * factors
    expected_index = distances.argmin()
    indices = np.where(penalized[:, expected_index] == 0, expected_index, penalized.argmin(axis=1))
    return np.asarray(np.subtract(np.divmod(indices, len(_DISPLACEMENTS)), MOTION_RADIUS))


def _refine_minima(costs: Array, minima: Array, expected: Array, area: int) -> Array:
    """Return the vertices of parabolas through `minima` along each axis, or `expected` where noise explains the gap."""
    tables = np.arange(len(costs))
    centers = minima.clip(1 - MOTION_RADIUS, MOTION_RADIUS - 1)
    rows, columns = centers[:, None] + np.arange(-1, 2)[:, None] + MOTION_RADIUS
    best_rows, best_columns = minima + MOTION_RADIUS
    before, center, after = np.stack([costs[tables, rows, best_columns], costs[tables, best_rows, columns]], axis=1)
    curvature = 2 * (before + after - 2 * center).astype(float)
    with np.errstate(divide="ignore", invalid="ignore"):
        departure = np.clip(centers + (before - after) / curvature, minima - 0.5, minima + 0.5) - expected
        tolerance = SUBPIXEL_SIGNIFICANCE * SLOPE_NOISE_FACTOR / math.sqrt(area) * center / curvature
        # The nonnegative garrote leaves a large departure nearly unchanged.
        is_significant = (curvature > 0) & (np.abs(departure) > tolerance)
        refined = expected + np.where(is_significant, departure - np.square(tolerance) / departure, 0)
    return np.asarray(np.clip(refined, minima - 0.5, minima + 0.5))
