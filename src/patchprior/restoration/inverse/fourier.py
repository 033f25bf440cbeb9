"""Filtering by FFT. The transforms use one thread, since the thread count would change their rounding."""

from collections.abc import Sequence

import numpy as np
import scipy

from patchprior._utils.typing import Array


class FourierGrid:
    """Real FFTs of planes that are zero-padded to at least `min_shape`."""

    def __init__(self, min_shape: Sequence[int]) -> None:
        self.shape = tuple(scipy.fft.next_fast_len(length, real=True) for length in min_shape)
        self.row_frequencies = np.fft.fftfreq(self.shape[0]).astype(np.float32)[:, None]
        """In cycles per pixel, as is `column_frequencies`."""
        self.column_frequencies = np.fft.rfftfreq(self.shape[1]).astype(np.float32)

    def compute_gradient_power(self) -> Array:
        """Return the squared frequency response of the forward-difference gradient."""
        power: Array = np.sin(np.pi * self.row_frequencies) ** 2 + np.sin(np.pi * self.column_frequencies) ** 2
        return 4 * power

    def transform(self, planes: Array) -> Array:
        """Return the spectrum of each plane."""
        return np.asarray(scipy.fft.rfft2(planes, self.shape))

    def invert(self, spectrum: Array) -> Array:
        """Return the planes of `spectrum`, with the grid's shape."""
        return np.asarray(scipy.fft.irfft2(spectrum, self.shape))

    def filter(self, planes: Array, response: Array) -> Array:
        """Return `planes` after a filter with this frequency `response`."""
        height, width = planes.shape[-2:]
        return self.invert(self.transform(planes) * response)[..., :height, :width]
