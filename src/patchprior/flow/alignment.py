"""The global translation and intensity change between two frames, which coarse-to-fine refinement cannot recover."""

import math

import numpy as np

from patchprior._utils.typing import Array

MAX_SEARCH_PIXELS = 80 * 80
"""The alignment uses the finest pyramid level that has at most this many pixels."""
MIN_CORRELATION = 0.3
"""The correlation coefficient of the gradients, in the overlap, below which a peak is not a translation."""
MIN_PEAK_RATIO = 1.5
"""A translation must correlate this many times better than any that is within the pyramid's capture range."""
MIN_SPREAD = 4.0
"""In 8-bit intensity units. A smaller interdecile range gives no estimate of the gain."""
MAX_RESIDUAL_RATIO = 0.5
"""An intensity correction must reduce the median absolute residual to this fraction."""
MIN_RESIDUAL = 2.0
"""In 8-bit intensity units. A smaller median absolute residual needs no correction."""


def estimate_translation(reference: Array, moving: Array, capture_range: int) -> tuple[int, int]:
    """Return the dominant `(dx, dy)` between `(C, H, W)` frames, by cross-correlation of normalized gradients.

    The result is `(0, 0)` unless it is clearly better than every translation of up to `capture_range` pixels.
    """
    _, height, width = reference.shape
    if min(height, width) < 2:
        return 0, 0
    gradients = _normalize_gradients(reference), _normalize_gradients(moving)
    shape = 2 * height, 2 * width  # Zero padding makes the correlation linear, not circular.
    cross_spectrum = np.fft.rfft2(gradients[0], shape).conj() * np.fft.rfft2(gradients[1], shape)
    correlation = np.fft.fftshift(np.fft.irfft2(cross_spectrum.sum(axis=0), shape))
    peak_row, peak_column = divmod(int(correlation.argmax()), shape[1])
    translation = peak_column - width, peak_row - height
    central_window = tuple(slice(max(size - capture_range, 0), size + capture_range + 1) for size in (height, width))
    peak = float(correlation[peak_row, peak_column])
    if peak <= MIN_PEAK_RATIO * max(float(correlation[central_window].max()), 0.0):
        return 0, 0
    energies = [float(np.square(overlap).sum()) for overlap in _crop_to_overlap(*gradients, translation)]
    return translation if peak > MIN_CORRELATION * math.sqrt(math.prod(energies)) else (0, 0)


def estimate_intensity_correction(
    reference: Array, moving: Array, translation: tuple[int, int]
) -> tuple[Array, Array] | None:
    """Return the `(C, 1, 1)` gain and offset that map `moving` to `reference`, or `None` if they are not needed."""
    reference, moving = _crop_to_overlap(reference, moving, translation)
    residual = _compute_median_residual(reference, moving)
    if residual < MIN_RESIDUAL:
        return None
    reference_median, reference_spread = _compute_median_and_spread(reference)
    moving_median, moving_spread = _compute_median_and_spread(moving)
    gain = np.maximum(reference_spread, MIN_SPREAD) / np.maximum(moving_spread, MIN_SPREAD)
    offset = reference_median - gain * moving_median
    is_improvement = _compute_median_residual(reference, gain * moving + offset) < MAX_RESIDUAL_RATIO * residual
    return (gain, offset) if is_improvement else None


def _normalize_gradients(planes: Array) -> Array:
    """Return zero-mean `(2, H, W)` gradients with their magnitude compressed, so that no single edge dominates."""
    gradients = np.array(np.gradient(planes.mean(axis=0)))
    magnitude = np.sqrt(np.square(gradients).sum(axis=0))
    gradients /= magnitude + (magnitude.mean() or 1)
    return np.asarray(gradients - gradients.mean(axis=(1, 2), keepdims=True))


def _crop_to_overlap(reference: Array, moving: Array, translation: tuple[int, int]) -> tuple[Array, Array]:
    dx, dy = translation
    _, height, width = reference.shape
    return (
        reference[:, max(-dy, 0) : height - max(dy, 0), max(-dx, 0) : width - max(dx, 0)],
        moving[:, max(dy, 0) : height - max(-dy, 0), max(dx, 0) : width - max(-dx, 0)],
    )


def _compute_median_residual(reference: Array, moving: Array) -> float:
    return float(np.median(np.abs(reference - moving)))


def _compute_median_and_spread(planes: Array) -> tuple[Array, Array]:
    """Return each channel's median and interdecile range, as `(C, 1, 1)`."""
    values = np.sort(planes.reshape(len(planes), -1))[..., None, None]
    count = values.shape[1]
    return values[:, count // 2], values[:, count * 9 // 10] - values[:, count // 10]
