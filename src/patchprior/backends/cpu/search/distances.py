"""Distances from one patch to `LANES` horizontally adjacent candidates, one in each lane."""

import numpy as np

from patchprior._utils.typing import Array
from patchprior.backends.cpu.jit import inline
from patchprior.backends.cpu.simd import Vector, load, splat


@inline
def compute_row_distances(
    pixels: Array, channel: int, start_index: int, pitch: int, patch_size: int, patch: Array
) -> Vector:
    """Return the sums of squared differences from one channel's flat `patch` to the candidates from `start_index`."""
    total = splat(0.0)
    for row in range(patch_size):
        row_sum = splat(0.0)
        for column in range(patch_size):
            difference = (
                load(pixels, channel, start_index + row * pitch + column) - patch[np.uint64(row * patch_size + column)]
            )
            row_sum += difference * difference
        total += row_sum
    return total
