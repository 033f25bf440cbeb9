"""Samples from the distribution that a denoiser implies."""

import contextlib
import itertools
import math
from dataclasses import dataclass, field

import numpy as np

from patchprior._utils.errors import InputError
from patchprior._utils.parallelism import limit_workers
from patchprior._utils.progress import ProgressCallback, ignore_progress, report_progress
from patchprior._utils.typing import Array, Planes
from patchprior._utils.validation import validate_integer, validate_number
from patchprior.analysis.working_planes import disable_output_check, fill_color_channels, prepare_analysis
from patchprior.priors.base import Prior
from patchprior.priors.registry import PriorLike, resolve_prior

# Intensities and sigmas are on the scale of 0 to 1.
INITIAL_MEAN = 0.5
INITIAL_SIGMAS = 1.0, 4.0, 16.0, 64.0
"""From Kadkhodaie and Simoncelli's value to about the end of DDPM's schedule."""
FINAL_SIGMA = 0.001
"""A quarter of an 8-bit level."""


@dataclass(frozen=True, eq=False)
class PriorSample:
    """The result of `sample_prior`.

    Attributes
    ----------
    image : ndarray
        float32, with black at 0 and white at 1. It is not clipped.
    initial_sigma : float
        The noise level at which the annealing started.

    Examples
    --------
    >>> patchprior.sample_prior("tv", (16, 16), steps=5).initial_sigma
    1.0
    """

    image: Array = field(repr=False)
    initial_sigma: float


def sample_prior(
    prior: PriorLike,
    shape: tuple[int, ...],
    seed: int = 0,
    *,
    steps: int = 100,
    initial_sigma: float | None = None,
    device: str | None = None,
    workers: int | None = None,
    progress_callback: ProgressCallback = ignore_progress,
) -> PriorSample:
    """Draw an image from a denoiser's implicit prior, by annealed denoising.

    Each step moves toward the denoiser's output and adds less noise back, as sigma falls geometrically. The steps
    integrate the reverse diffusion to second order, so a posterior-mean denoiser gives samples of its prior.

    Parameters
    ----------
    prior : str, path-like, Prior or callable
        The denoiser. One that was trained at a single noise level needs ``Model(..., fixed_sigma=...)``.
    shape : tuple of int
        ``(H, W)`` or ``(H, W, C)``.
    seed : int
        The seed of the noise.
    steps : int
        The number of noise levels, with one call of the denoiser each.
    initial_sigma : float, optional
        The first noise level, on the scale of 0 to 1. By default the one of 1, 4, 16 and 64 at which the denoiser's
        output depends least on the noise.
    device, workers, progress_callback
        As in `idealize`.

    Returns
    -------
    PriorSample
        With ``image``.

    References
    ----------
    Kadkhodaie and Simoncelli, "Stochastic solutions for linear inverse problems using the prior implicit in a
    denoiser", NeurIPS, 2021. Lu et al., "DPM-Solver++", 2022, for the multistep update.

    Examples
    --------
    >>> def denoise_white_process(image, sigma):  # Its standard deviation is 0.2.
    ...     return 0.5 + (image - 0.5) * 0.04 / (0.04 + sigma**2)
    >>> round(float(patchprior.sample_prior(denoise_white_process, (64, 64)).image.std()), 1)
    0.2
    """
    if np.shape(shape) not in ((2,), (3,)):
        raise InputError(f"shape must be (H, W) or (H, W, C); got {shape}")
    for size in shape:
        validate_integer("each size in shape", size, 1)
    validate_integer("seed", seed, 0)
    validate_integer("steps", steps, 2)
    if initial_sigma is not None:
        validate_number("initial_sigma", initial_sigma, positive=True)
        if initial_sigma <= FINAL_SIGMA:
            raise InputError(f"initial_sigma must be above {FINAL_SIGMA}; got {initial_sigma}")
    rng = np.random.default_rng(seed)
    template = np.ones(shape, np.float32)
    normalized, _, adapted_prior = prepare_analysis(template, resolve_prior(prior, data_range=1, device=device))

    def draw_noise() -> Planes:
        return rng.standard_normal(normalized.planes.shape, np.float32)

    with limit_workers(workers):
        unchecked_prior = disable_output_check(adapted_prior)
        noise = draw_noise()
        initial_sigma = initial_sigma or _select_initial_sigma(unchecked_prior, noise)
        sigmas = np.geomspace(initial_sigma, FINAL_SIGMA, steps).tolist()
        noisy = INITIAL_MEAN + sigmas[0] * noise
        previous_estimate = None
        for sigma, next_sigma in report_progress(itertools.pairwise(sigmas), steps - 1, "Sampling", progress_callback):
            estimate = unchecked_prior.denoise_tiled(noisy, sigma)
            midpoint = estimate if previous_estimate is None else 1.5 * estimate - 0.5 * previous_estimate
            step_size = 1 - (next_sigma / sigma) ** 2
            noisy = noisy + step_size * (midpoint - noisy) + next_sigma * math.sqrt(step_size) * draw_noise()
            previous_estimate = estimate
        # At this noise level any denoiser preserves local means, so a model's conventions can be validated.
        planes = adapted_prior.denoise_tiled(noisy, FINAL_SIGMA)
    return PriorSample(fill_color_channels(template, planes), initial_sigma)


def _select_initial_sigma(prior: Prior, noise: Planes) -> float:
    """Return the sigma at which the least noise reaches the output.

    Sampling is exact if the first estimate is independent of the noise. A normalizable prior approaches that at a
    large sigma, whereas a denoiser that preserves low frequencies passes more noise the larger sigma is.
    """

    def compute_response(sigma: float) -> float:
        outputs = [prior.denoise_tiled(INITIAL_MEAN + sign * sigma * noise, sigma) for sign in (1, -1)]
        return float(np.square(outputs[0] - outputs[1], dtype=float).mean())

    responses = {INITIAL_SIGMAS[0]: compute_response(INITIAL_SIGMAS[0])}
    with contextlib.suppress(InputError):  # A network may overflow far outside its training range.
        for sigma in INITIAL_SIGMAS[1:]:
            responses[sigma] = compute_response(sigma)
    return min(responses, key=responses.__getitem__)
