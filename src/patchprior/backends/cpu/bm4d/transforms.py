"""The 3-D DCT of a cube, whose 4x4 blocks are one vector each.

Within a block it is two symmetric butterflies along each axis, so that their reverse order inverts it, up to a scale
factor per coefficient. The frequencies are in the order of `BLOCK_FREQUENCIES`.
"""

import math

import numpy as np

from patchprior._utils.typing import Array
from patchprior.backends.cpu.bm3d.transforms import Vector4
from patchprior.backends.cpu.jit import inline
from patchprior.backends.cpu.simd import LANES, Vector, load, make_shuffle
from patchprior.backends.volume_protocol import CUBE_SIZE

BLOCK_FREQUENCIES = np.array([0, 2, 1, 3])
_TAN = math.tan(math.pi / 8)
_MIRROR_SIGNS = np.array([1, 1, -1, -1], np.float32)
_SWAP_FACTORS = np.array([1, -1, _TAN, -_TAN], np.float32)
BLOCK_MATRIX = (np.diag(_SWAP_FACTORS) + np.eye(4)[[1, 0, 3, 2]]) @ (np.diag(_MIRROR_SIGNS) + np.eye(4)[::-1])
"""What `transform_block` applies along each axis. Its rows are orthogonal."""

_COLUMN_SIGNS = np.tile(_MIRROR_SIGNS, CUBE_SIZE)
_COLUMN_FACTORS = np.tile(_SWAP_FACTORS, CUBE_SIZE)
_ROW_SIGNS = np.repeat(_MIRROR_SIGNS, CUBE_SIZE)
_ROW_FACTORS = np.repeat(_SWAP_FACTORS, CUBE_SIZE)
_mirror_columns = make_shuffle(lane ^ 3 for lane in range(LANES))
_swap_columns = make_shuffle(lane ^ 1 for lane in range(LANES))
_mirror_rows = make_shuffle(lane ^ 12 for lane in range(LANES))
_swap_rows = make_shuffle(lane ^ 4 for lane in range(LANES))


@inline
def transform_block(block: Vector) -> Vector:
    """Return the unnormalized 2-D DCT."""
    block = _mirror_columns(block, block) + load(_COLUMN_SIGNS, 0) * block
    block = _swap_columns(block, block) + load(_COLUMN_FACTORS, 0) * block
    block = _mirror_rows(block, block) + load(_ROW_SIGNS, 0) * block
    return _swap_rows(block, block) + load(_ROW_FACTORS, 0) * block


@inline
def invert_block(block: Vector) -> Vector:
    """Apply the transpose of `transform_block`."""
    block = _swap_rows(block, block) + load(_ROW_FACTORS, 0) * block
    block = _mirror_rows(block, block) + load(_ROW_SIGNS, 0) * block
    block = _swap_columns(block, block) + load(_COLUMN_FACTORS, 0) * block
    return _mirror_columns(block, block) + load(_COLUMN_SIGNS, 0) * block


@inline
def combine_blocks(matrix: Array, row: int, blocks: Vector4) -> Vector:
    """Return the product of one row of a 4x4 `matrix` with `blocks`."""
    total = matrix[row, 0] * blocks[0] + matrix[row, 1] * blocks[1]
    return total + matrix[row, 2] * blocks[2] + matrix[row, 3] * blocks[3]
