"""The generalized Anscombe transform, and its exact unbiased inverse (Mäkitalo and Foi 2013)."""

import math
from functools import cached_property

import numpy as np

from patchprior._utils.typing import Array
from patchprior.noise.model import ChannelNoise

_MAX_TABULATED_PHOTONS = 60
"""Above this count the inverse equals its asymptotic form, to 0.001 photon."""


class AnscombeTransform:
    """Maps a channel to one with unit noise variance, and a denoised one back. The offset maps to 0."""

    def __init__(self, noise: ChannelNoise) -> None:
        self._gain = noise.gain
        self._offset = noise.offset
        self._read_sigma = noise.read_noise / abs(noise.gain)
        self._pedestal = self._read_sigma**2 + 3 / 8

    def forward(self, values: Array) -> Array:
        """Return `values` with their variance stabilized."""
        return math.copysign(1, self._gain) * self._stabilize_counts((values - self._offset) / self._gain)

    def inverse(self, denoised: Array) -> Array:
        """Return the clean values whose noisy realizations have the mean `denoised` after `forward`."""
        means = math.copysign(1, self._gain) * denoised
        photons = self._invert_algebraically(means)
        photons += np.interp(means, *self._bias_table)
        return np.asarray(self._offset + self._gain * photons)

    def _stabilize_counts(self, photons: Array) -> Array:
        """Return `2 sqrt(photons + pedestal)` minus its value at 0, without cancellation. It is linear below 0."""
        return np.asarray(2 * photons / (np.sqrt(np.maximum(photons, 0) + self._pedestal) + math.sqrt(self._pedestal)))

    def _invert_algebraically(self, means: Array) -> Array:
        return np.asarray(means * (math.sqrt(self._pedestal) + np.maximum(means, 0) / 4))

    @cached_property
    def _bias_table(self) -> tuple[Array, Array]:
        """The transform's mean at a grid of photon rates, and the algebraic inverse's bias there."""
        rates = np.linspace(0, math.sqrt(_MAX_TABULATED_PHOTONS), 60) ** 2
        counts = np.arange(2.0 * _MAX_TABULATED_PHOTONS)
        probabilities = np.cumprod(np.column_stack([np.exp(-rates), rates[:, None] / counts[1:]]), axis=1)
        nodes, weights = np.polynomial.hermite_e.hermegauss(25)
        stabilized = self._stabilize_counts(counts[:, None] + self._read_sigma * nodes)
        means = probabilities @ (stabilized @ weights / weights.sum())
        asymptotic_mean = self._stabilize_counts(np.array([_MAX_TABULATED_PHOTONS + 1 + 3 * self._read_sigma]))
        return np.append(means, asymptotic_mean), np.append(rates - self._invert_algebraically(means), 0.25)
