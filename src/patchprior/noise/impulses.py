"""Replacing impulses: hot and dead pixels, and salt-and-pepper noise."""

import numpy as np

from patchprior._utils.typing import Array, Planes

RADIUS = 2
_OFFSETS_Y, _OFFSETS_X = np.indices((2 * RADIUS + 1,) * 2).reshape(2, -1) - RADIUS
_WEIGHTS = np.exp(-1.5 * (_OFFSETS_Y**2 + _OFFSETS_X**2), dtype=np.float32)
_CHUNK_SIZE = 1 << 16


def replace_impulses(planes: Planes, is_impulse: Array) -> Planes:
    """Return `planes` with each impulse replaced by the weighted median of its neighbors that are not impulses."""
    replaced = planes.copy()
    _, height, width = planes.shape
    indices = np.flatnonzero(is_impulse)
    for start in range(0, len(indices), _CHUNK_SIZE):
        channel, row, column = np.unravel_index(indices[start : start + _CHUNK_SIZE, None], planes.shape)
        neighbors = channel, (row + _OFFSETS_Y).clip(0, height - 1), (column + _OFFSETS_X).clip(0, width - 1)
        order = np.argsort(planes[neighbors], axis=1)
        values = np.take_along_axis(planes[neighbors], order, 1)
        weights = np.take_along_axis(_WEIGHTS * ~is_impulse[neighbors] + np.float32(1e-12), order, 1)
        cumulative = np.cumsum(weights, axis=1) / weights.sum(axis=1, keepdims=True)
        # The mean of the central half of the weight is as robust as the median, and has less variance.
        central_weights = np.diff(cumulative.clip(0.25, 0.75), axis=1, prepend=0.25)
        replaced[channel, row, column] = 2 * np.sum(central_weights * values, axis=1, keepdims=True)
    return replaced
