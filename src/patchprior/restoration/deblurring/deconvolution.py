"""Plug-and-play deconvolution of working planes with a known kernel."""

import numpy as np

from patchprior._utils.tiling import TileSlices, map_tiles
from patchprior._utils.typing import Array, Planes
from patchprior.priors.base import Prior
from patchprior.priors.tv import TotalVariation
from patchprior.restoration.deblurring.spectrum import estimate_noise_levels
from patchprior.restoration.inverse.operators import BlurOperator
from patchprior.restoration.inverse.solver import PlugAndPlaySolver, Schedule

INITIAL_SCHEDULE = Schedule(
    initial_sigma=40.0,
    final_sigma=4.0,
    iteration_count=12,
    averaged_count=2,
    added_noise_ratio=0.0,
    dual_gain=1.0,
    variance_ratio=0.3,
)
"""Total variation finds the scene beyond the border, whose error would ring, at a fraction of a strong prior's cost."""
SCHEDULE = Schedule(
    initial_sigma=3.5,
    final_sigma=1.0,
    iteration_count=8,
    averaged_count=2,
    added_noise_ratio=0.75,
    dual_gain=0.4,
    variance_ratio=1.3,
)
"""Sigma is in multiples of a Wiener filter's error. Tuned on simulated blurs of BSD300's training images."""
TILE_SIZE = 1024
"""In pixels. It bounds the memory use."""
MIN_HALO = 24
"""In pixels. The halo is this plus the kernel's size."""


def deconvolve_planes(
    blurred: Planes, is_observed: Array, kernel: Array, noise_sigma: float | None, prior: Prior
) -> Planes:
    """Return the sharp planes. The kernel's origin is at `length // 2` on each axis, as in `scipy.ndimage.convolve`."""
    levels = estimate_noise_levels(blurred, kernel, noise_sigma)
    padding = [((length - 1) // 2, length // 2) for length in kernel.shape]
    (top, _), (left, _) = padding

    def deconvolve_tile(tile: TileSlices) -> Planes:
        measurement = blurred[:, *tile]
        operator = BlurOperator(kernel, is_observed[:, *tile], levels.noise_sigma)
        sharp = np.pad(measurement, [(0, 0), *padding], "edge")
        for stage_prior, schedule in ((TotalVariation(), INITIAL_SCHEDULE), (prior, SCHEDULE)):
            sharp = PlugAndPlaySolver(operator, measurement, sharp, stage_prior, schedule).solve(levels.wiener_error)
        return sharp[:, top : top + measurement.shape[1], left : left + measurement.shape[2]]

    return map_tiles(deconvolve_tile, blurred.shape[1:], TILE_SIZE, MIN_HALO + max(kernel.shape))
