"""Copying of patches from a plane into the rows of a matrix, and overlap-add back into a plane."""

from collections.abc import Callable

import numpy as np

from patchprior._utils.parallelism import split_range
from patchprior._utils.typing import Array, Span
from patchprior.backends.cpu.aggregation import TileAccumulator, average_tiles
from patchprior.backends.cpu.jit import CompileTimeInt, kernel
from patchprior.backends.cpu.memory import aligned_empty, aligned_zeros
from patchprior.backends.patch_corners import PatchCorners

_PATCHES_PER_BATCH = 2048
_BACKGROUND_WEIGHT = 2.0**-30  # Below float32 resolution wherever a patch covers the pixel.


def copy_patches(plane: Array, corners: PatchCorners, patch_size: int) -> Array:
    """Return the patches at `corners` as a float32 `(n, patch_size ** 2)` matrix."""
    patches = aligned_empty(len(corners.tops), patch_size * patch_size)
    _gather_patches(np.require(plane, np.float32, ["C", "W"]), *corners, CompileTimeInt(patch_size), patches)
    return patches


def overlap_add_patches(
    background: Array, corners: PatchCorners, window: Array, compute_patches: Callable[[slice], Array]
) -> Array:
    """Implement `patches.extraction.average_patches`."""
    patch_size = len(window)

    def process_batch(span: Span) -> TileAccumulator:
        tops, lefts = corners.select(slice(*span))
        top = int(tops.min())
        left = int(lefts.min())
        sums = aligned_zeros(2, tops.max() - top + patch_size, lefts.max() - left + patch_size)
        patches = np.ascontiguousarray(compute_patches(slice(*span)), np.float32)
        _accumulate_patches(patches, tops - top, lefts - left, CompileTimeInt(patch_size), window, sums)
        return TileAccumulator(top, left, sums)

    batches = split_range(len(corners.tops), _PATCHES_PER_BATCH)
    return np.asarray(average_tiles(process_batch, batches, background[None], _BACKGROUND_WEIGHT)[0])


@kernel
def _gather_patches(plane: Array, tops: Array, lefts: Array, patch_size: int, patches: Array) -> None:
    for patch_index in range(len(tops)):
        for row in range(patch_size):
            source = plane[tops[patch_index] + row, lefts[patch_index] :]
            target = patches[patch_index, row * patch_size :]
            for column in range(patch_size):
                target[column] = source[column]


@kernel
def _accumulate_patches(patches: Array, tops: Array, lefts: Array, patch_size: int, window: Array, sums: Array) -> None:
    for patch_index in range(len(tops)):
        for row in range(patch_size):
            y = tops[patch_index] + row
            x = lefts[patch_index]
            source = patches[patch_index, row * patch_size :]
            values = sums[0, y, x:]
            weights = sums[1, y, x:]
            for column in range(patch_size):
                values[column] += window[row, column] * source[column]
                weights[column] += window[row, column]
