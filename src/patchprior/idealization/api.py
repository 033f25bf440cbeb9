"""The public functions of idealization."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from patchprior._utils.paths import PathLike
from patchprior._utils.progress import ProgressCallback, ignore_progress
from patchprior._utils.validation import validate_integer
from patchprior.flow.warping import convert_flow_to_planes
from patchprior.idealization.problem import DEFAULT_ALPHA, IdealizationProblem, IdealizationSettings
from patchprior.idealization.resampling import compute_step_weights, resize_flow
from patchprior.idealization.result import Idealization, collect_results, generate_results
from patchprior.idealization.state import SolverState
from patchprior.idealization.storage import read_idealization
from patchprior.image.arrays import as_image
from patchprior.image.tensors import accept_tensors
from patchprior.priors.registry import PriorLike, resolve_prior


def idealize(
    image: ArrayLike,
    prior: PriorLike = "bm3d",
    iterations: int = 50,
    *,
    strength: float | None = None,
    alpha: float = DEFAULT_ALPHA,
    scale: float = 1.0,
    mask: ArrayLike | None = None,
    initial_flow: ArrayLike | None = None,
    plain: bool = False,
    fresh_noise: bool = False,
    seed: int = 0,
    data_range: float | None = None,
    device: str | None = None,
    workers: int | None = None,
    progress_callback: ProgressCallback = ignore_progress,
) -> Idealization:
    """Warp an image toward the geometry that a prior finds most plausible.

    Each iteration denoises the warped image, removes the isotropic smoothing from that change, and updates the flow
    so that the warped original follows the remainder. The update descends the sum over the pixels of
    ``(target - warp(image, flow))**2 + alpha * sqrt(|grad flow|**2 + epsilon**2)``.

    Parameters
    ----------
    image : array_like
        ``(H, W)`` or ``(H, W, C)``, or a channels-first tensor. A batch of several gives a list of results.
    prior : str, path-like, Prior or callable
        A name, a weight file, a configured prior, or any denoiser.
    iterations : int
        The step size decays, so the flow converges: 50 iterations give most of the deformation, and fewer stop early.
    strength : float, optional
        The prior's sigma, in 8-bit intensity units over the range of `image`. By default the prior's own, or for a
        model the value at which it changes the image as much as BM3D does.
    alpha : float
        The weight of the flow's smoothness. A higher value gives a smaller deformation.
    scale : float
        Estimate the flow at this fraction of the resolution, and warp the original with it. The deformation is
        ``1 / scale`` times as coarse.
    mask : array_like, optional
        ``(H, W)``. The flow changes only where it is true, or nonzero.
    initial_flow : array_like, optional
        ``(H, W, 2)``: the flow to start from, with a new step schedule. It is resampled to the working resolution,
        and its folds are removed unless `plain` is true. `Idealization.resume` continues a schedule instead.
    plain : bool
        Run the published loop: no smoothing removal, constraint, grid shift or step decay. It usually collapses.
    fresh_noise : bool
        Add new noise before each denoising, for networks that require a noisy input.
    seed : int
        The seed of that noise. Each type of device draws different samples.
    data_range, device, workers
        As in `denoise`.
    progress_callback : callable, optional
        Called with a description, the completed iteration count and the total. It may raise to cancel.

    Returns
    -------
    Idealization
        With ``image``, ``flow``, ``history`` and ``validate()``.

    References
    ----------
    Rott Shaham and Michaeli, "Visualizing Image Priors", ECCV, 2016.

    Examples
    --------
    >>> result = patchprior.idealize(patchprior.probe("corners", 64), "tv", iterations=10)
    >>> result.flow.shape, result.validate().folded
    ((64, 64, 2), 0.0)
    """
    validate_integer("iterations", iterations, 1)
    resolved_prior = resolve_prior(prior, data_range, device, image)

    @accept_tensors(lambda result, layout: replace(result, tensor_layout=layout))
    def idealize_image(image: ArrayLike) -> Idealization:
        results = idealize_rounds(
            image,
            resolved_prior,
            strength=strength,
            alpha=alpha,
            scale=scale,
            mask=mask,
            initial_flow=initial_flow,
            plain=plain,
            fresh_noise=fresh_noise,
            seed=seed,
            workers=workers,
        )
        return collect_results(results, iterations, progress_callback)

    return idealize_image(image)


def idealize_rounds(
    image: ArrayLike,
    prior: PriorLike = "bm3d",
    *,
    strength: float | None = None,
    alpha: float = DEFAULT_ALPHA,
    scale: float = 1.0,
    mask: ArrayLike | None = None,
    initial_flow: ArrayLike | None = None,
    plain: bool = False,
    fresh_noise: bool = False,
    seed: int = 0,
    data_range: float | None = None,
    device: str | None = None,
    workers: int | None = None,
) -> Iterator[Idealization]:
    """Iterate over the results of `idealize`, one for each iteration.

    Parameters
    ----------
    image, prior, strength, alpha, scale, mask, initial_flow, plain, fresh_noise, seed, data_range, device, workers
        As in `idealize`.

    Returns
    -------
    iterator of Idealization
        It is infinite, although the flow converges.

    Examples
    --------
    >>> results = patchprior.idealize_rounds(patchprior.probe("corners", 32), "tv")
    >>> [len(next(results).history) for _ in range(3)]
    [1, 2, 3]
    """
    settings = IdealizationSettings(
        strength=strength, alpha=alpha, scale=scale, plain=plain, fresh_noise=fresh_noise, seed=seed
    )
    original = as_image(image).copy()
    image_size = original.shape[:2]
    working_size = settings.compute_working_size(original)
    step_weights = None if mask is None else compute_step_weights(mask, image_size, working_size)
    if initial_flow is None:
        flow = np.zeros((2, *working_size), np.float32)
    else:
        flow = resize_flow(convert_flow_to_planes("initial_flow", initial_flow, image_size), working_size)
    resolved_prior = resolve_prior(prior, data_range, device, image)
    problem = IdealizationProblem(original, resolved_prior, settings, step_weights, workers)
    return generate_results(problem, SolverState(flow, np.ones((1, *working_size), np.float32), (), strength))


def load_idealization(path: PathLike, prior: PriorLike | None = None, *, workers: int | None = None) -> Idealization:
    """Read a file that `Idealization.save` wrote. Loading runs no code from the file.

    Parameters
    ----------
    path : path-like
        The file.
    prior : str, path-like, Prior or callable, optional
        Replaces the stored prior. The file stores only a built-in prior with its bundled weights, so `validate` and
        `resume` need this for any other.
    workers : int, optional
        The maximum thread count.

    Returns
    -------
    Idealization
        The saved result, without its intermediate results.

    Examples
    --------
    >>> patchprior.idealize(patchprior.probe("curves", 32), "tv", iterations=2).save("curves.npz")
    >>> len(patchprior.load_idealization("curves.npz").resume(3).history)
    5
    """
    return Idealization(*read_idealization(path, None if prior is None else resolve_prior(prior), workers))
