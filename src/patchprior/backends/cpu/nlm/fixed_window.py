"""Non-local means with one search window, evaluated one offset at a time.

Weights are symmetric, so only the lower half of the window is visited and each weight is applied to both patches. The
kernel processes vertical strips one vector wide. It copies the query and candidate strips once per run of offsets
that differ only in `dy`, so that the inner loops access only aligned, cached vectors.
"""

import numpy as np

from patchprior._utils.arithmetic import round_up
from patchprior._utils.parallelism import split_range
from patchprior._utils.typing import Array, Planes, Span
from patchprior.backends.cpu.aggregation import TileAccumulator, average_tiles
from patchprior.backends.cpu.jit import CompileTimeInt, inline, kernel
from patchprior.backends.cpu.memory import aligned_empty, aligned_zeros
from patchprior.backends.cpu.padding import extract_reflected_region
from patchprior.backends.cpu.simd import (
    LANES,
    accumulate_vector,
    create_window,
    exp2,
    iota,
    load,
    slide_window,
    splat,
    store,
    sum_trailing_lanes,
    where,
)
from patchprior.backends.denoising_protocol import WeightExponent

# In pixels. The height determines the size of the strip buffers, which must stay in the cache.
TILE_HEIGHT = 64
TILE_WIDTH = 1024
_MAX_RUN_LENGTH = 11  # Offsets: one column of half the default 21x21 window.
_BORDER = 3 * LANES  # Columns: two lags of the largest patch, and one vector of alignment.
# Indices along axis 0 of the strip buffers.
_QUERY = 0
_CANDIDATE = 1


def _group_offsets(window_gains: Array) -> Array:
    """Return the offsets of the lower half window as rows of `(dx, first dy, run length)`."""
    column_heights = np.count_nonzero(window_gains, axis=0).tolist()
    runs = [
        (dx, dy, min(_MAX_RUN_LENGTH, stop_dy - dy))
        for dx, stop_dy in enumerate(column_heights, start=1 - len(window_gains))
        for dy in range(int(dx <= 0), stop_dy, _MAX_RUN_LENGTH)
    ]
    return np.array(runs, np.int64)


def average_fixed_window(planes: Planes, window_gains: Array, patch_size: int, exponent: WeightExponent) -> Planes:
    """Implement `DenoisingOperations.average_fixed_window`. Reflected pixels are compared but not averaged."""
    channel_count, height, width = planes.shape
    padded = extract_reflected_region(planes, (1 - patch_size, height + patch_size - 1), (-_BORDER, width + _BORDER))
    gains = np.ascontiguousarray(window_gains, np.float32)
    offset_runs = _group_offsets(window_gains)
    radius = len(gains) - 1
    halo = round_up(min(radius, width), LANES) + _BORDER

    def process_tile(tile: tuple[Span, Span]) -> TileAccumulator:
        (top, bottom), (left, right) = tile
        sums_height = min(bottom + radius, height) - top
        sums = aligned_zeros(channel_count + 1, sums_height, round_up(right - left, LANES) + 2 * halo)
        strip_length = (bottom - top + 2 * patch_size + _MAX_RUN_LENGTH) * LANES
        strips = aligned_empty(2, 2 * channel_count + 1, strip_length)
        strip_sums = aligned_empty(2, channel_count + 1, strip_length)
        previous_sums = aligned_zeros(2, _MAX_RUN_LENGTH, strip_length)
        _accumulate_tile(
            padded,
            CompileTimeInt(channel_count),
            CompileTimeInt(patch_size),
            width,
            tile,
            gains,
            offset_runs,
            (exponent.intercept, exponent.slope),
            strips,
            strip_sums,
            previous_sums,
            halo,
            sums,
        )
        return TileAccumulator(top, left - halo, sums)

    column_spans = split_range(width, TILE_WIDTH, LANES)
    tiles = [(row_span, column_span) for row_span in split_range(height, TILE_HEIGHT) for column_span in column_spans]
    # A patch matches itself with weight 1, and `patch_size ** 2` patches cover each pixel.
    return average_tiles(process_tile, tiles, planes, patch_size**2)


@kernel
def _accumulate_tile(
    padded: Array,
    channel_count: int,
    patch_size: int,
    width: int,
    tile: tuple[Span, Span],
    gains: Array,
    offset_runs: Array,
    exponent: tuple[np.float32, np.float32],
    strips: Array,
    strip_sums: Array,
    previous_sums: Array,
    halo: int,
    sums: Array,
) -> None:
    """Add each channel's weighted values to `sums`, and the weights to its last plane."""
    (top, bottom), (left, right) = tile
    lag = patch_size - 1
    height = padded.shape[1] - 2 * lag
    for run_index in range(len(offset_runs)):
        dx = offset_runs[run_index, 0]
        first_dy = offset_runs[run_index, 1]
        run_length = offset_runs[run_index, 2]
        start_x = max(left, -dx)
        stop_x = min(right, width - dx)
        if start_x >= stop_x or top + first_dy >= height:
            continue
        query_height = min(bottom, height - first_dy) - top
        candidate_height = min(query_height + run_length - 1, height - top - first_dy)
        strip_geometry = (0, 0, query_height), (first_dy, dx, candidate_height)
        # The strips to the left of `start_x` only initialize the horizontal moving sums.
        for x in range((start_x - 2 * lag) // LANES * LANES, stop_x, LANES):
            for strip_index in range(2):
                strip_dy, strip_dx, row_count = strip_geometry[strip_index]
                _copy_strip(
                    padded, channel_count, lag, top + strip_dy, x + strip_dx, row_count, strip_index, strips, strip_sums
                )
            for shift in range(min(run_length, height - top - first_dy)):
                row_count = min(query_height, height - top - first_dy - shift)
                _compute_weights(strips, channel_count, patch_size, exponent, row_count + 2 * lag, shift, previous_sums)
                gain = gains[first_dy + shift, len(gains) - 1 + dx]
                _apply_weights(strips, channel_count, patch_size, gain, row_count, shift, previous_sums, strip_sums)
            lane_mask = where((iota(x) >= start_x) & (iota(x) < stop_x), 1.0, 0.0)
            for strip_index in range(2):
                strip_dy, strip_dx, row_count = strip_geometry[strip_index]
                for plane_index in range(channel_count + 1):
                    for y in range(row_count):
                        value = lane_mask * load(strip_sums, strip_index, plane_index, y * LANES)
                        accumulate_vector(sums, plane_index, y + strip_dy, halo + x - left + strip_dx, value)


@inline
def _copy_strip(
    padded: Array,
    channel_count: int,
    lag: int,
    top: int,
    x: int,
    row_count: int,
    strip_index: int,
    strips: Array,
    strip_sums: Array,
) -> None:
    """Copy the pixels to compare, shifted by the `lag` of the moving sums, then the pixels to average."""
    compared_x = _BORDER + x + lag
    averaged_x = _BORDER + x
    for channel in range(channel_count):
        for y in range(row_count + 2 * lag):
            store(strips, strip_index, channel, y * LANES, load(padded, channel, top + y, compared_x))
        for y in range(row_count):
            pixels = load(padded, channel, top + y + lag, averaged_x)
            store(strips, strip_index, channel_count + channel, y * LANES, pixels)
    for plane_index in range(channel_count + 1):
        for y in range(row_count):
            store(strip_sums, strip_index, plane_index, y * LANES, 0.0)


@inline
def _compute_weights(
    strips: Array,
    channel_count: int,
    patch_size: int,
    exponent: tuple[np.float32, np.float32],
    row_count: int,
    shift: int,
    previous_sums: Array,
) -> None:
    """Store in the last plane of `strips` the weight of the patch pair whose bottom right corner is at each pixel."""
    window = create_window(patch_size)
    for index in range(0, row_count * LANES, LANES):
        squared_difference = splat(-0.0)
        for channel in range(channel_count):
            difference = load(strips, _QUERY, channel, index) - load(strips, _CANDIDATE, channel, index + shift * LANES)
            squared_difference += difference * difference
        window = slide_window(window, squared_difference, exponent[1])
        log2_weight = exponent[0] + sum_trailing_lanes(load(previous_sums, 0, shift, index), window[-1], patch_size)
        store(previous_sums, 0, shift, index, window[-1])
        store(strips, _QUERY, 2 * channel_count, index, log2_weight)
    # A separate loop shortens the dependency chains, so that more iterations overlap in the CPU's scheduler.
    for index in range((patch_size - 1) * LANES, row_count * LANES, LANES):
        store(strips, _QUERY, 2 * channel_count, index, exp2(load(strips, _QUERY, 2 * channel_count, index)))


@inline
def _apply_weights(
    strips: Array,
    channel_count: int,
    patch_size: int,
    gain: float,
    row_count: int,
    shift: int,
    previous_sums: Array,
    strip_sums: Array,
) -> None:
    """Add each strip's pixels to the other strip's sums, weighted by the sum over all patches that cover them."""
    lag = (patch_size - 1) * LANES
    window = create_window(patch_size)
    for index in range(lag, 2 * lag, LANES):
        window = slide_window(window, load(strips, _QUERY, 2 * channel_count, index), gain)
    for query_index in range(0, row_count * LANES, LANES):
        candidate_index = query_index + shift * LANES
        window = slide_window(window, load(strips, _QUERY, 2 * channel_count, query_index + 2 * lag), gain)
        weight = sum_trailing_lanes(load(previous_sums, 1, shift, query_index), window[-1], patch_size)
        store(previous_sums, 1, shift, query_index, window[-1])
        for channel in range(channel_count):
            candidate_pixels = load(strips, _CANDIDATE, channel_count + channel, candidate_index)
            accumulate_vector(strip_sums, _QUERY, channel, query_index, weight * candidate_pixels)
            query_pixels = load(strips, _QUERY, channel_count + channel, query_index)
            accumulate_vector(strip_sums, _CANDIDATE, channel, candidate_index, weight * query_pixels)
        accumulate_vector(strip_sums, _QUERY, channel_count, query_index, weight)
        accumulate_vector(strip_sums, _CANDIDATE, channel_count, candidate_index, weight)
