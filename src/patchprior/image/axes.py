"""Axis strings, and conversion between arrays with named axes and stacks of planes.

A stack is `(N, H, W)` or `(N, H, W, C)`. Its last axis is `S`, or `C` if there is no `S`; all others merge into `N`.
The functions work on NumPy and Dask arrays alike, and return views where possible.
"""

import math
from collections.abc import Mapping
from typing import Any

from patchprior._utils.errors import InputError

AXIS_NAMES = "TZCYXS"
"""Time, depth, independent channels, rows, columns and color samples."""
MAX_SAMPLE_COUNT = 4
"""RGB and alpha."""


def validate_axes(axes: object, shape: tuple[int, ...]) -> None:
    """Raise `InputError` unless `axes` names each axis of `shape`, with distinct letters that include Y and X."""
    if not isinstance(axes, str) or not {"Y", "X"} <= set(axes) <= set(AXIS_NAMES) or len(set(axes)) != len(axes):
        raise InputError(f"axes must be distinct letters of {AXIS_NAMES!r} that include Y and X; got {axes!r}")
    if len(axes) != len(shape):
        raise InputError(f"axes={axes!r} names {len(axes)} axes, but the array has the shape {shape}")
    if "S" in axes and shape[axes.index("S")] > MAX_SAMPLE_COUNT:
        raise InputError(
            f"axes={axes!r} gives the shape {shape} more than {MAX_SAMPLE_COUNT} color samples; "
            "use C for independent channels"
        )


def get_channel_axis(axes: str) -> str:
    """Return the name of the axis that comes last in a stack, or an empty string."""
    return next((axis for axis in "SC" if axis in axes), "")


def get_plane_axes(axes: str) -> str:
    """Return the names of the axes that merge into the first axis of a stack."""
    return "".join(axis for axis in axes if axis not in "YX" + get_channel_axis(axes))


def infer_stack_axes(stack_shape: tuple[int, ...], has_independent_channels: bool = False) -> str:
    """Return the axes of a stack without other information: Z for several planes, and S for up to four channels."""
    plane_count, _, _, channel_count = (*stack_shape, 1)[:4]
    channel_axis = "C" if has_independent_channels or channel_count > MAX_SAMPLE_COUNT else "S"
    return ("ZYX" if plane_count > 1 else "YX") + (channel_axis if channel_count > 1 else "")


def transpose_axes(array: Any, axes: str, target_axes: str) -> Any:
    """Reorder `array` from `axes` to `target_axes`."""
    return array.transpose([axes.index(axis) for axis in target_axes])


def convert_to_stack(array: Any, axes: str) -> Any:
    """Return `array` as a stack. A channel axis of length 1 is removed."""
    plane_axes = get_plane_axes(axes)
    ordered = transpose_axes(array, axes, f"{plane_axes}YX{get_channel_axis(axes)}")
    stack = ordered.reshape(math.prod(ordered.shape[: len(plane_axes)]), *ordered.shape[len(plane_axes) :])
    return stack[..., 0] if stack.shape[3:] == (1,) else stack


def convert_from_stack(stack: Any, axes: str, plane_sizes: Mapping[str, int]) -> Any:
    """Invert `convert_to_stack`. `plane_sizes` has the length of each axis in `get_plane_axes(axes)`."""
    plane_axes = get_plane_axes(axes)
    ordered_axes = f"{plane_axes}YX{get_channel_axis(axes)}"
    ordered_shape = (*(plane_sizes[axis] for axis in plane_axes), *stack.shape[1:], 1)[: len(axes)]
    return transpose_axes(stack.reshape(ordered_shape), ordered_axes, axes)
