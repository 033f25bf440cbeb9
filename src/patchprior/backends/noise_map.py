"""The noise map: the amplitudes of 17 linear filters' responses to the noise, on a grid of 8x8 cells.

Each amplitude is divided by that of unit white noise, so white RGB noise has its sigma in every entry. Grayscale is
treated as three equal channels.
"""

import numpy as np

from patchprior._utils.typing import Array

CELL_SIZE = 8
LEVEL_SIGMA = 0.8
"""In cells: the Gaussian window over which the level is measured."""
BAND_SIGMAS = 0.0, 0.8, 1.8, 4.0, 10.0
"""Gaussian scales in pixels. Their successive differences are the bands."""
BAND_ENTRIES = slice(0, 12)
"""Four bands, finest first, of three opponent channels."""
CHANNEL_ENTRIES = slice(12, 15)
"""The sum of the bands in red, green and blue."""
GRADIENT_ENTRIES = slice(15, 17)
"""The horizontal and vertical differences of luma."""
ENTRY_COUNT = 17
IS_CHROMA_ENTRY = np.array([False, True, True] * 4 + [False] * 5)


def compute_entry_responses(frequency_y: Array, frequency_x: Array) -> Array:
    """Return each entry's amplitude response on a grid of angular frequencies, with unit mean square."""
    frequency_y, frequency_x = np.meshgrid(frequency_y, frequency_x, indexing="ij")
    lowpass = np.exp(-0.5 * np.square(BAND_SIGMAS)[:, None, None] * (frequency_y**2 + frequency_x**2))
    bands = np.repeat(lowpass[:-1] - lowpass[1:], 3, axis=0)
    gradients = np.abs(np.sin(np.array([frequency_x, frequency_y]) / 2))
    responses = np.concatenate([bands, [1 - lowpass[-1]] * 3, gradients])
    return np.asarray(responses / np.sqrt(np.square(responses).mean(axis=(1, 2), keepdims=True)))
