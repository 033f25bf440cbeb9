"""Finite differences on padded planes, shared by total variation and the flow's smoothness term."""

from patchprior._utils.typing import Array
from patchprior.backends.cpu.jit import inline
from patchprior.backends.cpu.simd import Vector, load

RIGHT, DOWN, LEFT, UP = range(4)
"""Indices into the result of `compute_neighbor_differences`."""


@inline
def compute_neighbor_differences(padded: Array, plane: int, y: int, x: int) -> tuple[Vector, Vector, Vector, Vector]:
    """Return the right, lower, left and upper neighbors minus each pixel, with 0 across the image boundary."""
    center = load(padded, plane, y, x)
    return (
        load(padded, plane, y, x + 1) - center,
        load(padded, plane, min(y + 1, padded.shape[1] - 1), x) - center,
        load(padded, plane, y, x - 1) - center,
        load(padded, plane, max(y - 1, 0), x) - center,
    )


@inline
def compute_squared_gradient(padded: Array, plane: int, y: int, x: int) -> Vector:
    """Return the mean of the squared forward and backward gradients, which is symmetric in both diagonals."""
    right, down, left, up = compute_neighbor_differences(padded, plane, y, x)
    return 0.5 * (right * right + down * down + left * left + up * up)
