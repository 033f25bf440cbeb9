"""Evenly spaced planes of a series that may not fit in memory."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from patchprior.image.arrays import subsample_list
from patchprior.image.data import ImageData


def sample_planes(series: ImageData, max_count: int = 16) -> ImageData:
    """Read up to `max_count` planes, from the first, with all their channels. T and Z merge into a leading Z."""
    sizes = {axis: size for axis, size in series.sizes.items() if axis in "TZ"}
    flat_indices = subsample_list(list(range(math.prod(sizes.values()))), max_count)
    positions = [dict(zip(sizes, np.unravel_index(index, [*sizes.values()]), strict=True)) for index in flat_indices]
    regions = [tuple(position.get(axis, slice(None)) for axis in series.axes) for position in positions]

    def read_planes(array: Any) -> Any:
        return np.stack([np.asarray(array[region]) for region in regions])

    return replace(
        series,
        data=read_planes(series.data),
        axes="Z" + "".join(axis for axis in series.axes if axis not in sizes),
        valid_mask=None if series.valid_mask is None else read_planes(series.valid_mask),
        other_series=(),
    )
