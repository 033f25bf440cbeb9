"""Variation of a denoiser's block grid between iterations, so that the flow does not lock onto one grid."""

from collections.abc import Callable

import numpy as np

from patchprior._utils.typing import Planes
from patchprior.backends.selection import get_array_backend
from patchprior.priors.base import PlaneDenoiser, Prior
from patchprior.priors.bm3d import BM3D

CYCLE_OFFSETS = (
    (0, 0), (2, 2), (1, 3), (3, 1), (0, 2), (2, 0), (1, 1), (3, 3),
    (1, 0), (3, 2), (0, 3), (2, 1), (1, 2), (3, 0), (0, 1), (2, 3),
)  # fmt: skip
"""`(row, column)` for each cycle: all phases of a 4x4 grid, in pairs half a period apart."""
ITERATION_OFFSETS = (1, 1), (0, 1), (2, 1), (1, 2), (1, 0)
"""Added within a cycle. They stay within one pixel of the first, so its cached block matches remain valid."""
PADDING = 5
"""In pixels: the largest sum of two offsets."""


def create_iteration_denoiser(prior: Prior, shifts_grid: bool) -> Callable[[Planes, float, int], Planes]:
    """Return `denoise(planes, sigma, iteration)`, which shifts the prior's block grid if `shifts_grid` is true."""
    if shifts_grid and prior.has_block_grid:
        return GridShiftingDenoiser(prior)
    denoise = prior.warm()
    return lambda planes, sigma, _: denoise(planes, sigma)


class GridShiftingDenoiser:
    """Denoises an image under a translation that depends only on the iteration index."""

    def __init__(self, prior: Prior) -> None:
        self._prior = prior
        self._cycle_length = prior.refresh if isinstance(prior, BM3D) else len(ITERATION_OFFSETS)
        self._denoise: PlaneDenoiser | None = None

    def __call__(self, planes: Planes, sigma: float, iteration: int) -> Planes:
        """Denoise `(C, H, W)` planes. Each cycle starts with an empty cache."""
        cycle_index, phase = divmod(iteration, self._cycle_length)
        if phase == 0 or self._denoise is None:
            self._denoise = self._prior.warm()
        top, left = np.add(
            CYCLE_OFFSETS[cycle_index % len(CYCLE_OFFSETS)], ITERATION_OFFSETS[phase % len(ITERATION_OFFSETS)]
        ).tolist()
        padded = get_array_backend(planes).pad_symmetric(planes, (top, PADDING - top), (left, PADDING - left))
        _, height, width = planes.shape
        return self._denoise(padded, sigma)[:, top : top + height, left : left + width]
