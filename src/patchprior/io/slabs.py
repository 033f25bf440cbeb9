"""The order in which writers read a series, so that its data need not fit in memory."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from patchprior._utils.tiling import TileSlices
from patchprior.image.data import ImageData
from patchprior.image.lazy_array import LazyArray, plan_slabs


def load_series(series: ImageData) -> ImageData:
    """Return `series` with any `LazyArray` read into memory."""
    return replace(series, data=np.asarray(series.data)) if isinstance(series.data, LazyArray) else series


def iterate_slabs(series: ImageData, plane_axes: str) -> Iterator[tuple[TileSlices, Any]]:
    """Yield regions of `series.data` and their values, in row-major order of `plane_axes`. Other axes are whole."""
    sizes = series.sizes
    split_axes = [axis for axis in plane_axes if axis in sizes]
    plane_bytes = series.data.dtype.itemsize * math.prod(sizes[axis] for axis in sizes if axis not in split_axes)
    for slab in plan_slabs(tuple(sizes[axis] for axis in split_axes), plane_bytes):
        slices = dict(zip(split_axes, slab, strict=True))
        region = tuple(slices.get(axis, slice(0, size)) for axis, size in sizes.items())
        yield region, np.asarray(series.data[region])
