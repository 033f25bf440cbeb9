"""Idealization of several images by several priors, under one strength selection."""

import functools
import os
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import scipy
from numpy.typing import ArrayLike

from patchprior._utils.errors import InputError
from patchprior._utils.parallelism import limit_workers
from patchprior._utils.progress import ProgressCallback, ignore_progress, report_progress
from patchprior._utils.typing import Image
from patchprior._utils.validation import validate_integer, validate_number
from patchprior.analysis.measurement import measure_runs
from patchprior.analysis.result import BASELINE_NAME, Comparison
from patchprior.idealization.api import idealize
from patchprior.idealization.problem import DEFAULT_ALPHA
from patchprior.idealization.result import Idealization
from patchprior.idealization.strength import MAX_STRENGTH, MIN_STRENGTH, search_strength
from patchprior.image.arrays import as_image, as_image_list
from patchprior.priors.adapters.model import Model
from patchprior.priors.placement import move_to_device
from patchprior.priors.provenance import describe_provenance
from patchprior.priors.registry import PriorLike, resolve_prior

MAX_ANIMATED_IMAGES = 6
"""Only this many images keep their intermediate results."""
BASELINE_BLUR_SIGMA = 1.5
"""In pixels."""
DISPLACEMENT_TOLERANCE = 0.02
"""Relative."""


def gaussian_blur(image: Image) -> Image:
    """Apply the isotropic baseline denoiser, under which any geometric preference is an artifact of the method."""
    return np.asarray(scipy.ndimage.gaussian_filter(image, BASELINE_BLUR_SIGMA, axes=(0, 1)))


def compare(
    images: ArrayLike | Iterable[ArrayLike] | Mapping[str, ArrayLike],
    priors: Iterable[PriorLike] | Mapping[str, PriorLike] = ("tv", "nlm", "bm3d"),
    iterations: int = 50,
    *,
    strength: float | Sequence[float] | None = None,
    displacement: float | None = None,
    seeds: int = 3,
    alpha: float = DEFAULT_ALPHA,
    scale: float = 1.0,
    plain: bool = False,
    fresh_noise: bool = False,
    seed: int = 0,
    data_range: float | None = None,
    device: str | None = None,
    workers: int | None = None,
    progress_callback: ProgressCallback = ignore_progress,
) -> Comparison:
    """Idealize each image with each prior and with a Gaussian blur, and measure how the results differ.

    Parameters
    ----------
    images : array_like, iterable or mapping
        One or more images. The keys of a mapping name them.
    priors : iterable or mapping
        Names, configured priors or denoisers. The keys of a mapping name them.
    iterations : int
        As in `idealize`.
    strength : float or sequence of float, optional
        One sigma for all priors, or several for a sweep, in 8-bit intensity units. By default each prior's own.
    displacement : float, optional
        Search, for each prior and image, for the strength that gives this mean displacement in pixels.
    seeds : int
        The number of noise samples for each gain.
    alpha, scale, plain, fresh_noise, seed, data_range, device, workers
        As in `idealize`.
    progress_callback : callable, optional
        Called with a description, the completed step count and the total. It may raise to cancel.

    Returns
    -------
    Comparison
        The results and their tables.

    Examples
    --------
    >>> patchprior.compare(patchprior.probe("curves", 32), ["tv"], iterations=2, seeds=1).runs
    ['tv', 'Gaussian blur (baseline)']
    """
    validate_integer("seeds", seeds, 1)
    named_images = {name: as_image(image, name) for name, image in _name_images(images).items()}
    named_priors = {name: resolve_prior(prior, data_range) for name, prior in _name_priors(priors).items()}
    if not named_images or not named_priors:
        raise InputError(
            f"images and priors each need at least one item; got {len(named_images)} and {len(named_priors)}"
        )
    named_priors = dict(zip(named_priors, move_to_device(named_priors.values(), device, images), strict=True))
    strengths, strength_selection = _select_strengths(strength, displacement)
    runs = {
        f"{name} at {run_strength:g}" if len(strengths) > 1 else name: (prior, run_strength)
        for name, prior in named_priors.items()
        for run_strength in strengths
    } | {BASELINE_NAME: (Model(gaussian_blur), None)}
    if len(runs) != len(named_priors) * len(strengths) + 1:
        raise InputError(
            f"run names must be unique, and {BASELINE_NAME!r} is the baseline's; "
            f"got the priors {list(named_priors)} at strength={strength}"
        )
    options: dict[str, Any] = {
        "iterations": iterations,
        "alpha": alpha,
        "scale": scale,
        "plain": plain,
        "fresh_noise": fresh_noise,
        "seed": seed,
        "data_range": data_range,
    }
    results = {name: dict[str, Idealization]() for name in named_images}
    jobs = [(index, name, run_name) for index, name in enumerate(named_images) for run_name in runs]
    metrics = []
    with limit_workers(workers):
        for image_index, image_name, run_name in report_progress(jobs, len(jobs), "Comparing", progress_callback):
            prior, run_strength = runs[run_name]
            run = functools.partial(idealize, named_images[image_name], prior, workers=workers, **options)
            result = run(strength=run_strength) if displacement is None else _match_displacement(run, displacement)
            if image_index >= MAX_ANIMATED_IMAGES:
                result = replace(result, intermediate_results=())
            results[image_name][run_name] = result
            if len(results[image_name]) == len(runs):
                image_runs = list(results[image_name].values())
                metrics.append(measure_runs(image_runs, list(named_priors.values()), range(seed, seed + seeds)))
    settings = options | {
        "strength": strength,
        "displacement": displacement,
        "seeds": seeds,
        "device": None if device is None else str(device),
        "workers": workers,
        "pictures": list(named_images),
    }
    settings |= {f"prior {name}": repr(prior) for name, prior in named_priors.items()}
    settings |= describe_provenance(named_priors)
    stacked_metrics = {name: np.array([image_metrics[name] for image_metrics in metrics]) for name in metrics[0]}
    return Comparison(strength_selection, settings, list(named_priors), results, stacked_metrics)


def _name_images(images: Any) -> Mapping[str, ArrayLike]:
    if isinstance(images, Mapping):
        return images
    return {f"image {index}": image for index, image in enumerate(as_image_list(images))}


def _name_priors(priors: Iterable[PriorLike] | Mapping[str, PriorLike]) -> Mapping[str, PriorLike]:
    """Name each prior after its file, function or class, with a counter for duplicates."""
    if isinstance(priors, Mapping):
        return priors
    named_priors = {}
    name_counts = Counter[str]()
    for prior in [priors] if isinstance(priors, str | os.PathLike) or callable(priors) else priors:
        unwrapped = prior.model if isinstance(prior, Model) else prior
        if isinstance(unwrapped, str | os.PathLike):
            name = Path(unwrapped).name
        else:
            name = getattr(unwrapped, "__name__", type(unwrapped).__name__)
        name_counts[name] += 1
        named_priors[name if name_counts[name] == 1 else f"{name} ({name_counts[name]})"] = prior
    return named_priors


def _select_strengths(
    strength: float | Sequence[float] | None, displacement: float | None
) -> tuple[Sequence[float | None], str]:
    """Return the strengths to run each prior at, and a description of the selection."""
    if displacement is not None:
        validate_number("displacement", displacement, positive=True)
        if strength is not None:
            raise InputError(f"strength={strength} and displacement={displacement} are mutually exclusive")
        limits = f"strengths of {MIN_STRENGTH:g} to {MAX_STRENGTH:g}"
        return [None], f"at an equal mean displacement of {displacement:g} px, as nearly as {limits} allow"
    if strength is None:
        return [None], "each at its own strength"
    strengths = list(dict.fromkeys(np.ravel(strength).tolist()))
    for value in strengths or [None]:
        validate_number("strength", value, positive=True)
    formatted = ", ".join(f"{value:g}" for value in strengths)
    description = "over a sweep of sigma:" if len(strengths) > 1 else "at one shared sigma of"
    return strengths, f"{description} {formatted}"


def _match_displacement(run: Callable[..., Idealization], target_displacement: float) -> Idealization:
    """Return `run(strength=...)` at the strength whose mean displacement is closest to `target_displacement`."""
    cached_run = functools.cache(run)

    def compute_displacement(strength: float) -> float:
        return cached_run(strength=strength).history[-1].displacement + 1e-9

    return cached_run(strength=search_strength(compute_displacement, target_displacement, DISPLACEMENT_TOLERANCE))
