"""Separable convolution and cubic interpolation."""

from collections.abc import Sequence

import triton
import triton.language as tl
from torch import Tensor

from patchprior.backends.torch.stencils import get_constant
from patchprior.backends.torch.triton.common import (
    compute_coordinates,
    count_programs,
    launch_kernel,
    load_clamped,
)


def convolve(planes: Tensor, taps: Sequence[float], stride: int, padding: int) -> Tensor:
    """Run one kernel along the columns, and one along the rows."""
    tap_tensor = get_constant(tuple(taps), planes.device)
    for axis in (1, 2):
        shape = list(planes.shape)
        shape[axis] = -(-shape[axis] // stride)
        output = planes.new_empty(shape)
        grid = (count_programs(output.numel()),)
        sizes = len(planes) * shape[1], *shape[1:], planes.shape[axis]
        launch_kernel(_convolve_axis, grid, planes, tap_tensor, output, *sizes, axis == 1, len(taps), stride, padding)
        planes = output
    return planes


def warp(source: Tensor, flow: Tensor) -> Tensor:
    """Run one program for each channel of each range of pixels."""
    _, height, width = flow.shape
    warped = source.new_empty(source.shape)
    launch_kernel(_warp_planes, (count_programs(height * width), len(source)), source, flow, warped, height, width)
    return warped


@triton.jit(do_not_specialize=["row_count", "height", "width", "input_length"])
def _convolve_axis(
    planes,
    taps,
    output,
    row_count,
    height,
    width,
    input_length,
    is_vertical: tl.constexpr,
    tap_count: tl.constexpr,
    stride: tl.constexpr,
    padding: tl.constexpr,
):
    """Filter along one axis. `height` and `width` are those of `output`, whose planes total `row_count` rows."""
    index, row, x, mask = compute_coordinates(tl.program_id(0), row_count, width)
    if is_vertical:
        line = planes + row // height * input_length * width + x
        start = row % height * stride - padding
        element_stride = width
    else:
        line = planes + row * input_length
        start = x * stride - padding
        element_stride = 1
    total = tl.load(line + tl.maximum(start, 0) * element_stride, mask, 0.0) * tl.load(taps)
    for tap in tl.static_range(1, tap_count):
        position = tl.minimum(tl.maximum(start + tap, 0), input_length - 1)
        total += tl.load(line + position * element_stride, mask, 0.0) * tl.load(taps + tap)
    tl.store(output + index, total, mask)


@triton.jit
def _split_displacement(displacement, coordinate, length):
    """Return the integer position and the fraction. Far from the origin, a float32 position would be coarse."""
    clamped = tl.minimum(tl.maximum(displacement, -coordinate), length - 1 - coordinate)
    whole = tl.floor(clamped)
    return coordinate + whole.to(tl.int32), clamped - whole


@triton.jit
def _interpolate_cubic(a, b, c, d, t):
    """Evaluate the kernel of Keys (1981) between `b` and `c`."""
    s = 1.0 - t
    outer = -0.5 * t * s
    return b + outer * s * (a - b) + (t + t * s * (1.0 - 1.5 * s)) * (c - b) + outer * t * (d - b)


@triton.jit
def _interpolate_row(plane, y, x, t, height, width):
    return _interpolate_cubic(
        load_clamped(plane, y, x - 1, height, width),
        load_clamped(plane, y, x, height, width),
        load_clamped(plane, y, x + 1, height, width),
        load_clamped(plane, y, x + 2, height, width),
        t,
    )


@triton.jit
def _warp_planes(source, flow, warped, height, width):
    index, y, x, mask = compute_coordinates(tl.program_id(0), height, width)
    left, x_fraction = _split_displacement(tl.load(flow + index, mask, 0.0), x, width)
    top, y_fraction = _split_displacement(tl.load(flow + height * width + index, mask, 0.0), y, height)
    plane_offset = tl.program_id(1) * height * width
    value = _interpolate_cubic(
        _interpolate_row(source + plane_offset, top - 1, left, x_fraction, height, width),
        _interpolate_row(source + plane_offset, top, left, x_fraction, height, width),
        _interpolate_row(source + plane_offset, top + 1, left, x_fraction, height, width),
        _interpolate_row(source + plane_offset, top + 2, left, x_fraction, height, width),
        y_fraction,
    )
    tl.store(warped + plane_offset + index, value, mask)
