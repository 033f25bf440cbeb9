"""Conversion between covariance tables, power spectra and the entries of a noise map."""

import functools

import numpy as np
import scipy

from patchprior._utils.typing import Array
from patchprior.backends.noise_map import compute_entry_responses
from patchprior.noise.model import LagTable

GRID_SIZE = 96
"""Frequencies along each axis, from 0 to Nyquist. It resolves the coarsest band."""
LAG_COUNT = 14
BLUR_SIGMAS = 0.0, 0.4, 0.5, 0.63, 0.8, 1.0, 1.25, 1.6, 2.0, 2.5, 3.1
"""In pixels. A fitted covariance is a mixture of white noise under these blurs."""
MIN_RELATIVE_ENERGY = 0.01
"""An entry with less than this fraction of the noise's variance is fitted in absolute terms."""
MIN_COVARIANCE = 5e-4
"""Relative to the variance. Trailing lags below it are dropped."""
_GRID_FREQUENCIES = (np.arange(GRID_SIZE) + 0.5) * np.pi / GRID_SIZE


def compute_power_spectrum(covariance: LagTable, shape: tuple[int, ...]) -> Array:
    """Return the variance of each DCT coefficient of a plane with this `shape`."""
    cosines_y, cosines_x = (
        _compute_lag_cosines(np.arange(length) * np.pi / length, lag_count)
        for length, lag_count in zip(shape, np.shape(covariance), strict=True)
    )
    return np.asarray(np.einsum("yl,xl->yx", (cosines_y @ covariance).astype(np.float32), cosines_x.astype(np.float32)))


def compute_entry_energies(covariance: LagTable | Array) -> Array:
    """Return the square of every noise-map entry, for a plane with this covariance."""
    table = np.asarray(covariance)
    return np.asarray(np.maximum(np.tensordot(_compute_lag_responses(*table.shape), table), 0))


def fit_covariance(entry_indices: list[int], energies: Array) -> Array:
    """Return the `[dy][dx]` covariance whose entries `entry_indices` have these squared values."""
    components, component_energies = _build_components()
    weights = 1 / (energies + MIN_RELATIVE_ENERGY * energies.max())
    design = component_energies[:, entry_indices].T * weights[:, None]
    # A ridge on the variances selects the smoothest of the mixtures that fit.
    ridge = 0.05 * np.eye(len(components)) * np.linalg.norm(design, axis=0)
    mixture, _ = scipy.optimize.nnls(np.vstack([design, ridge]), np.pad(energies * weights, (0, len(components))))
    covariance = np.tensordot(mixture, components, 1)
    rows, columns = np.nonzero(np.abs(covariance) >= MIN_COVARIANCE * covariance[0, 0])
    return np.asarray(covariance[: rows.max() + 1, : columns.max() + 1])


def _compute_lag_cosines(frequencies: Array, lag_count: int) -> Array:
    """Return `(frequencies, lags)`: the spectrum of each lag together with its mirror image."""
    lags = np.arange(lag_count)
    return np.asarray(np.cos(np.outer(frequencies, lags)) * np.where(lags, 2, 1))


@functools.cache
def _compute_lag_responses(row_count: int, column_count: int) -> Array:
    """Return `(entries, dy, dx)`: the contribution of each lag of a covariance to each entry's energy."""
    cosines_y, cosines_x = (_compute_lag_cosines(_GRID_FREQUENCIES, count) for count in (row_count, column_count))
    power_responses = np.square(compute_entry_responses(_GRID_FREQUENCIES, _GRID_FREQUENCIES))
    return np.asarray(cosines_y.T @ power_responses @ cosines_x / GRID_SIZE**2)


@functools.cache
def _build_components() -> tuple[Array, Array]:
    """Return the unit-variance covariances of isotropically and anisotropically blurred noise, and their energies."""
    spectra = np.exp(-np.square(np.outer(BLUR_SIGMAS, _GRID_FREQUENCIES)))
    cosines = np.cos(np.outer(_GRID_FREQUENCIES, np.arange(LAG_COUNT)))
    correlations = spectra @ cosines / spectra.sum(axis=1, keepdims=True)
    components = np.array(
        [
            np.outer(correlation_y, correlation_x)
            for index_y, correlation_y in enumerate(correlations)
            for index_x, correlation_x in enumerate(correlations)
            if abs(index_y - index_x) in (0, 3)
        ]
    )
    return components, np.array([compute_entry_energies(component) for component in components])
