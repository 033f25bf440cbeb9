"""Nonlinear eigenvectors of a denoiser: images that it changes only in contrast."""

from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import ArrayLike

from patchprior._utils.errors import InputError
from patchprior._utils.parallelism import limit_workers
from patchprior._utils.progress import ProgressCallback, ignore_progress, report_progress
from patchprior._utils.typing import Array, Planes
from patchprior._utils.validation import validate_integer, validate_number
from patchprior.analysis.working_planes import disable_output_check, fill_color_channels, prepare_analysis
from patchprior.image.normalization import UINT8_MAX, compute_robust_range
from patchprior.image.tensors import accept_tensors
from patchprior.priors.registry import PriorLike, resolve_prior

CONVERGENCE_TOLERANCE = 1e-5
"""The relative change of an iteration at which the method stops, near the rounding error of float32."""


@dataclass(frozen=True, eq=False)
class StableMode:
    """The result of `find_stable_mode`.

    Attributes
    ----------
    image : ndarray
        Floats in the input's units, with its mean and variance. They are not clipped.
    history : ndarray
        The Rayleigh quotient of each iteration: the fraction of the contrast that the denoiser preserves.
    residual : float
        The last iteration's change, relative to the image's deviation from its mean. It is 0 at an exact mode.

    Examples
    --------
    >>> mode = patchprior.find_stable_mode(np.eye(8), lambda image: 0.75 * image + 0.1)
    >>> round(mode.value, 2), len(mode.history)
    (0.75, 1)
    """

    image: Array = field(repr=False)
    history: Array = field(repr=False)
    residual: float

    @property
    def value(self) -> float:
        """The eigenvalue: the last Rayleigh quotient."""
        return float(self.history[-1])


@accept_tensors(lambda mode, layout: replace(mode, image=layout.join_images([mode.image])))
def find_stable_mode(
    image: ArrayLike,
    prior: PriorLike,
    iterations: int = 2000,
    *,
    strength: float = 15.0,
    data_range: float | None = None,
    device: str | None = None,
    workers: int | None = None,
    progress_callback: ProgressCallback = ignore_progress,
) -> StableMode:
    """Denoise an image repeatedly, and restore its mean and variance each time: the nonlinear power method.

    Parameters
    ----------
    image : array_like
        The starting point, ``(H, W)`` or ``(H, W, C)``.
    prior : str, path-like, Prior or callable
        The denoiser.
    iterations : int
        The maximum number of calls of the denoiser. The method stops earlier if it converges.
    strength : float
        The prior's sigma, in 8-bit intensity units over the range of `image`.
    data_range, device, workers, progress_callback
        As in `idealize`.

    Returns
    -------
    StableMode
        With ``image``, ``value`` and ``residual``.

    References
    ----------
    Hait-Fraenkel and Gilboa, "Numeric solutions of eigenvalue problems for generic nonlinear operators", 2019.

    Examples
    --------
    >>> mode = patchprior.find_stable_mode(patchprior.probe("curves", 32), "tv", iterations=20)
    >>> bool(mode.history[0] < mode.value < 1)
    True
    """
    validate_integer("iterations", iterations, 1)
    validate_number("strength", strength, positive=True)
    normalized, planes, adapted_prior = prepare_analysis(image, resolve_prior(prior, data_range, device))
    if not np.ptp(planes, axis=(1, 2)).any():
        raise InputError("image is constant, so it has no contrast to preserve; start from a photograph or noise")
    low, high = compute_robust_range(planes)
    sigma = strength / UINT8_MAX * (high - low)
    mode = _subtract_means(planes)
    means = planes - mode
    norm = _compute_norm(mode)
    history = []
    with limit_workers(workers):
        unchecked_prior = disable_output_check(adapted_prior)
        for iteration in report_progress(range(iterations), iterations, "Finding a stable mode", progress_callback):
            current_prior = unchecked_prior if iteration else adapted_prior
            denoised = _subtract_means(current_prior.denoise_tiled((mode + means).astype(np.float32, order="C"), sigma))
            history.append(np.sum(mode * denoised) / norm**2)
            if not denoised.any():
                raise InputError(f"the prior returned a constant image at strength={strength:g}; lower strength")
            previous_mode = mode
            mode = denoised * (norm / _compute_norm(denoised))
            if (residual := _compute_norm(mode - previous_mode) / norm) < CONVERGENCE_TOLERANCE:
                break
    values = normalized.offset + normalized.scale * (mode + means)
    return StableMode(fill_color_channels(normalized.image, values), np.array(history), residual)


def _subtract_means(planes: Planes) -> Array:
    return np.asarray(planes - planes.mean(axis=(1, 2), keepdims=True, dtype=float))


def _compute_norm(planes: Array) -> float:
    """Return the Euclidean norm without BLAS, whose sum depends on the thread count."""
    return float(np.sqrt(np.sum(np.square(planes))))
