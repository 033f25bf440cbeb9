"""Combining the estimator's local estimates over a whole image.

Noise is a smooth function of brightness. Where texture hides it, or resembles it, the estimator is uncertain, and cells
of the same brightness elsewhere are the better evidence.
"""

import numpy as np

from patchprior._utils.typing import Array
from patchprior.backends.noise_map import CHANNEL_ENTRIES

MAX_CELL_COUNT = 8192
"""Sampled to fit the level against brightness."""
MAX_KNOT_COUNT = 12
MIN_CELLS_PER_KNOT = 64
WEIGHT_EXPONENT = 3
"""Of the inverse uncertainty. It exceeds 2 because uncertain cells are biased, so their errors do not average out."""
LEVEL_SPREAD = 0.2
"""In log level: how much noise varies between cells of one brightness."""
MAX_LEVEL_RATIO = 1.5
"""Of a cell's level to the typical level at its brightness."""


def compute_level(noise_map: Array) -> Array:
    """Return the noise's standard deviation in each cell, pooled over the channels."""
    return np.asarray(np.sqrt(np.square(noise_map[CHANNEL_ENTRIES]).mean(axis=0)))


def pool_noise_map(noise_map: Array, uncertainty: Array, brightness: Array, is_informative: Array) -> Array:
    """Return `noise_map` with each cell moved toward the typical noise of its brightness, as far as it is uncertain."""
    indices = np.flatnonzero(is_informative)
    if not indices.size:
        return noise_map
    indices = indices[:: len(indices) // MAX_CELL_COUNT | 1]
    indices = indices[brightness.flat[indices].argsort(stable=True)]
    level = compute_level(noise_map) + np.float32(1e-30)
    shape = noise_map / level
    weights = uncertainty.flat[indices] ** -WEIGHT_EXPONENT
    knot_brightness, knot_levels = _fit_level_curve(brightness.flat[indices], level.flat[indices], weights)
    typical_level = np.interp(brightness, knot_brightness, knot_levels)
    # Above the brightest knot, as at stars, the level may grow as fast as that of photon noise can.
    typical_level = np.where(brightness > knot_brightness[-1], np.maximum(typical_level, level), typical_level)
    typical_shape = np.average(shape.reshape(len(shape), -1)[:, indices], axis=1, weights=weights)[:, None, None]
    pull = is_informative / (1 + np.square(LEVEL_SPREAD / uncertainty))
    pooled_level = np.minimum(level + pull * (typical_level - level), MAX_LEVEL_RATIO * typical_level)
    return np.asarray(pooled_level * (shape + pull * (typical_shape - shape)), np.float32)


def _fit_level_curve(brightness: Array, levels: Array, weights: Array) -> tuple[Array, Array]:
    """Return knots of equally spaced brightness ranks, and the weighted median level at each. `brightness` ascends."""
    knot_count = min(len(levels) // MIN_CELLS_PER_KNOT + 1, MAX_KNOT_COUNT)
    positions = (np.arange(len(levels)) + 0.5) * knot_count / len(levels)
    centers = np.arange(knot_count) + 0.5
    # The kernel's heavy tail lets a knot with no certain cell take its neighbors' level.
    kernels = 1 / (1 + np.square(2 * (positions - centers[:, None])))
    knot_levels = [np.quantile(levels, 0.5, weights=weights * kernel, method="inverted_cdf") for kernel in kernels]
    return np.interp(centers, positions, brightness), np.array(knot_levels)
