"""Telling a specimen that fills a diffraction-limited frame from widely correlated noise."""

import numpy as np

from patchprior._utils.typing import Array, Planes
from patchprior.backends.noise_map import CHANNEL_ENTRIES, GRADIENT_ENTRIES

MAX_DETECTOR_CORRELATION = 0.72
"""Between adjacent pixels. Demosaicing and resampling on the same grid correlate noise less."""
MIN_SHARP_TAIL_RATIO = 7.0
"""The 99th percentile over the median of the finest detail. It is 3.8 for Gaussian noise, and over 10 with edges."""
MAX_ROW_COUNT = 512


def is_specimen_texture(planes: Planes, noise_map: Array) -> bool:
    """Return whether the noise in `noise_map` is as wide as all detail of a grayscale image.

    Widely correlated noise is identifiable only against sharper edges, or by its chroma. Without either, it cannot be
    told from structure under the same point-spread function, and removing it would erase the specimen.
    """
    if len(planes) != 1:
        return False
    # A gradient entry's energy is the variance of luma, 3 times that of the plane, times 1 minus the correlation.
    relative_energy = np.square(noise_map[GRADIENT_ENTRIES] / (noise_map[CHANNEL_ENTRIES.start] + 1e-15)) / 3
    if 1 - np.median(relative_energy) <= MAX_DETECTOR_CORRELATION:
        return False
    top = max(planes.shape[1] - MAX_ROW_COUNT, 0) // 2
    detail = np.abs(np.diff(np.diff(planes[0, top : top + MAX_ROW_COUNT], 3, axis=0), 3, axis=1))
    return bool(detail.size and np.quantile(detail, 0.99) < MIN_SHARP_TAIL_RATIO * np.median(detail))
