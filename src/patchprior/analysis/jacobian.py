"""Products of a denoiser's Jacobian with a vector, by autograd or finite differences."""

import math
import sys
from collections.abc import Callable
from dataclasses import replace
from typing import Literal, NamedTuple

import numpy as np

from patchprior._utils.errors import InputError
from patchprior._utils.typing import Array, Planes
from patchprior.analysis.working_planes import disable_output_check
from patchprior.priors.adapters.model import Model
from patchprior.priors.base import PlaneDenoiser, Prior
from patchprior.priors.bm3d import BM3D

type JacobianMethod = Literal["auto", "autograd", "finite-differences"]
type MatrixVectorProduct = Callable[[Array], Array]

RELATIVE_STEPS = 0.3, 0.03, 0.003, 0.0005
"""The candidate RMS perturbations, in sigmas. Thresholding needs a large one, and a ReLU network a small one."""
ASYMMETRY_PROBE_COUNT = 24
"""Random vectors. Their 276 pairs give a standard error of about 5%."""


class Jacobian(NamedTuple):
    """The derivative of the flattened output planes with respect to the flattened input planes."""

    multiply: MatrixVectorProduct
    size: int
    method: JacobianMethod


def create_jacobian(
    prior: Prior, planes: Planes, sigma: float, method: JacobianMethod, rng: np.random.Generator
) -> Jacobian:
    """Linearize `prior` at `planes`. With `"auto"`, a model that autograd rejects gets finite differences."""
    prior.denoise_tiled(planes, sigma)  # Validates a model's conventions.
    if method == "autograd" and not isinstance(prior, Model):
        raise InputError(f"method='autograd' requires a PyTorch module; got {type(prior).__name__}")
    if method != "finite-differences" and isinstance(prior, Model):
        try:
            return Jacobian(_create_autograd_product(prior, planes, sigma), planes.size, "autograd")
        except InputError:
            if method == "autograd":
                raise
    compute_change = _create_central_difference(disable_output_check(prior), planes, sigma)
    first_probe, second_probe = rng.standard_normal((2, planes.size))

    def compute_additivity_error(multiply: MatrixVectorProduct) -> float:
        error = multiply(first_probe + second_probe) - multiply(first_probe) - multiply(second_probe)
        return float(np.linalg.norm(error))

    products = [_create_product(compute_change, planes.shape, step * sigma) for step in RELATIVE_STEPS]
    return Jacobian(min(products, key=compute_additivity_error), planes.size, "finite-differences")


def _create_central_difference(prior: Prior, planes: Planes, sigma: float) -> Callable[[Planes], Planes]:
    """Return the output's change for an offset of `planes`, with the block matches of the unperturbed image."""

    def create_denoiser(selected_prior: Prior) -> PlaneDenoiser:
        denoise = selected_prior.warm()
        if type(selected_prior).warm is not Prior.warm:
            denoise(planes, sigma)
        return denoise

    # Another caching prior, such as `auto`, expires its matches, and needs a new denoiser for each difference.
    fixed_denoiser = create_denoiser(replace(prior, refresh=sys.maxsize)) if isinstance(prior, BM3D) else None

    def compute_change(offset: Planes) -> Planes:
        denoise = fixed_denoiser or create_denoiser(prior)
        return (denoise(planes + offset, sigma) - denoise(planes - offset, sigma)) / np.float32(2)

    return compute_change


def _create_autograd_product(model: Model, planes: Planes, sigma: float) -> MatrixVectorProduct:
    evaluate_expansion = model.linearize(planes, sigma)
    output = evaluate_expansion(planes)
    # The expansion is affine, so any step is exact, and a large one has the least rounding error.
    return _create_product(lambda offset: evaluate_expansion(planes + offset) - output, planes.shape, 1.0)


def _create_product(
    compute_change: Callable[[Planes], Planes], shape: tuple[int, ...], step: float
) -> MatrixVectorProduct:
    """Return the product that scales each vector to an RMS of `step`, and the output's change back."""

    def multiply(vector: Array) -> Array:
        scale = math.sqrt(np.mean(np.square(vector))) / step or 1.0
        change = compute_change((vector / scale).astype(np.float32).reshape(shape))
        return np.asarray(change.ravel().astype(float) * scale)

    return multiply


def estimate_asymmetry(jacobian: Jacobian, rng: np.random.Generator) -> float:
    """Estimate `|J - J.T| / |J|` in the Frobenius norm. For independent normal u and v, `E (u.T A v)^2 = |A|^2`."""
    probes = rng.standard_normal((ASYMMETRY_PROBE_COUNT, jacobian.size))
    projection = probes @ np.transpose([jacobian.multiply(probe) for probe in probes])
    np.fill_diagonal(projection, 0)
    return float(np.linalg.norm(projection - projection.T) / (np.linalg.norm(projection) or 1))
