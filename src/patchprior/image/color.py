"""Color space conversions."""

import math

import numpy as np

from patchprior._utils.typing import Planes

OPPONENT_MATRIX = (np.array([[1, 1, 1], [1, 0, -1], [1, -2, 1]]) / np.sqrt([[3], [2], [6]])).astype(np.float32)
"""Luma, red-blue and green-magenta. The rows are orthonormal, so white noise keeps its variance."""
RED_LUMA_WEIGHT = 0.299
"""From ITU-R BT.601."""
BLUE_LUMA_WEIGHT = 0.114
"""From ITU-R BT.601."""


def to_opponent(rgb: Planes) -> Planes:
    """Convert three RGB planes to opponent colors."""
    return np.asarray(np.einsum("oc,cyx->oyx", OPPONENT_MATRIX, rgb))


def from_opponent(opponent: Planes) -> Planes:
    """Convert three opponent planes to RGB."""
    return np.asarray(np.einsum("oc,oyx->cyx", OPPONENT_MATRIX, opponent))


def compute_gray_noise_gain(channel_count: int) -> float:
    """Return the factor by which `to_gray` scales the standard deviation of independent noise."""
    if channel_count != 3:
        return math.sqrt(1 / channel_count)
    return math.hypot(RED_LUMA_WEIGHT, 1 - RED_LUMA_WEIGHT - BLUE_LUMA_WEIGHT, BLUE_LUMA_WEIGHT)


def to_gray(planes: Planes) -> Planes:
    """Return one `(H, W)` plane: the BT.601 luma of three planes, or the mean of any other number."""
    if len(planes) != 3:
        return np.asarray(planes.mean(axis=0))
    red, green, blue = planes
    luma: Planes = green + RED_LUMA_WEIGHT * (red - green) + BLUE_LUMA_WEIGHT * (blue - green)
    return luma
