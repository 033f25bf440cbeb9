"""The recurrences of one patch across scales."""

from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from patchprior._utils.typing import Array
from patchprior.image.resampling import rescale_planes
from patchprior.patches.gradient import compute_patch_gradients
from patchprior.recurrence.intensity import PATCH_SIZE
from patchprior.recurrence.law import search_radius
from patchprior.recurrence.measurement import DEFAULT_BANDWIDTH
from patchprior.recurrence.result import SCALE_COUNT, SCALE_RATIO

TARGET_NEIGHBOR_COUNT = 64
MATCH_COUNT = 3
"""The best matches that are reported for each scale, however poor."""


class Match(NamedTuple):
    """A patch that resembles the query."""

    center: list[float]
    """`[x, y]` in the full-resolution image."""
    difference: float
    """The RMS difference from the query, in 8-bit intensity units."""
    pixels: list[list[float]]


class ScaleMatches(NamedTuple):
    """The matches of a patch at one scale."""

    scale: float
    neighbors: float
    """The sum of `exp(-MSE / (2 DEFAULT_BANDWIDTH^2))` over the whole image."""
    matches: list[Match]
    """Best first."""


class PatchRecurrence(NamedTuple):
    """The predicted search radius of a patch, and its matches at each scale."""

    center: list[float]
    """`[x, y]`, where the image's top left corner is 0."""
    pixels: list[list[float]]
    gradient: float
    radius: float
    """In pixels, for `TARGET_NEIGHBOR_COUNT` good neighbors."""
    scales: list[ScaleMatches]


def find_patch_recurrence(luma: Array, row: int, column: int) -> PatchRecurrence:
    """Find the matches of the patch centered on `(row, column)`, excluding overlapping patches."""
    top, left = np.clip([row - PATCH_SIZE // 2, column - PATCH_SIZE // 2], 0, np.subtract(luma.shape, PATCH_SIZE))
    patch = luma[top : top + PATCH_SIZE, left : left + PATCH_SIZE]
    scales = []
    for scale in (SCALE_RATIO ** np.arange(SCALE_COUNT)).tolist():
        if min((downscaled := rescale_planes(luma[None], scale)[0]).shape) < PATCH_SIZE:
            break
        windows = sliding_window_view(downscaled, (PATCH_SIZE, PATCH_SIZE))
        ssd = np.sum(
            [np.square(windows[..., *offset] - patch[offset]) for offset in np.ndindex(PATCH_SIZE, PATCH_SIZE)], axis=0
        )
        if scale == 1:
            overlap_top, overlap_left = (max(corner - PATCH_SIZE + 1, 0) for corner in (top, left))
            ssd[overlap_top : top + PATCH_SIZE, overlap_left : left + PATCH_SIZE] = np.inf
        matches = []
        for index in np.argsort(ssd, axis=None)[: min(MATCH_COUNT, np.count_nonzero(np.isfinite(ssd)))]:
            corner = np.unravel_index(index, ssd.shape)
            center = np.add(corner, PATCH_SIZE / 2) * np.divide(luma.shape, downscaled.shape)
            difference = float(np.sqrt(ssd[corner])) / PATCH_SIZE
            matches.append(Match(center[::-1].round(1).tolist(), difference, windows[corner].tolist()))
        weights = np.exp(-ssd / (2 * (DEFAULT_BANDWIDTH * PATCH_SIZE) ** 2))
        scales.append(ScaleMatches(scale, float(weights.sum()), matches))
    gradient = float(compute_patch_gradients(luma, PATCH_SIZE)[top, left])
    patch_center = [float(left + PATCH_SIZE / 2), float(top + PATCH_SIZE / 2)]
    radius = search_radius(TARGET_NEIGHBOR_COUNT, gradient)
    return PatchRecurrence(patch_center, patch.tolist(), gradient, radius, scales)
