"""Where an image can show noise, and its statistics on the noise map's grid."""

import numpy as np

from patchprior._utils.typing import Array, Planes
from patchprior.backends.cpu.filters import blur_planes
from patchprior.backends.noise_map import CELL_SIZE, LEVEL_SIGMA

MAX_SAMPLED_ROW_COUNT = 256
MIN_EQUAL_FRACTION = 0.6
"""Of adjacent pixels. Noise of half a quantization step or more leaves fewer of them equal."""


def compute_cell_means(planes: Array) -> Array:
    """Return the mean of each cell of `(..., H, W)` planes. Cells at the bottom and right may be smaller."""
    *batch_shape, height, width = planes.shape
    if height % CELL_SIZE or width % CELL_SIZE:
        padding = [(0, 0)] * len(batch_shape) + [(0, -height % CELL_SIZE), (0, -width % CELL_SIZE)]
        planes = np.pad(planes, padding, "symmetric")
    row_means = planes.reshape(*batch_shape, -1, CELL_SIZE, planes.shape[-1]).mean(axis=-2, dtype=np.float32)
    return np.asarray(row_means.reshape(*row_means.shape[:-1], -1, CELL_SIZE).mean(axis=-1))


def compute_cell_brightness(planes: Planes) -> Array:
    """Return each channel's mean over the window in which the noise map measures the level."""
    return blur_planes(compute_cell_means(planes), LEVEL_SIGMA)


def find_varying_cells(planes: Planes) -> Array:
    """Return the cells that are neither in a constant region of 2x2 cells, nor adjacent to one."""
    means = compute_cell_means(planes[len(planes) // 2])
    is_constant = np.zeros(np.add(means.shape, 3), np.bool)
    corner = means[1:, 1:]
    is_constant[2:-2, 2:-2] = (corner == means[:-1, 1:]) & (corner == means[1:, :-1]) & (corner == means[:-1, :-1])
    return np.asarray(~np.lib.stride_tricks.sliding_window_view(is_constant, (4, 4)).any(axis=(2, 3)))


def find_content_slices(planes: Planes) -> tuple[slice, ...]:
    """Return the rows and columns inside any constant border, such as padding or letterboxing."""
    slices = []
    for other_axis in (2, 1):
        (varying,) = np.nonzero(np.ptp(planes, axis=other_axis).any(axis=0))
        slices.append(slice(varying[0], varying[-1] + 1) if varying.size else slice(0, planes.shape[3 - other_axis]))
    return tuple(slices)


def is_piecewise_constant(planes: Planes) -> bool:
    """Return whether the pixels form exactly constant regions, as in a label mask. Sparse photon counts do not.

    The background is ignored, since a dark frame has a constant one too.
    """
    plane = planes[len(planes) // 2, :: planes.shape[1] // MAX_SAMPLED_ROW_COUNT + 1]
    is_foreground = plane[:, 1:] != np.median(plane)
    equal_count = np.count_nonzero(is_foreground & (plane[:, 1:] == plane[:, :-1]))
    return bool(equal_count > MIN_EQUAL_FRACTION * np.count_nonzero(is_foreground))
