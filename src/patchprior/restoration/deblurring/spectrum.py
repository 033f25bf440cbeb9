"""The noise level of a blurred image whose kernel is known, from a model of its power spectrum.

A blurred image has little signal near the zeros of its kernel's spectrum, so the power there is noise or the effect
of an inexact kernel. Unlike an estimate from the highest frequencies, this finds noise that demosaicing, resampling or
compression has correlated.
"""

import itertools
import math
from typing import NamedTuple

import numpy as np
import scipy

from patchprior._utils.blas import limit_blas_threads
from patchprior._utils.typing import Array, Planes
from patchprior.restoration.inverse.fourier import FourierGrid

MIN_WINDOW_SIZE = 256
"""In pixels. A larger kernel gets `WINDOW_TO_KERNEL_RATIO` times its size, so that its zeros are resolved."""
WINDOW_TO_KERNEL_RATIO = 4
MAX_WINDOWS_PER_AXIS = 6
FREQUENCY_STRIDE = 3
"""The fit reads every third frequency, since the Hann window correlates adjacent ones."""
MIN_FREQUENCY = 0.02
"""In cycles per pixel, as are the next two values. Lower frequencies say nothing about the noise."""
REFERENCE_FREQUENCY = 0.1
CORRELATED_NOISE_BANDWIDTH = 0.18
"""The standard deviation of the Gaussian spectrum of correlated noise. Empirical."""
MIN_NOISE_RATIO = 1e-3
"""Of the noise's standard deviation to the image's. It bounds the condition number for float32."""

_INITIAL_SCENE_COEFFICIENTS = 0, -2.5, 0, 0, 0, 0
_SCENE_BOUNDS = (-20, 10), (-4, -1), (-15, 0), (-3, 3), (-3, 3), (-3, 3)
"""Of the coefficients of `_compute_scene_features`. They cover photographs."""
_NOISE_BOUNDS = (2 * math.log(MIN_NOISE_RATIO), 1), (-20, 2)
"""Of the log power of the white and of the correlated noise, for an image of unit variance."""


class NoiseLevels(NamedTuple):
    """Standard deviations, in the units of the planes."""

    noise_sigma: float
    """Of white noise with the power that the image's noise has at low frequencies."""
    wiener_error: float
    """The expected RMS error of a Wiener filter: the error that the prior starts from."""


class _Periodogram(NamedTuple):
    """Vectors with one entry for each sampled frequency."""

    image_power: Array
    kernel_power: Array
    frequency: Array
    angle: Array


def estimate_noise_levels(planes: Planes, kernel: Array, noise_sigma: float | None = None) -> NoiseLevels:
    """Fit `scene * kernel_power + white + correlated` to the spectrum of `planes`, which are not constant.

    A given `noise_sigma` replaces the fitted noise.
    """
    unit = float(planes.std(dtype=np.float64))
    periodogram = _compute_periodogram(planes, kernel, unit)
    scene_power, noise_power = _fit_powers(periodogram)
    if noise_sigma is not None:
        noise_power = max(noise_sigma / unit, MIN_NOISE_RATIO) ** 2
    error_power = scene_power * noise_power / (scene_power * periodogram.kernel_power + noise_power)
    return NoiseLevels(unit * math.sqrt(noise_power), unit * math.sqrt(error_power.mean()))


def _compute_periodogram(planes: Planes, kernel: Array, unit: float) -> _Periodogram:
    """Return Welch's estimate for `planes / unit`, and the kernel's power as the same window smooths it."""
    max_size = max(MIN_WINDOW_SIZE, WINDOW_TO_KERNEL_RATIO * max(kernel.shape))
    height, width = (min(length, max_size) for length in planes.shape[1:])
    grid = FourierGrid((max(height, 2 * kernel.shape[0], 2), max(width, 2 * kernel.shape[1], 2)))
    window = np.outer(np.hanning(height + 2)[1:-1], np.hanning(width + 2)[1:-1])
    window /= math.sqrt(np.square(window).sum())

    def compute_power(values: Array) -> Array:
        return np.asarray(np.square(np.abs(grid.transform(values))))

    def list_offsets(length: int, size: int) -> list[int]:
        count = min(math.ceil(2 * (length - size) / size) + 1, MAX_WINDOWS_PER_AXIS)
        return [round(offset) for offset in np.linspace(0, length - size, count)]

    corners = itertools.product(*map(list_offsets, planes.shape[1:], (height, width), strict=True))
    tiles = [plane[top : top + height, left : left + width] for top, left in corners for plane in planes]
    image_power = sum(compute_power((tile - tile.mean()) * window) for tile in tiles) / (len(tiles) * unit**2)
    kernel_power = grid.transform(grid.invert(compute_power(kernel)) * grid.invert(compute_power(window))).real
    frequency = np.hypot(grid.row_frequencies, grid.column_frequencies)
    angle = np.arctan2(grid.row_frequencies, grid.column_frequencies)
    samples = np.stack([image_power, np.maximum(kernel_power, 0), frequency, angle])[:, frequency >= MIN_FREQUENCY]
    return _Periodogram(*samples[:, ::FREQUENCY_STRIDE])


def _compute_scene_features(frequency: Array, angle: Array) -> Array:
    """Return the basis of the scene's log power: a power law, an optical roll-off and an anisotropy."""
    radial_features = np.ones_like(frequency), np.log(frequency / REFERENCE_FREQUENCY), frequency**2
    return np.stack([*radial_features, np.cos(2 * angle), np.sin(2 * angle), np.cos(4 * angle)])


def _fit_powers(periodogram: _Periodogram) -> tuple[Array, float]:
    """Maximize Whittle's likelihood. Return the scene's power at each frequency, and the noise's peak power."""
    image_power, kernel_power, frequency, angle = periodogram
    features = _compute_scene_features(frequency, angle)
    noise_shapes = np.stack([np.ones_like(frequency), np.exp(-0.5 * (frequency / CORRELATED_NOISE_BANDWIDTH) ** 2)])
    weights = 1 / frequency / np.sum(1 / frequency)  # Each radius has the same total weight.

    def compute_loss_and_gradient(parameters: Array) -> tuple[float, Array]:
        signal_power = np.exp(parameters[:-2] @ features) * kernel_power
        noise_powers = np.exp(parameters[-2:, None]) * noise_shapes
        model_power = signal_power + noise_powers.sum(axis=0)
        derivative = weights * (1 - image_power / model_power) / model_power
        loss = weights @ (np.log(model_power) + image_power / model_power)
        return float(loss), np.concatenate([features @ (derivative * signal_power), noise_powers @ derivative])

    log_noise_power = math.log(np.median(image_power) + MIN_NOISE_RATIO**2)
    initial_parameters = np.array([*_INITIAL_SCENE_COEFFICIENTS, log_noise_power, log_noise_power - 1])
    with limit_blas_threads():
        parameters = scipy.optimize.minimize(
            compute_loss_and_gradient,
            initial_parameters,
            jac=True,
            method="L-BFGS-B",
            bounds=[*_SCENE_BOUNDS, *_NOISE_BOUNDS],
        ).x
        return np.exp(parameters[:-2] @ features), float(np.exp(parameters[-2:]).sum())
