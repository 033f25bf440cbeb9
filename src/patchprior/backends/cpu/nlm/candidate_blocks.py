"""An image as square blocks of candidate patches, one patch per lane, with lower bounds on their distances.

The distance between a few low-frequency DCT coefficients of two patches, their descriptors, is at most that between
their pixels. `LANES` blocks form a square superblock, whose descriptors' bounding boxes are tested in one operation.
"""

from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from patchprior._utils.arithmetic import round_up
from patchprior._utils.dct import build_dct_matrix
from patchprior._utils.parallelism import map_parallel, split_range
from patchprior._utils.typing import Array, Planes, Span
from patchprior.backends.cpu.jit import inline, kernel
from patchprior.backends.cpu.memory import aligned_empty
from patchprior.backends.cpu.padding import extract_reflected_region
from patchprior.backends.cpu.simd import LANES, Vector, load, maximum, minimum, splat, store

BLOCK_SIZE = 4
"""In patches: the square root of `LANES`."""
SUPERBLOCK_SIZE = BLOCK_SIZE * BLOCK_SIZE
LANE_ROWS = np.arange(LANES, dtype=np.float32) // BLOCK_SIZE
LANE_COLUMNS = np.arange(LANES, dtype=np.float32) % BLOCK_SIZE
_FREQUENCIES = (0, 0), (0, 1), (1, 0), (1, 1), (0, 2), (2, 0)  # DCT indices: vertical, horizontal.
DESCRIPTOR_LENGTH = len(_FREQUENCIES)
_SUPERBLOCK_COLUMNS_PER_TASK = 8


class CandidateBlocks(NamedTuple):
    """The patches centered on the pixels of an image. Patch `(y, x)` starts at `(y, x)` of the reflected image."""

    strips: Array
    """`(C, columns * pitch)`. Strip `x` has `BLOCK_SIZE` pixels of each row, from column `x`: a block is a vector."""
    pitch: int
    descriptors: Array
    """`(block rows, block columns, DESCRIPTOR_LENGTH, LANES)`."""
    boxes: Array
    """`(superblock rows, superblock columns, DESCRIPTOR_LENGTH, 2, LANES)`: each block's lower and upper bounds."""


def build_candidate_blocks(planes: Planes, patch_size: int) -> CandidateBlocks:
    """Return the blocks of `planes`, extended by reflection to whole superblocks."""
    channel_count = len(planes)
    height, width = (round_up(length, SUPERBLOCK_SIZE) for length in planes.shape[1:])
    border = patch_size // 2
    padded = extract_reflected_region(planes, (-border, height + border), (-border, width + border + BLOCK_SIZE))
    strips = aligned_empty(channel_count, width + 2 * border, height + 2 * border, BLOCK_SIZE)
    strips[:] = sliding_window_view(padded, BLOCK_SIZE, axis=2)[:, :, : strips.shape[1]].swapaxes(1, 2)
    blocks = CandidateBlocks(
        strips.reshape(channel_count, -1),
        strips.shape[2] * BLOCK_SIZE,
        aligned_empty(height // BLOCK_SIZE, width // BLOCK_SIZE, DESCRIPTOR_LENGTH, LANES),
        aligned_empty(height // SUPERBLOCK_SIZE, width // SUPERBLOCK_SIZE, DESCRIPTOR_LENGTH, 2, LANES),
    )
    dct = np.pad(build_dct_matrix(patch_size), ((0, 2), (0, 0)))  # A patch of one pixel has only frequency 0.
    basis = np.array([np.outer(dct[v], dct[u]) / channel_count**0.5 for v, u in _FREQUENCIES], np.float32)
    map_parallel(
        lambda span: _fill_descriptors(blocks, basis, span),
        split_range(width // BLOCK_SIZE, _SUPERBLOCK_COLUMNS_PER_TASK * BLOCK_SIZE, BLOCK_SIZE),
    )
    return blocks


@kernel
def _fill_descriptors(blocks: CandidateBlocks, basis: Array, block_columns: Span) -> None:
    """Write the descriptors and the bounding boxes of the blocks in `block_columns`."""
    for block_column in range(block_columns[0], block_columns[1]):
        for block_row in range(len(blocks.descriptors)):
            start = get_strip_index(blocks, block_row * BLOCK_SIZE, block_column * BLOCK_SIZE)
            box = blocks.boxes[block_row // BLOCK_SIZE, block_column // BLOCK_SIZE]
            box_lane = block_row % BLOCK_SIZE * BLOCK_SIZE + block_column % BLOCK_SIZE
            for frequency in range(DESCRIPTOR_LENGTH):
                total = splat(0.0)
                for channel in range(len(blocks.strips)):
                    for row in range(basis.shape[1]):
                        for column in range(basis.shape[2]):
                            pixels = load(blocks.strips, channel, start + get_strip_index(blocks, row, column))
                            total += basis[frequency, row, column] * pixels
                coefficients = blocks.descriptors[block_row, block_column, frequency]
                store(coefficients, 0, total)
                lower_bound = coefficients[0]
                upper_bound = coefficients[0]
                for lane in range(1, LANES):
                    lower_bound = min(lower_bound, coefficients[lane])
                    upper_bound = max(upper_bound, coefficients[lane])
                box[frequency, 0, box_lane] = lower_bound
                box[frequency, 1, box_lane] = upper_bound


@inline
def get_strip_index(blocks: CandidateBlocks, y: int, x: int) -> int:
    """Return the index in `blocks.strips` of the vector that starts at pixel `(y, x)`."""
    return x * blocks.pitch + y * BLOCK_SIZE


@inline
def bound_block_distances(blocks: CandidateBlocks, superblock_row: int, superblock_column: int, query: Array) -> Vector:
    """Return a lower bound on the distance from the descriptor `query` to each block of a superblock."""
    total = splat(0.0)
    for frequency in range(DESCRIPTOR_LENGTH):
        value = splat(query[frequency])
        lower_bounds = load(blocks.boxes, superblock_row, superblock_column, frequency, 0, 0)
        upper_bounds = load(blocks.boxes, superblock_row, superblock_column, frequency, 1, 0)
        difference = maximum(minimum(value, upper_bounds), lower_bounds) - value
        total += difference * difference
    return total


@inline
def bound_patch_distances(blocks: CandidateBlocks, block_row: int, block_column: int, query: Array) -> Vector:
    """Return a lower bound on the distance from the descriptor `query` to each patch of a block."""
    total = splat(0.0)
    for frequency in range(DESCRIPTOR_LENGTH):
        difference = load(blocks.descriptors, block_row, block_column, frequency, 0) - query[frequency]
        total += difference * difference
    return total
