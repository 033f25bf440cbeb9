"""Whether an idealization made the image more plausible to the prior, other than by blurring it."""

import math
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
import scipy

from patchprior._utils.typing import Array, Planes
from patchprior.backends.selection import get_backend
from patchprior.idealization.problem import WorkingImage

VALIDATION_SIGMA = 25.0
"""In 8-bit intensity units over the robust range of the image."""
DETAIL_SIGMA = 1.0
"""In pixels: fine detail is the difference from a Gaussian blur of this sigma."""
CONTROL_BLUR_RANGE = 0.1, 8.0
"""In pixels: the bracket for the sigma of the control's blur. The lower end is the identity in float32."""
CONTROL_BLUR_TOLERANCE = 1e-3
MIN_SQUARED_ERROR = 1e-30
"""Keeps the ratio of two errors defined for a perfect denoiser."""


class _ValidationFields(NamedTuple):
    gain: float
    contrast: float
    folded: float


class Validation(_ValidationFields):
    """The metrics of an idealization, at its working resolution. It unpacks as ``gain, contrast, folded``.

    Attributes
    ----------
    gain : float
        How many dB better the prior denoises the result than the original blurred to the same sharpness.
    contrast : float
        The standard deviation of the result over that of the original.
    folded : float
        The fraction of pixels whose Jacobian determinant is not positive.
    sharpness : float
        The standard deviation of the result's fine detail over that of the original's.
    """

    sharpness: float = math.nan

    def __new__(cls, gain: float, contrast: float, folded: float, sharpness: float = math.nan) -> Self:
        """Store `sharpness` outside the tuple."""
        validation = super().__new__(cls, gain, contrast, folded)
        validation.sharpness = sharpness
        return validation

    def __repr__(self) -> str:
        return f"{super().__repr__().removesuffix(')')}, sharpness={self.sharpness!r})"


def validate_flow(image: WorkingImage, flow: Planes, seed: int) -> Validation:
    """Return all the metrics of `image` warped by the `(2, h, w)` flow."""
    ((gain,),) = compute_matched_gains(image, [flow], [seed]).tolist()
    return Validation(gain, *compute_distortion_metrics(image.planes, flow))


def compute_matched_gains(image: WorkingImage, flows: Sequence[Planes], seeds: Sequence[int]) -> Array:
    """Return the `(seeds, flows)` gains in dB of `image.prior`, each over a control of the same sharpness."""
    sigma = VALIDATION_SIGMA * image.intensity_unit

    def compute_squared_error(clean: Planes, seed: int) -> float:
        noise = np.random.default_rng(seed).normal(0, sigma, clean.shape).astype(np.float32)
        error = image.prior.denoise_tiled(clean + noise, sigma) - clean
        return float(np.mean(np.square(error), dtype=float)) + MIN_SQUARED_ERROR

    gains = np.empty((len(seeds), len(flows)))
    for flow_index, flow in enumerate(flows):
        warped = _warp_planes(image.planes, flow)
        control = blur_to_detail(image.planes, compute_detail(warped))
        ratios = [compute_squared_error(control, seed) / compute_squared_error(warped, seed) for seed in seeds]
        gains[:, flow_index] = 10 * np.log10(ratios)
    return gains


def compute_distortion_metrics(planes: Planes, flow: Planes) -> tuple[float, float, float]:
    """Return the contrast, the folded fraction and the sharpness of `planes` warped by `flow`."""
    warped = _warp_planes(planes, flow)
    original_std = float(planes.std(dtype=float))
    original_detail = compute_detail(planes)
    return (
        float(warped.std(dtype=float)) / original_std if original_std else 1.0,
        float(np.mean(compute_jacobian_determinant(flow) <= 0)),
        compute_detail(warped) / original_detail if original_detail else 1.0,
    )


def compute_detail(planes: Planes) -> float:
    """Return the standard deviation of the fine detail."""
    return float((planes - _blur_planes(planes, DETAIL_SIGMA)).std(dtype=float))


def blur_to_detail(planes: Planes, target_detail: float) -> Planes:
    """Blur `planes` until their detail is `target_detail`. They are never sharpened, which would inflate a gain."""

    def compute_excess(sigma: float) -> float:
        return compute_detail(_blur_planes(planes, sigma)) - target_detail

    min_sigma, max_sigma = CONTROL_BLUR_RANGE
    if compute_excess(min_sigma) <= 0:
        return planes
    widest_blur = _blur_planes(planes, max_sigma)
    if compute_detail(widest_blur) >= target_detail:
        return widest_blur
    return _blur_planes(
        planes, scipy.optimize.brentq(compute_excess, min_sigma, max_sigma, xtol=CONTROL_BLUR_TOLERANCE)
    )


def compute_jacobian_determinant(flow: Planes) -> Array:
    """Return the `(h, w)` area in the original of each warped pixel, by central differences."""
    (du_dy, dv_dy), (du_dx, dv_dx) = (
        np.gradient(flow, axis=axis) if flow.shape[axis] > 1 else np.zeros_like(flow) for axis in (1, 2)
    )
    return np.asarray((1 + du_dx) * (1 + dv_dy) - du_dy * dv_dx)


def _blur_planes(planes: Planes, sigma: float) -> Planes:
    return np.asarray(scipy.ndimage.gaussian_filter(planes, sigma, axes=(1, 2)))


def _warp_planes(planes: Planes, flow: Planes) -> Planes:
    backend = get_backend()
    return np.ascontiguousarray(
        backend.download(backend.warp(backend.upload_warp_source(planes), backend.upload(flow)))
    )
