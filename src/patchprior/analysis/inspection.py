"""All views of one prior, beside those of BM3D and of the blur baseline."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import scipy
from numpy.typing import ArrayLike

from patchprior._utils.errors import InputError
from patchprior._utils.notebook import render_html
from patchprior._utils.parallelism import limit_workers
from patchprior._utils.progress import ProgressCallback, ignore_progress, report_progress
from patchprior._utils.typing import Array
from patchprior._utils.validation import validate_integer, validate_number
from patchprior.analysis.comparison import compare, gaussian_blur
from patchprior.analysis.eigenmodes import Eigenmodes, compute_eigenmodes
from patchprior.analysis.impulse import impulse_response
from patchprior.analysis.probes import PROBES, probe
from patchprior.analysis.result import BASELINE_NAME, Comparison
from patchprior.analysis.sampling import sample_prior
from patchprior.analysis.stable_modes import StableMode, find_stable_mode
from patchprior.image.arrays import as_image_list, crop_center, drop_duplicate_planes, from_planes
from patchprior.image.color import to_gray
from patchprior.image.normalization import UINT8_MAX, NormalizedImage, compute_robust_range
from patchprior.priors.adapters.model import Model
from patchprior.priors.base import Prior
from patchprior.priors.external_nlm import ExternalMeans
from patchprior.priors.provenance import describe_provenance
from patchprior.priors.registry import PRIORS, PriorLike, resolve_prior

REFERENCE_NAME = "bm3d"
MIN_VIEW_SIZE = 16  # Pixels: half of the smallest test pattern.
SAMPLE_COUNT = 3
STABLE_MODE_ITERATIONS_PER_ITERATION = 10
"""Stable modes run this many times as long as the idealization, since they converge more slowly."""
_GRADIENT_SIGMA = 2.0  # Pixels.


class PriorViews(NamedTuple):
    """The views of one prior on the crop of an `Inspection`."""

    impulse_responses: Mapping[str, Array]
    eigenmodes: Eigenmodes
    stable_mode: StableMode
    samples: tuple[Array, ...]


@dataclass(frozen=True, eq=False, repr=False)
class Inspection:
    """The result of `inspect_prior`. In Jupyter it shows its report.

    Attributes
    ----------
    idealizations, test_patterns : Comparison
        Of the image, and of the four test patterns.
    crop, noisy_crop : ndarray
        The image's center, scaled to 0-1, and the noisy copy at which the Jacobians are taken.
    impulse_pixels : mapping
        ``(row, column)`` in `crop`, for ``"edge"`` and ``"flat region"``.
    views : mapping
        For each prior's name, its ``impulse_responses``, ``eigenmodes``, ``stable_mode`` and ``samples``.
    settings : mapping
        The parameters, the hash of the weights and the package versions.

    Examples
    --------
    >>> inspection = patchprior.inspect_prior(patchprior.probe("curves", 32), iterations=1, view_size=16)
    >>> inspection.views["bm3d"].eigenmodes.vectors.shape
    (16, 16, 16)
    """

    idealizations: Comparison
    test_patterns: Comparison
    crop: Array
    noisy_crop: Array
    impulse_pixels: Mapping[str, tuple[int, int]]
    views: Mapping[str, PriorViews]
    settings: Mapping[str, Any]

    def _repr_html_(self) -> str:
        return render_html(self)


def inspect_prior(
    image: ArrayLike,
    prior: PriorLike = "bm3d",
    iterations: int = 50,
    *,
    label: str | None = None,
    view_size: int = 48,
    sigma: float = 25.0,
    scale: float = 1.0,
    fresh_noise: bool = False,
    seed: int = 0,
    data_range: float | None = None,
    device: str | None = None,
    workers: int | None = None,
    progress_callback: ProgressCallback = ignore_progress,
) -> Inspection:
    """Compute every view of a prior, and the same views of BM3D and of a Gaussian blur.

    Parameters
    ----------
    image : array_like
        A clean image, ``(H, W)`` or ``(H, W, C)``, of at least 16x16 pixels.
    prior : str, path-like, Prior or callable
        The denoiser.
    iterations : int
        Of each idealization. A stable mode takes ten times as many.
    label : str, optional
        The prior's name in the result. By default `prior` if that is a string, and otherwise ``"model"``.
    view_size : int
        The height and width of the samples, and of the center crop for impulse responses, eigenmodes and stable
        modes. The test patterns are twice as large.
    sigma : float
        The noise level of the impulse responses and eigenmodes, in 8-bit intensity units over the range of `image`.
    scale, fresh_noise, seed, data_range, device, workers, progress_callback
        As in `idealize`.

    Returns
    -------
    Inspection
        The results.

    Examples
    --------
    >>> inspection = patchprior.inspect_prior(patchprior.probe("curves", 32), "tv", iterations=1, view_size=16)
    >>> list(inspection.views)
    ['tv', 'bm3d', 'Gaussian blur (baseline)']
    """
    validate_integer("view_size", view_size, MIN_VIEW_SIZE, 1024)
    validate_integer("seed", seed, 0)
    validate_number("sigma", sigma, positive=True)
    normalized = NormalizedImage(image)
    crop = _extract_view(normalized, view_size)
    label = label or (prior if isinstance(prior, str) else "model")
    priors = {label: resolve_prior(prior, data_range, device, image)}
    reference_prior = PRIORS[REFERENCE_NAME].to_device(priors[label].get_device())
    if priors[label] != reference_prior:
        priors[REFERENCE_NAME if label != REFERENCE_NAME else f"{REFERENCE_NAME} (default)"] = reference_prior
    noisy_crop = crop + np.asarray(np.random.default_rng(seed).normal(0, sigma / UINT8_MAX, crop.shape), np.float32)
    impulse_pixels = _select_impulse_pixels(crop)

    def compute_views(selected_prior: Prior) -> PriorViews:
        # `impulse_response` measures strength over the range of its own argument.
        low, high = compute_robust_range(crop)
        responses = {
            name: impulse_response(crop, selected_prior, pixel, strength=sigma / (high - low), seed=seed)
            for name, pixel in impulse_pixels.items()
        }
        sample_shape = view_size, view_size, *crop.shape[2:]
        return PriorViews(
            responses,
            compute_eigenmodes(noisy_crop, selected_prior, sigma / UINT8_MAX, seed=seed),
            find_stable_mode(crop, selected_prior, STABLE_MODE_ITERATIONS_PER_ITERATION * iterations),
            tuple(sample_prior(selected_prior, sample_shape, seed + index).image for index in range(SAMPLE_COUNT)),
        )

    run_comparison = functools.partial(
        compare,
        priors=priors,
        iterations=iterations,
        fresh_noise=fresh_noise,
        seed=seed,
        workers=workers,
        progress_callback=progress_callback,
    )
    idealizations = run_comparison({"image": normalized.image}, scale=scale)
    test_patterns = run_comparison(
        {name: probe(name, 2 * view_size) for name in PROBES},
        priors={name: _convert_prior_units(named_prior, normalized, UINT8_MAX) for name, named_prior in priors.items()},
        seeds=1,
    )
    all_priors = priors | {BASELINE_NAME: Model(gaussian_blur)}
    with limit_workers(workers):
        named_priors = report_progress(all_priors.items(), len(all_priors), "Inspecting", progress_callback)
        views = {
            name: compute_views(_convert_prior_units(selected_prior, normalized, 1))
            for name, selected_prior in named_priors
        }
    settings: dict[str, Any] = {
        "iterations": iterations,
        "view_size": view_size,
        "sigma": sigma,
        "scale": scale,
        "fresh_noise": fresh_noise,
        "seed": seed,
    }
    settings |= {f"prior {name}": repr(named_prior) for name, named_prior in priors.items()}
    settings |= describe_provenance(priors)
    return Inspection(idealizations, test_patterns, crop, noisy_crop, impulse_pixels, views, settings)


def _extract_view(normalized: NormalizedImage, size: int) -> Array:
    """Return the central pixels as gray or RGB, with the whole image's robust range mapped to 0-1."""
    planes = drop_duplicate_planes(normalized.planes)
    if len(planes) not in (1, 3) or min(planes.shape[1:]) < MIN_VIEW_SIZE:
        raise InputError(
            f"image must be gray or RGB, of at least {MIN_VIEW_SIZE}x{MIN_VIEW_SIZE} pixels; "
            f"got the shape {normalized.image.shape}"
        )
    crop = crop_center(planes, size)
    if not np.ptp(crop, axis=(1, 2)).any():
        raise InputError(f"the central {size}x{size} pixels of image are constant; crop it, or raise view_size")
    return _map_to_unit_range(crop, planes)


def _map_to_unit_range(planes: Array, reference: Array) -> Array:
    low, high = compute_robust_range(reference)
    return from_planes(((planes - low) / (high - low)).clip(0, 1))


def _convert_prior_units(prior: Prior, normalized: NormalizedImage, white_level: float) -> Prior:
    """Return `prior` for images from 0 to `white_level`. Its range and examples are in the units of `normalized`."""
    if not isinstance(prior, ExternalMeans):
        return prior.with_data_range(white_level)
    reference = drop_duplicate_planes(normalized.planes)
    examples = (NormalizedImage(example, like=normalized).planes for example in as_image_list(prior.examples))
    return replace(prior, examples=[white_level * _map_to_unit_range(planes, reference) for planes in examples])


def _select_impulse_pixels(crop: Array) -> dict[str, tuple[int, int]]:
    """Return the pixels of the largest and the smallest gradient in the central half of `crop`."""
    gray = to_gray(NormalizedImage(crop).planes)
    top, left = (length // 4 for length in gray.shape)
    gradient = scipy.ndimage.gaussian_gradient_magnitude(gray, _GRADIENT_SIGMA)[top:-top, left:-left]
    _, _, flat_position, edge_position = scipy.ndimage.extrema(gradient)
    positions: dict[str, Any] = {"edge": edge_position, "flat region": flat_position}
    return {name: (int(row) + top, int(column) + left) for name, (row, column) in positions.items()}
