"""xarray's `DataArray`, which is handled without importing xarray."""

from typing import Any

import numpy as np

from patchprior._utils.errors import InputError
from patchprior.image.axes import AXIS_NAMES, MAX_SAMPLE_COUNT

_SPATIAL_NAMES = {
    *("y", "row", "rows", "height", "lat", "latitude"),
    *("x", "col", "cols", "column", "columns", "width", "lon", "longitude"),
}
_CHANNEL_NAMES = {"c", "s", "channel", "channels", "band", "bands", "color", "colour", "rgb", "rgba", "sample"}
_TIME_NAMES = {"t", "time", "frame"}


def is_labeled_array(array: object) -> bool:
    """Return whether `array` is a `DataArray`."""
    return hasattr(array, "dims") and hasattr(array, "coords")


def infer_labeled_axes(array: Any) -> str | None:
    """Return the axes that the dimension names imply, or `None` if they do not identify the rows and columns.

    The two spatial dimensions are Y and X in their stored order. Channels are color samples where they would be in
    an array without names, and so are any three.
    """
    names = [str(name) for name in array.dims]
    if {"Y", "X"} <= set(names) <= set(AXIS_NAMES):
        return "".join(names)
    names = [name.lower() for name in names]
    spatial_names = [name for name in names if name in _SPATIAL_NAMES]
    if len(spatial_names) != 2:
        return None
    axes = dict(zip(spatial_names, "YX", strict=True))
    for name, size in zip(names, array.shape, strict=True):
        is_last_and_short = name == names[-1] and size <= MAX_SAMPLE_COUNT
        if name in _TIME_NAMES or name in ("z", "depth"):
            candidates = "TZ" if name in _TIME_NAMES else "ZT"
        elif name in _CHANNEL_NAMES:
            candidates = "SC" if is_last_and_short or size == 3 or name == "rgba" else "C"
        else:
            candidates = "SZTC" if is_last_and_short else "ZTC"
        axes.setdefault(name, next((axis for axis in candidates if axis not in axes.values()), ""))
    if not all(axes.values()):
        raise InputError(f"cannot match the dimensions {array.dims} to axes; pass axes, with letters of {AXIS_NAMES!r}")
    return "".join(axes[name] for name in names)


def copy_labels(source: Any, values: Any) -> Any:
    """Return `values` with the dimensions, name, attributes and coordinates of `source`.

    Along a resized dimension, numeric one-dimensional coordinates are resampled, and the others are dropped.
    """
    if values.shape == source.shape:
        return source.copy(deep=False, data=values)
    sizes = {name: size for name, size in zip(source.dims, values.shape, strict=True) if size != source.sizes[name]}
    coordinates = {}
    for name, coordinate in source.coords.items():
        if sizes.keys().isdisjoint(coordinate.dims):
            coordinates[name] = coordinate.variable
        elif coordinate.ndim == 1 and coordinate.dtype.kind in "iuf" and coordinate.size > 1:
            resampled = _resample_coordinates(np.asarray(coordinate, np.float64), sizes[coordinate.dims[0]])
            coordinates[name] = coordinate.dims, resampled, coordinate.attrs
    return type(source)(values, coordinates, source.dims, source.name, source.attrs)


def _resample_coordinates(centers: Any, size: int) -> Any:
    """Return the centers of `size` pixels that cover the same extent."""
    extended = np.pad(centers, 1, "reflect", reflect_type="odd")
    return np.interp((np.arange(size) + 0.5) * len(centers) / size + 0.5, np.arange(len(extended)), extended)
