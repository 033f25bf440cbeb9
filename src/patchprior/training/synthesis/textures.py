"""Stochastic surface textures, such as grass, fabric and stone. They resemble noise but are signal."""

import math

import torch
from torch import Tensor

from patchprior.training.synthesis.sampler import BatchSampler, normalize_std


def add_surface_texture(sampler: BatchSampler, crops: Tensor, probability: float) -> Tensor:
    """Modulate one intensity range of `crops`, or all of it, with an achromatic texture."""
    gray = sampler.blur(crops.mean(1, keepdim=True), sampler.draw_uniform(1, 3))
    standardized = normalize_std(gray - gray.mean((2, 3), keepdim=True))
    region = torch.sigmoid(8 * (standardized * sampler.draw_uniform(-1, 1).sign() + sampler.draw_uniform(-0.5, 3)))
    texture = _draw_relief(sampler, gray)
    amplitude = sampler.choose(probability, sampler.draw_log_uniform(0.03, 0.35), 0)
    tint = 1 + sampler.draw_uniform(-1, 1, 3) * sampler.draw_uniform(0, 0.4)
    return (crops * torch.exp((amplitude * tint * region * normalize_std(texture)).clamp(-3, 3))).clamp(0, 1)


def _draw_relief(sampler: BatchSampler, template: Tensor) -> Tensor:
    """Return a Gaussian scale mixture with a power-law spectrum: unlike noise, it is heavy-tailed and clustered."""
    log_scale = normalize_std(sampler.blur(torch.randn_like(template), sampler.draw_log_uniform(0.8, 6)))
    excitation = torch.randn_like(template) * torch.exp(log_scale * sampler.draw_uniform(0.35, 0.8))
    excitation = excitation + sampler.draw_uniform(-0.7, 0.7) * (excitation.abs() - excitation.abs().mean())
    angle = sampler.draw_uniform(0, math.pi)
    elongation = sampler.draw_log_uniform(1, 2.2)
    major_frequency = (sampler.frequency_x * angle.cos() + sampler.frequency_y * angle.sin()) * elongation
    minor_frequency = (sampler.frequency_y * angle.cos() - sampler.frequency_x * angle.sin()) / elongation
    power_law = (
        major_frequency**2 + minor_frequency**2 + sampler.draw_log_uniform(0.05, 1) ** 2
    ) ** -sampler.draw_uniform(0.15, 0.6)
    optical_sigma = sampler.draw_uniform(0.1, 0.8)
    relief = sampler.apply_filter(
        excitation, power_law * sampler.compute_gaussian_response(optical_sigma, optical_sigma)
    )
    relief = relief - relief.mean((2, 3), keepdim=True)
    shadow = sampler.choose(0.4, sampler.draw_uniform(0, 0.6), 0) * relief.roll(2, 2)
    return relief - shadow
