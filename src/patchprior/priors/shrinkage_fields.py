"""A cascade of shrinkage fields.

Each stage solves `(fidelity + sum_i F_i^T F_i) x' = fidelity * noisy + sum_i F_i^T shrink_i(F_i x)` by FFT, for the
increment `x' - x`. The tensor `pulls` tabulates the influence functions `response - shrink(response)`, which are
bounded.
"""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import scipy

from patchprior._utils.typing import Array
from patchprior.backends.cpu.filter_bank import FILTER_COUNT, FILTER_SIZE, KNOT_COUNT, compute_tabulated_gradient
from patchprior.priors.learned import LearnedPrior

STAGE_COUNT = 5  # As in Schmidt and Roth 2014.


@dataclass(frozen=True, kw_only=True)
class ShrinkageFields(LearnedPrior):
    """Five half-quadratic stages, each with 24 learned 5x5 filters and shrinkage functions.

    Parameters
    ----------
    weights : path-like, optional
        A file from ``patchprior train shrinkage-fields``. By default, the bundled weights.

    References
    ----------
    Schmidt and Roth, "Shrinkage fields for effective image restoration", CVPR, 2014.

    Examples
    --------
    >>> noisy = np.random.default_rng(0).normal(0.5, 0.1, (32, 32))
    >>> bool(patchprior.ShrinkageFields()(noisy, 0.1).std() < 0.05)
    True
    """

    name: ClassVar = "shrinkage-fields"
    border: ClassVar = 8
    tensor_shapes: ClassVar = {
        "filters": (STAGE_COUNT, FILTER_COUNT, FILTER_SIZE, FILTER_SIZE),
        "pulls": (STAGE_COUNT, FILTER_COUNT, KNOT_COUNT),
        "fidelities": (STAGE_COUNT,),
    }
    strength: ClassVar[float] = 40.0

    def denoise_plane(self, noisy: Array) -> Array:
        """Run the cascade, initialized at `noisy`."""
        height, width = noisy.shape
        fft_shape = scipy.fft.next_fast_len(height, real=True), scipy.fft.next_fast_len(width, real=True)
        stages = zip(self.tensors["filters"], self.tensors["pulls"], self.tensors["fidelities"], strict=True)
        estimate = noisy
        for filters, influence_tables, fidelity in stages:
            residual = fidelity * (noisy - estimate) - compute_tabulated_gradient(estimate, filters, influence_tables)
            spectrum = scipy.fft.rfft2(residual, fft_shape)  # Single-threaded: `workers` changes the rounding.
            spectrum *= 1 / (fidelity + _sum_power_spectra(filters, fft_shape))
            estimate = estimate + scipy.fft.irfft2(spectrum, fft_shape)[:height, :width]
        return estimate


def _sum_power_spectra(filters: Array, fft_shape: tuple[int, int]) -> Array:
    """Return the sum of the filters' power spectra, as the DFT of their summed autocorrelation."""
    lags = np.fft.ifftshift(np.arange(1 - FILTER_SIZE, FILTER_SIZE))
    autocorrelation = np.fft.ifft2(np.sum(np.abs(np.fft.fft2(filters, (len(lags),) * 2)) ** 2, axis=0))
    vertical_dft, horizontal_dft = (
        np.exp(2j * np.pi * np.outer(frequencies, lags)).astype(np.complex64)
        for frequencies in (np.fft.fftfreq(fft_shape[0]), np.fft.rfftfreq(fft_shape[1]))
    )
    return np.asarray((vertical_dft @ autocorrelation @ horizontal_dft.T).real, np.float32)
