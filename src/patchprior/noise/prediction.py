"""The noise map that a `NoiseModel` predicts for an image."""

import numpy as np

from patchprior._utils.typing import Array, Planes
from patchprior.backends.noise_map import BAND_ENTRIES, CHANNEL_ENTRIES, ENTRY_COUNT, GRADIENT_ENTRIES
from patchprior.image.color import OPPONENT_MATRIX
from patchprior.noise.cells import compute_cell_brightness
from patchprior.noise.model import NoiseModel
from patchprior.noise.spectrum import compute_entry_energies


def predict_noise_map(planes: Planes, noise: NoiseModel) -> Array:
    """Return the noise map that `noise` predicts for one plane or for three RGB planes."""
    channels = noise.broadcast_channels(len(planes))
    brightness = compute_cell_brightness(planes)
    variances = np.square([channel.sigma(plane) for channel, plane in zip(channels, brightness, strict=True)])
    if noise.opponent is None:
        unit_energies = np.array([compute_entry_energies(channel.correlation) for channel in channels])
        rgb_energies = unit_energies[..., None, None] * variances[:, None]
        mixing = np.square(OPPONENT_MATRIX) if len(planes) == 3 else 3 * np.eye(3, 1)
        opponent_energies = np.tensordot(mixing, rgb_energies, 1)
    else:
        unit_energies = np.array([compute_entry_energies(covariance) for covariance in noise.opponent])
        opponent_energies = unit_energies[..., None, None] * variances.mean(axis=0)
        rgb_energies = unit_energies.mean(axis=0)[:, None, None] * variances[:, None]
    energies = np.empty((ENTRY_COUNT, *variances.shape[1:]), np.float32)
    energies[BAND_ENTRIES] = np.concatenate(opponent_energies[:, BAND_ENTRIES][:, ::3].swapaxes(0, 1))
    energies[CHANNEL_ENTRIES] = rgb_energies[:, CHANNEL_ENTRIES.start]
    energies[GRADIENT_ENTRIES] = opponent_energies[0, GRADIENT_ENTRIES]
    return np.sqrt(energies)
