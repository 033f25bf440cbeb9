"""The denoising step of idealization, and the calibration of its strength for a user's model."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from patchprior._utils.errors import emit_warning
from patchprior.backends.array_protocol import DeviceArray
from patchprior.backends.selection import get_array_backend
from patchprior.idealization.block_grid import create_iteration_denoiser
from patchprior.idealization.problem import IdealizationSettings, WorkingImage
from patchprior.image.arrays import crop_center
from patchprior.priors.adapters.model import Model
from patchprior.priors.base import Prior
from patchprior.priors.bm3d import BM3D

# Strengths are sigmas in 8-bit intensity units.
NOMINAL_STRENGTH = 25.0
MIN_STRENGTH = 1.0
MAX_STRENGTH = 100.0
MAX_CALIBRATION_SIZE = 768
"""In pixels. A model is calibrated on a center crop of at most this size."""
CALIBRATION_TOLERANCE = 0.05
"""Relative."""
MAX_SEARCH_EVALUATIONS = 7

type IterationDenoiser = Callable[[DeviceArray, int], DeviceArray]


class DenoisingStep(NamedTuple):
    """A denoiser at a fixed strength."""

    strength: float
    denoise: IterationDenoiser
    """Takes planes on the prior's device, and the iteration index."""


def create_denoising_step(image: WorkingImage, settings: IdealizationSettings, strength: float | None) -> DenoisingStep:
    """Return the step at `strength`. By default a model gets the strength at which its RMS change equals BM3D's.

    A model that ignores sigma has its change multiplied by `strength / NOMINAL_STRENGTH` instead.
    """
    planes, intensity_unit, prior = image

    def add_noise(clean: DeviceArray, sigma: float, iteration: int) -> DeviceArray:
        if not settings.fresh_noise:
            return clean
        return clean + get_array_backend(clean).generate_noise(clean.shape, [settings.seed, iteration]) * sigma

    def create_denoiser(selected_prior: Prior, strength: float, gain: float = 1.0) -> IterationDenoiser:
        sigma = float(strength * intensity_unit)
        if selected_prior.get_device() != "cpu":
            selected_prior = selected_prior.specialize(add_noise(planes, sigma, 0), sigma)
        run_prior = create_iteration_denoiser(selected_prior, shifts_grid=not settings.plain)

        def denoise(warped: DeviceArray, iteration: int) -> DeviceArray:
            denoised = run_prior(add_noise(warped, sigma, iteration), sigma, iteration)
            return denoised if gain == 1 else warped + (denoised - warped) * float(gain)

        return denoise

    if not isinstance(prior, Model):
        strength = strength or prior.strength
        return DenoisingStep(strength, create_denoiser(prior, strength))
    crop = crop_center(planes, MAX_CALIBRATION_SIZE)

    def compute_rms_change(selected_prior: Prior, sigma: float) -> float:
        return float(np.sqrt(np.mean(np.square(create_denoiser(selected_prior, sigma)(crop, 0) - crop)))) + 1e-12

    outputs = [prior.denoise_planes(crop, factor * NOMINAL_STRENGTH * intensity_unit) for factor in (1, 2)]
    uses_sigma = not np.allclose(outputs[0], outputs[1], rtol=0, atol=1e-5)
    if strength is None:
        target_change = compute_rms_change(BM3D(), BM3D.strength)
        if uses_sigma:
            strength = search_strength(
                lambda sigma: compute_rms_change(prior, sigma), target_change, CALIBRATION_TOLERANCE
            )
        else:
            strength = NOMINAL_STRENGTH * target_change / compute_rms_change(prior, NOMINAL_STRENGTH)
            strength = min(max(strength, MIN_STRENGTH), MAX_STRENGTH)
        if (uses_sigma and strength == MIN_STRENGTH) or (prior.receives_sigma and strength == MAX_STRENGTH):
            emit_warning(
                f"the strength search ended at its limit, {strength:g}, where the model's change differs from BM3D's; "
                "check that its sigma is a noise level on the scale of value_range, or set strength"
            )
    if uses_sigma:
        return DenoisingStep(strength, create_denoiser(prior, strength))
    return DenoisingStep(strength, create_denoiser(prior, NOMINAL_STRENGTH, strength / NOMINAL_STRENGTH))


def search_strength(compute_value: Callable[[float], float], target_value: float, tolerance: float) -> float:
    """Return the strength at which the increasing `compute_value` is closest to `target_value`, by regula falsi."""
    log_errors: dict[float, float] = {}
    strength = NOMINAL_STRENGTH
    while strength not in log_errors and len(log_errors) < MAX_SEARCH_EVALUATIONS:
        log_errors[strength] = math.log(compute_value(strength) / target_value)
        if abs(log_errors[strength]) <= tolerance:
            break
        strength = round(_propose_strength(log_errors), 2)
    return min(log_errors, key=lambda candidate: abs(log_errors[candidate]))


def _propose_strength(log_errors: dict[float, float]) -> float:
    """Interpolate in log-log space if the root is bracketed, and extrapolate otherwise."""
    lower_bounds = [strength for strength, error in log_errors.items() if error < 0]
    upper_bounds = [strength for strength, error in log_errors.items() if error > 0]
    if lower_bounds and upper_bounds:
        low = max(lower_bounds)
        high = min(upper_bounds)
        return float(low * (high / low) ** (log_errors[low] / (log_errors[low] - log_errors[high])))
    nearest = max(lower_bounds) if lower_bounds else min(upper_bounds)
    return min(max(nearest * math.exp(min(-1.5 * log_errors[nearest], 2)), MIN_STRENGTH), MAX_STRENGTH)
