"""The impulse response of a denoiser."""

import numpy as np
from numpy.typing import ArrayLike

from patchprior._utils.typing import Array
from patchprior._utils.validation import validate_integer, validate_number
from patchprior.analysis.working_planes import prepare_analysis
from patchprior.image.normalization import UINT8_MAX, compute_robust_range
from patchprior.priors.registry import PriorLike, resolve_prior

NOISE_SAMPLE_COUNT = 4


def impulse_response(
    image: ArrayLike, prior: PriorLike, pixel: tuple[int, int], *, strength: float = 25.0, seed: int = 0
) -> Array:
    """Compute the derivative of the denoised image with respect to one input pixel.

    Parameters
    ----------
    image : array_like
        A clean image, ``(H, W)`` or ``(H, W, C)``.
    prior : str, Prior or callable
        The denoiser.
    pixel : tuple of int
        ``(row, column)``.
    strength : float
        The sigma of the added noise, in 8-bit intensity units over the range of `image`.
    seed : int
        The seed of the noise.

    Returns
    -------
    ndarray
        ``(H, W)``: a central difference, averaged over the channels and four noise samples.

    Examples
    --------
    >>> response = patchprior.impulse_response(patchprior.probe("edges", 32), "tv", (12, 20))
    >>> divmod(int(response.argmax()), 32)
    (12, 20)
    """
    _, planes, adapted_prior = prepare_analysis(image, resolve_prior(prior))
    for name, index, size in zip(("row", "column"), pixel, planes.shape[1:], strict=True):
        validate_integer(f"the pixel's {name}", index, 0, size - 1)
    validate_number("strength", strength, positive=True)
    low, high = compute_robust_range(planes)
    sigma = strength / UINT8_MAX * (high - low or 1)
    impulse = np.zeros_like(planes)
    impulse[:, *pixel] = sigma / 2
    response_sum = np.zeros(planes.shape[1:], np.float32)
    for sample_index in range(NOISE_SAMPLE_COUNT):
        rng = np.random.default_rng([seed, sample_index])
        noisy = planes + np.float32(sigma) * rng.standard_normal(planes.shape, np.float32)
        denoise = adapted_prior.warm()  # Cached block matches keep the two calls on one linear piece.
        response_sum += (denoise(noisy + impulse, sigma) - denoise(noisy - impulse, sigma)).mean(axis=0)
    return response_sum / np.float32(sigma * NOISE_SAMPLE_COUNT)
