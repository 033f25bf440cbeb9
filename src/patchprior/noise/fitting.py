"""Summarizing noise maps as a `NoiseModel`: a robust line of variance against brightness, and one covariance."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from patchprior._utils.typing import Array
from patchprior.backends.noise_map import BAND_ENTRIES, CHANNEL_ENTRIES, ENTRY_COUNT, GRADIENT_ENTRIES
from patchprior.noise.blind import NoiseEstimate
from patchprior.noise.cells import compute_cell_means
from patchprior.noise.model import ChannelNoise, NoiseModel, to_lag_table
from patchprior.noise.spectrum import compute_entry_energies, fit_covariance

MAX_CELL_COUNT = 2048
"""Sampled from each image."""
MIN_HEADROOM = 2.0
"""In noise levels, between a sampled cell and the image's maximum."""
LOG_VARIANCE_RATIOS = np.sinh(np.linspace(-2.7, 2.7, 91))
"""The candidates for the log of the variance at the bright end over that at the dark end."""
MIN_LINE_IMPROVEMENT = 0.04
"""In mean absolute log variance. A line that improves less on a constant is not significant."""
MAX_WHITE_DEVIATION = 0.1
"""In log amplitude. Bands or channels that differ less are equal, within the estimator's error."""

_ENTRY_INDICES = np.arange(ENTRY_COUNT)
_BAND_INDICES = _ENTRY_INDICES[BAND_ENTRIES].reshape(-1, 3).T
_TINY = 1e-30


class CellSample(NamedTuple):
    """Cells of one image or several, in float64."""

    energies: Array
    """`(ENTRY_COUNT, cells)`: the squares of the noise map."""
    brightness: Array
    """`(channels, cells)`."""
    minimum: Array
    """`(channels, images)`: the smallest pixel values."""


def sample_cells(estimate: NoiseEstimate, missing_mask: Array | None = None) -> CellSample:
    """Return evenly spaced cells of `estimate` that can show noise."""
    # Clipping at the maximum hides part of the noise.
    is_unclipped = estimate.brightness.max(axis=0) + MIN_HEADROOM * estimate.level < estimate.planes.max()
    is_valid = estimate.is_informative & (is_unclipped if is_unclipped.any() else True)
    if missing_mask is not None:
        is_valid = is_valid & (compute_cell_means(missing_mask.any(axis=0)) < 0.5)
    rows, columns = (indices[:: len(indices) // MAX_CELL_COUNT | 1] for indices in np.nonzero(is_valid))
    return CellSample(
        np.square(estimate.noise_map[:, rows, columns], dtype=float),
        estimate.brightness[:, rows, columns].astype(float),
        estimate.planes.min(axis=(1, 2))[:, None].astype(float),
    )


def fit_noise_model(samples: Sequence[CellSample]) -> NoiseModel:
    """Return the model of the noise in `samples`, which share their units and have one or three channels."""
    energies, brightness, minimum = (np.concatenate(arrays, axis=1) for arrays in zip(*samples, strict=True))
    channel_count = len(brightness)
    if not energies.any():
        return NoiseModel([ChannelNoise()] * channel_count)
    variances = energies[CHANNEL_ENTRIES][:channel_count] + _TINY
    shape = np.median(energies / variances.mean(axis=0), axis=1)
    covariances, variance_factor = _fit_covariances(shape, channel_count)
    channels = list(map(_fit_variance_line, variances * variance_factor, brightness, minimum.min(axis=1), strict=True))
    sigmas = np.array([channel.read_noise for channel in channels])
    if not any(channel.gain for channel in channels) and np.ptp(np.log(sigmas)) < MAX_WHITE_DEVIATION:
        channels = [ChannelNoise(read_noise=math.sqrt(np.mean(sigmas**2)))] * channel_count
    if covariances is None:
        return NoiseModel(channels)
    correlation = to_lag_table(covariances.mean(axis=0).round(5))
    opponent = [to_lag_table(covariance.round(7)) for covariance in covariances] if channel_count == 3 else None
    return NoiseModel([replace(channel, correlation=correlation) for channel in channels], opponent)


def _fit_covariances(shape: Array, channel_count: int) -> tuple[Array | None, float]:
    """Return the opponent planes' covariances at unit mean variance, or `None` for white noise.

    Also return the variance over the squared level, which excludes the lowest frequencies.
    """
    shape = shape / np.where(channel_count == 1, 3, 1) + _TINY  # Luma is sqrt(3) times a gray plane.
    band_indices = _BAND_INDICES[:channel_count]
    gradient_indices = _ENTRY_INDICES[GRADIENT_ENTRIES]
    # The two finest bands hold 97% of white noise. The others are estimated less precisely, and matter less.
    deviations = np.abs(np.log(shape[band_indices[:, :3]]) / 2) * [1, 1, 0.5]
    if max(deviations.max(), np.ptp(np.log(shape[gradient_indices]) / 2)) < MAX_WHITE_DEVIATION:
        return None, 1.0
    entry_sets = [[*band_indices[0], *gradient_indices], *map(list, band_indices[1:])]
    tables = [fit_covariance(indices, shape[indices]) for indices in entry_sets]
    table_shape = np.max([table.shape for table in tables], axis=0)
    covariances = np.array([np.pad(table, [(0, extra) for extra in table_shape - table.shape]) for table in tables])
    covariances /= covariances[:, 0, 0].mean()
    return covariances, 1 / float(compute_entry_energies(covariances.mean(axis=0))[CHANNEL_ENTRIES][0])


def _fit_variance_line(variances: Array, brightness: Array, minimum: float) -> ChannelNoise:
    """Minimize the absolute log error, in which texture and noise-free regions are outliers."""
    dark, bright = np.quantile(brightness, [0.01, 0.99])
    position = np.clip((brightness - dark) / (bright - dark + _TINY), 0, 1)
    residuals = np.log(variances) - np.log1p(np.expm1(LOG_VARIANCE_RATIOS)[:, None] * position)
    log_dark_variances = np.median(residuals, axis=1)
    errors = np.abs(residuals - log_dark_variances[:, None]).mean(axis=1)
    best_index = int(errors.argmin())
    constant_index = len(errors) // 2
    if errors[constant_index] - errors[best_index] < MIN_LINE_IMPROVEMENT:
        return ChannelNoise(read_noise=math.exp(log_dark_variances[constant_index] / 2))
    dark_variance = math.exp(log_dark_variances[best_index])
    bright_variance = dark_variance * math.exp(LOG_VARIANCE_RATIOS[best_index])
    gain = float((bright_variance - dark_variance) / (bright - dark))
    if gain < 0:
        return ChannelNoise(gain=gain, offset=float(bright), read_noise=math.sqrt(bright_variance))
    # Any offset fits, with its own read noise. Bare photon counts have no variance at the smallest value.
    if abs(dark - dark_variance / gain - minimum) < gain / 2:
        return ChannelNoise(gain=gain, offset=float(minimum))
    return ChannelNoise(gain=gain, offset=float(dark), read_noise=math.sqrt(dark_variance))
