"""Smoothing and resampling by 2 on padded planes, with replicated edges."""

from functools import partial

from patchprior._utils.parallelism import map_row_bands
from patchprior._utils.typing import Array
from patchprior.backends.cpu.jit import inline, kernel
from patchprior.backends.cpu.memory import aligned_empty
from patchprior.backends.cpu.padding import (
    MARGIN,
    clamp_index,
    compute_padded_width,
    pad_planes,
    replicate_edges,
    unpad_planes,
)
from patchprior.backends.cpu.simd import (
    LANES,
    Vector,
    interleave_high,
    interleave_low,
    load,
    maximum,
    minimum,
    select_even_lanes,
    store,
)
from patchprior.backends.filter_taps import compute_gaussian_taps


def blur_padded(padded: Array, width: int, sigma: float) -> Array:
    """Blur with a Gaussian of `sigma` pixels, truncated at `3 * sigma`. `MARGIN` allows a `sigma` of up to 5."""
    taps = compute_gaussian_taps(sigma)
    blurred = aligned_empty(*padded.shape)
    map_row_bands(
        lambda *band: _convolve_rows(padded, width, taps, _allocate_row(padded), blurred, *band), padded.shape[1], width
    )
    return blurred


def blur_planes(planes: Array, sigma: float) -> Array:
    """Apply `blur_padded` to unpadded planes."""
    return unpad_planes(blur_padded(pad_planes(planes), planes.shape[2], sigma), planes.shape[2])


def downsample_2x(padded: Array, width: int) -> Array:
    """Blur with the taps (1, 3, 3, 1) / 8 and decimate by 2. Odd sizes round up."""
    plane_count, height, _ = padded.shape
    coarse = aligned_empty(plane_count, (height + 1) // 2, compute_padded_width((width + 1) // 2))
    _downsample_rows(padded, width, _allocate_row(padded), coarse)
    return coarse


def upsample_2x(padded: Array, height: int, width: int, gain: float) -> Array:
    """Interpolate linearly to `height` by `width`, the size before `downsample_2x`, and multiply by `gain`."""
    fine = aligned_empty(len(padded), height, compute_padded_width(width))
    map_row_bands(partial(_upsample_rows, padded, width, gain, fine), height, width)
    return fine


def apply_separable_median(padded: Array, width: int) -> Array:
    """Apply a 5-tap median filter vertically, then horizontally."""
    filtered = aligned_empty(*padded.shape)
    map_row_bands(
        lambda *band: _filter_median_rows(padded, width, _allocate_row(padded), filtered, *band), padded.shape[1], width
    )
    return filtered


def _allocate_row(padded: Array) -> Array:
    return aligned_empty(padded.shape[2])


@kernel
def _convolve_rows(padded: Array, width: int, taps: Array, row: Array, blurred: Array, top: int, bottom: int) -> None:
    plane_count, height, padded_width = padded.shape
    for plane in range(plane_count):
        for y in range(top, bottom):
            for x in range(0, padded_width, LANES):
                total = taps[0] * load(padded, plane, y, x)
                for k in range(1, len(taps)):
                    above = max(y - k, 0)
                    below = min(y + k, height - 1)
                    total += taps[k] * (load(padded, plane, above, x) + load(padded, plane, below, x))
                store(row, x, total)
            for x in range(MARGIN, MARGIN + width, LANES):
                total = taps[0] * load(row, x)
                for k in range(1, len(taps)):
                    total += taps[k] * (load(row, x - k) + load(row, x + k))
                store(blurred, plane, y, x, total)
            replicate_edges(blurred, plane, y, width)


@kernel
def _downsample_rows(padded: Array, width: int, row: Array, coarse: Array) -> None:
    plane_count, height, padded_width = padded.shape
    for plane in range(plane_count):
        for y in range(coarse.shape[1]):
            for x in range(0, padded_width, LANES):
                inner = load(padded, plane, 2 * y, x) + load(padded, plane, min(2 * y + 1, height - 1), x)
                outer = load(padded, plane, max(2 * y - 1, 0), x) + load(padded, plane, min(2 * y + 2, height - 1), x)
                store(row, x, 3.0 * inner + outer)
            for x in range(0, width, 2 * LANES):
                decimated = select_even_lanes(
                    _apply_binomial_taps(row, MARGIN + x), _apply_binomial_taps(row, MARGIN + x + LANES)
                )
                store(coarse, plane, y, MARGIN + x // 2, decimated * (1 / 64))
            replicate_edges(coarse, plane, y, (width + 1) // 2)


@inline
def _apply_binomial_taps(row: Array, x: int) -> Vector:
    return 3.0 * (load(row, x) + load(row, x + 1)) + load(row, x - 1) + load(row, x + 2)


@kernel
def _upsample_rows(coarse: Array, width: int, gain: float, fine: Array, top: int, bottom: int) -> None:
    for plane in range(len(coarse)):
        for y in range(top, bottom):
            nearest_row = y // 2
            second_row = clamp_index(y // 2 + (1 if y % 2 else -1), coarse.shape[1])
            for x in range(0, width, 2 * LANES):
                column = MARGIN + x // 2
                left = 3.0 * load(coarse, plane, nearest_row, column - 1) + load(coarse, plane, second_row, column - 1)
                center = 3.0 * load(coarse, plane, nearest_row, column) + load(coarse, plane, second_row, column)
                right = 3.0 * load(coarse, plane, nearest_row, column + 1) + load(coarse, plane, second_row, column + 1)
                even = (3.0 * center + left) * (gain / 16)
                odd = (3.0 * center + right) * (gain / 16)
                store(fine, plane, y, MARGIN + x, interleave_low(even, odd))
                store(fine, plane, y, MARGIN + x + LANES, interleave_high(even, odd))
            replicate_edges(fine, plane, y, width)


@inline
def _compute_median5(a: Vector, b: Vector, c: Vector, d: Vector, e: Vector) -> Vector:
    low = maximum(minimum(a, b), minimum(c, d))
    high = minimum(maximum(a, b), maximum(c, d))
    return maximum(minimum(low, high), minimum(maximum(low, high), e))


@kernel
def _filter_median_rows(padded: Array, width: int, row: Array, filtered: Array, top: int, bottom: int) -> None:
    plane_count, height, padded_width = padded.shape
    for plane in range(plane_count):
        for y in range(top, bottom):
            for x in range(0, padded_width, LANES):
                above2 = load(padded, plane, max(y - 2, 0), x)
                above = load(padded, plane, max(y - 1, 0), x)
                below = load(padded, plane, min(y + 1, height - 1), x)
                below2 = load(padded, plane, min(y + 2, height - 1), x)
                store(row, x, _compute_median5(above2, above, load(padded, plane, y, x), below, below2))
            for x in range(MARGIN, MARGIN + width, LANES):
                median = _compute_median5(
                    load(row, x - 2), load(row, x - 1), load(row, x), load(row, x + 1), load(row, x + 2)
                )
                store(filtered, plane, y, x, median)
            replicate_edges(filtered, plane, y, width)
