"""Backward warping with the cubic kernel of Keys (1981). Positions are clamped to the image."""

from functools import partial

from patchprior._utils.parallelism import map_row_bands
from patchprior._utils.typing import Array
from patchprior.backends.cpu.jit import inline, kernel
from patchprior.backends.cpu.memory import aligned_empty
from patchprior.backends.cpu.padding import MARGIN, replicate_edges
from patchprior.backends.cpu.simd import LANES, Vector, clamp, floor, gather_quads, iota, load, store, to_int

SOURCE_PADDING_ROWS = 2
"""The rows that a source needs above and below: `pad_planes(planes, SOURCE_PADDING_ROWS)`."""


def warp_padded(source: Array, flow: Array, width: int) -> Array:
    """Return `source` sampled at `(x + dx, y + dy)`."""
    warped = aligned_empty(len(source), *flow.shape[1:])
    map_row_bands(partial(_warp_rows, source, source.reshape(-1), flow, width, warped), flow.shape[1], width)
    return warped


@inline
def _compute_cubic_weights(t: Vector) -> tuple[Vector, Vector, Vector]:
    """Return the weights of the samples at -1, 1 and 2 for the position `t`. The four weights sum to 1."""
    s = 1.0 - t
    outer = -0.5 * t * s
    return outer * s, t + t * s * (1.0 - 1.5 * s), outer * t


@inline
def _interpolate_cubic(
    samples: tuple[Vector, Vector, Vector, Vector], weights: tuple[Vector, Vector, Vector]
) -> Vector:
    a, b, c, d = samples
    return b + weights[0] * (a - b) + weights[1] * (c - b) + weights[2] * (d - b)


@inline
def warp_row(source: Array, flat_source: Array, flow: Array, y: int, width: int, target: Array, row: int) -> None:
    """Sample row `y` of every channel into `target[:, row]`. `flat_source` is `source` flattened."""
    channel_count, source_height, row_stride = source.shape
    for x in range(0, width, LANES):
        # Displacements are split, not positions: far from the origin, float32 positions are coarse.
        columns = iota(x)
        dx = clamp(load(flow, 0, y, MARGIN + x), 0.0 - columns, (width - 1) - columns)
        dy = clamp(load(flow, 1, y, MARGIN + x), -y, flow.shape[1] - 1 - y)
        wx = _compute_cubic_weights(dx - floor(dx))
        wy = _compute_cubic_weights(dy - floor(dy))
        offsets = to_int(floor(dy)) * row_stride + to_int(floor(dx) + columns)
        for channel in range(channel_count):
            base_offset = (channel * source_height + y + SOURCE_PADDING_ROWS - 1) * row_stride + MARGIN - 1
            row_samples = (
                _interpolate_cubic(gather_quads(flat_source, base_offset, offsets), wx),
                _interpolate_cubic(gather_quads(flat_source, base_offset + row_stride, offsets), wx),
                _interpolate_cubic(gather_quads(flat_source, base_offset + 2 * row_stride, offsets), wx),
                _interpolate_cubic(gather_quads(flat_source, base_offset + 3 * row_stride, offsets), wx),
            )
            store(target, channel, row, MARGIN + x, _interpolate_cubic(row_samples, wy))
    for channel in range(channel_count):
        replicate_edges(target, channel, row, width)


@kernel
def _warp_rows(
    source: Array, flat_source: Array, flow: Array, width: int, warped: Array, top: int, bottom: int
) -> None:
    for y in range(top, bottom):
        warp_row(source, flat_source, flow, y, width, warped, y)
