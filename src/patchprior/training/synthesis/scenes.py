"""Clean scenes for the guided networks: augmented crops of the training photographs, and synthetic graphics."""

from collections.abc import Sequence

import numpy as np
from numpy.random import Generator

from patchprior._utils.typing import Array, Planes
from patchprior.image.color import to_gray
from patchprior.image.resampling import resize_planes
from patchprior.training.synthesis.graphics import render_graphic

MAX_REDUCTION = 3.0


def draw_scene(
    photographs: Sequence[Planes], channel_count: int, size: int, graphic_probability: float, rng: Generator
) -> Planes:
    """Return `(channel_count, size, size)` planes in 0-255."""
    planes = crop_photograph(photographs, size, rng)
    if rng.random() < graphic_probability:
        planes = render_graphic(planes, rng)
    return np.ascontiguousarray(planes if channel_count == 3 else to_gray(planes)[None], np.float32)


def crop_photograph(photographs: Sequence[Planes], size: int, rng: Generator) -> Planes:
    """Return a `(3, size, size)` crop in 0-255, with a random scale, channel order and gamma."""
    photograph = photographs[int(rng.integers(len(photographs)))]
    max_reduction = np.clip(min(photograph.shape[1:]) / size, 1, MAX_REDUCTION)
    source_size = round(size * max_reduction ** rng.random()) if rng.random() < 0.6 else size
    # The crop may extend into the reflected image; otherwise the borders would seldom be sampled.
    rows, columns = (
        np.pad(np.arange(length), max(source_size // 16, (source_size - length + 1) // 2), "symmetric")
        for length in photograph.shape[1:]
    )
    top, left = (rng.integers(len(indices) - source_size + 1) for indices in (rows, columns))
    planes: Array = photograph[:, rows[top : top + source_size]].take(columns[left : left + source_size], 2)
    if len(planes) != 3:
        planes = to_gray(planes)[None].repeat(3, 0)
    if rng.random() < 0.3:
        planes = planes[rng.permutation(3)]
    if source_size != size:
        planes = resize_planes(planes, (size, size), "lanczos")
    if rng.random() < 0.3:
        planes = 255 * (planes.clip(0) / 255) ** rng.uniform(0.6, 1.5)
    return planes
