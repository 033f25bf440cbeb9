"""Padded planes, in which kernels can read beyond the image boundary and use only full, aligned vectors."""

import numpy as np

from patchprior._utils.arithmetic import round_up
from patchprior._utils.typing import Array, Span
from patchprior.backends.cpu.jit import inline, kernel
from patchprior.backends.cpu.memory import aligned_empty
from patchprior.backends.cpu.simd import LANES, load, store

MARGIN = LANES
"""Padding columns at the left of a row. At least as many follow the width, rounded up to two vectors."""


def compute_padded_width(width: int) -> int:
    """Return the length of a padded row. An odd vector count avoids cache set conflicts between rows."""
    return round_up(width, 2 * LANES) + 3 * MARGIN


def pad_planes(planes: Array, margin_rows: int = 0) -> Array:
    """Copy `(C, H, W)` planes into padded rows, with `margin_rows` above and below, replicating the edges."""
    channel_count, height, width = planes.shape
    padded = aligned_empty(channel_count, height + 2 * margin_rows, compute_padded_width(width))
    _copy_extended_region(_as_contiguous_float32(planes), -margin_rows, -MARGIN, False, padded)
    return padded


def extract_reflected_region(planes: Array, rows: Span, columns: Span) -> Array:
    """Copy a region of `planes` with symmetric boundary extension. The result is wider than `columns`."""
    region = aligned_empty(len(planes), rows[1] - rows[0], round_up(columns[1] - columns[0], 2 * LANES) + LANES)
    _copy_extended_region(_as_contiguous_float32(planes), rows[0], columns[0], True, region)
    return region


def unpad_planes(padded: Array, width: int) -> Array:
    """Return a view of `padded` without the left and right margins."""
    return padded[..., MARGIN : MARGIN + width]


def _as_contiguous_float32(planes: Array) -> Array:
    return np.require(planes, np.float32, ["C", "W"])  # Other array types would compile more specializations.


@inline
def clamp_index(index: int, length: int) -> int:
    """Clamp `index` to `[0, length - 1]`."""
    return min(max(index, 0), length - 1)


@inline
def _reflect_index(index: int, length: int) -> int:
    while not 0 <= index < length:
        index = -1 - index if index < 0 else 2 * length - 1 - index
    return index


@inline
def replicate_edges(padded: Array, plane: int, row: int, width: int) -> None:
    """Fill the margins of one padded row with its edge pixels."""
    store(padded, plane, row, 0, padded[plane, row, MARGIN])
    edge_value = padded[plane, row, MARGIN + width - 1]
    for x in range(MARGIN + width, padded.shape[2], LANES):
        store(padded, plane, row, min(x, padded.shape[2] - LANES), edge_value)


@kernel
def _copy_extended_region(planes: Array, top: int, left: int, reflect: bool, region: Array) -> None:
    channel_count, height, width = planes.shape
    right = left + region.shape[2]
    vector_start = min(max(left, 0), right)
    vector_stop = vector_start + max(min(right, width) - vector_start, 0) // LANES * LANES
    for channel in range(channel_count):
        for row in range(region.shape[1]):
            y = _reflect_index(top + row, height) if reflect else clamp_index(top + row, height)
            for x in range(vector_start, vector_stop, LANES):
                store(region, channel, row, x - left, load(planes, channel, y, x))
            for start, stop in (
                (left if reflect else vector_start, vector_start),
                (vector_stop, right if reflect else width),
            ):
                for x in range(start, stop):
                    region[channel, row, x - left] = planes[channel, y, _reflect_index(x, width)]
            if not reflect:
                replicate_edges(region, channel, row, width)
