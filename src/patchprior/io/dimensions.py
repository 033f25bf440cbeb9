"""Conversion of the dimensions of microscopy formats to those of `ImageData`."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from patchprior._utils.paths import PathLike
from patchprior.image.axes import AXIS_NAMES, transpose_axes
from patchprior.image.data import ImageData
from patchprior.io.decoding import validate_declared_size


def validate_axis_sizes(path: PathLike, sizes: Mapping[str, int], previous_value_count: int = 0) -> int:
    """Apply the size limits to one series, and to the file so far. Return the new total number of values."""
    page_count = math.prod(size for axis, size in sizes.items() if axis not in ("Y", "X", "S", "C"))
    channel_count = sizes.get("C", 1) * sizes.get("S", 1)
    validate_declared_size(path, page_count, sizes.get("Y", 1), sizes.get("X", 1), channel_count)
    validate_declared_size(path, sizes.get("C", 1), 1, 1)
    value_count = previous_value_count + math.prod(sizes.values())
    validate_declared_size(path, 1, 1, 1, value_count)
    return value_count


def split_positions(array: Any, dimensions: list[str]) -> Iterator[tuple[dict[str, int], Any, str]]:
    """Yield each index along the dimensions that `ImageData` lacks, such as positions, with its array and axes.

    A line scan lacks Y. Its innermost other dimension becomes the rows.
    """
    dimensions = list(dimensions)
    for axis in "XY":
        if axis in dimensions:
            continue
        if candidates := [name for name in dimensions if name not in ("X", "Y", "C", "S")]:
            dimensions[dimensions.index(candidates[-1])] = axis
        else:
            array = array[None]
            dimensions.insert(0, axis)
    axes = "".join(name for name in dimensions if name in tuple(AXIS_NAMES))
    position_sizes = {name: size for name, size in zip(dimensions, array.shape, strict=True) if name not in tuple(axes)}
    for indices in np.ndindex(*position_sizes.values()):
        position = dict(zip(position_sizes, indices, strict=True))
        yield position, array[tuple(position.get(name, slice(None)) for name in dimensions)], axes


def format_series_name(name: str, position: Mapping[str, int]) -> str:
    """Append the indices from `split_positions` to a name."""
    return " ".join([name, *(f"{dimension}={index}" for dimension, index in position.items())]).strip()


def get_plane_sizes(image_data: ImageData) -> dict[str, int]:
    """Return the lengths above 1 of T, Z and C. Per-plane metadata is valid while they are unchanged."""
    return {axis: size for axis, size in image_data.sizes.items() if axis in "TZC" and size > 1}


def arrange_axes(array: Any, axes: str, target_axes: str) -> Any:
    """Reorder `array` to `target_axes`. Axes of length 1 are inserted and removed as needed."""
    sizes = dict(zip(axes, array.shape, strict=True))
    ordered_axes = "".join(sorted(axes, key=target_axes.find))
    return transpose_axes(array, axes, ordered_axes).reshape([sizes.get(axis, 1) for axis in target_axes])
