"""The launcher and the device functions that the kernels share.

In Triton's interpreter, arithmetic needs the tensor on the left of a `constexpr`.
"""

from typing import Any

import triton
import triton.language as tl
from torch import Tensor

from patchprior._utils.errors import DeviceMemoryError

PIXELS_PER_PROGRAM = tl.constexpr(512)
WARP_COUNT = 8
"""Every tensor that a kernel updates in place has at least one element per thread, so no two threads share one."""
MAX_ELEMENT_COUNT = 2**31 - 2**16
"""Kernels compute offsets in int32, including those of the masked elements past the end."""


def launch_kernel(kernel: Any, grid: tuple[int, ...], *arguments: Any, warp_count: int = WARP_COUNT) -> None:
    """Enqueue `kernel` on the current stream."""
    if any(isinstance(argument, Tensor) and argument.numel() > MAX_ELEMENT_COUNT for argument in arguments):
        raise DeviceMemoryError(f"the image needs a tensor of more than {MAX_ELEMENT_COUNT} values on the GPU")
    kernel[grid](*arguments, num_warps=warp_count, num_stages=1, enable_fp_fusion=True)


def count_programs(pixel_count: int) -> int:
    """Return the grid size of a kernel that calls `compute_coordinates`."""
    return -(-pixel_count // int(PIXELS_PER_PROGRAM.value))


@triton.jit
def compute_coordinates(program_index, height, width):
    """Return the flat indices, rows and columns of one program's pixels, and which of them exist."""
    index = program_index * PIXELS_PER_PROGRAM + tl.arange(0, PIXELS_PER_PROGRAM)
    return index, index // width, index % width, index < height * width


@triton.jit
def load_clamped(plane, y, x, height, width):
    """Load from a plane with replicated edges."""
    return tl.load(plane + tl.minimum(tl.maximum(y, 0), height - 1) * width + tl.minimum(tl.maximum(x, 0), width - 1))


@triton.jit
def load_differences(plane, y, x, height, width):
    """Return the right, lower, left and upper neighbors minus each pixel, with 0 across the image boundary."""
    center = load_clamped(plane, y, x, height, width)
    return (
        load_clamped(plane, y, x + 1, height, width) - center,
        load_clamped(plane, y + 1, x, height, width) - center,
        load_clamped(plane, y, x - 1, height, width) - center,
        load_clamped(plane, y - 1, x, height, width) - center,
    )


@triton.jit
def compute_window_sums(tile, size: tl.constexpr):
    """Return the sum of the `size` x `size` window that starts at each element. The last `size - 1` are invalid."""
    for axis in tl.static_range(2):
        indices = tl.broadcast_to(tl.expand_dims(tl.arange(0, tile.shape[axis]), 1 - axis), tile.shape)
        sums = tile
        for shift in tl.static_range(1, size):
            sums += tl.gather(tile, (indices + shift) & (tile.shape[axis] - 1), axis)
        tile = sums
    return tile
