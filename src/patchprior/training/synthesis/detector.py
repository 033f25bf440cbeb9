"""A scientific detector that images fluorescence, stars or an ordinary scene."""

import torch
from torch import Tensor

from patchprior.training.synthesis.crops import CropBank
from patchprior.training.synthesis.sampler import BatchSampler, normalize_std


class DetectorSimulator:
    """Simulates photon counts, the excess noise of a multiplier, read noise, resampling and 8-bit export."""

    def __init__(self, sampler: BatchSampler, bank: CropBank) -> None:
        self._sampler = sampler
        self._bank = bank

    def draw_pairs(self) -> tuple[Tensor, Tensor]:
        """Return noisy and clean grayscale images."""
        sampler = self._sampler
        photograph = self._bank.draw_crops(sampler, 0.3).mean(1, keepdim=True)
        clean = sampler.choose(0.7, self._render_specimen(photograph), photograph ** sampler.draw_uniform(1, 2.2))
        mean_photons = sampler.choose(0.12, sampler.draw_log_uniform(0.01, 0.5), sampler.draw_log_uniform(0.5, 400))
        mean_photons = sampler.choose(0.15, sampler.draw_log_uniform(400, 50_000), mean_photons)
        photon_scale = mean_photons / clean.mean((1, 2, 3), keepdim=True).clamp(0.01, 1)
        photons = torch.poisson(clean * photon_scale)
        log_gain_variance = (1 + sampler.choose(0.5, sampler.draw_uniform(0, 1), 0) / photons.clamp_min(1)).log()
        signal = photons * torch.exp(log_gain_variance.sqrt() * torch.randn_like(clean) - log_gain_variance / 2)
        read_sigma = sampler.choose(0.75, sampler.draw_log_uniform(0.02, 4), 0) * mean_photons.clamp_max(1)
        noise = (signal + read_sigma * torch.randn_like(clean)) / photon_scale - clean
        width_x = sampler.draw_log_uniform(0.45, 1.2)
        resampled = sampler.apply_filter(
            noise, sampler.compute_gaussian_response(sampler.choose(0.75, width_x, 0), width_x)
        )
        is_resampled = sampler.draw_mask(0.35) & (mean_photons > 1)
        noisy = clean + torch.where(is_resampled, resampled * sampler.draw_uniform(1, 2), noise)
        pedestal = sampler.draw_uniform(0, 0.04)
        is_quantized = sampler.draw_mask(0.4) & (mean_photons > 0.5)
        noisy = torch.where(is_quantized, ((noisy + pedestal).clamp(0, 1) * 255).round() / 255, noisy)
        clean = torch.where(is_quantized, (clean + pedestal).clamp(0, 1), clean)
        return sampler.choose(0.04, clean, noisy), clean

    def _render_specimen(self, photograph: Tensor) -> Tensor:
        """Return band-limited filaments, blobs and point sources on a dark background."""
        sampler = self._sampler
        smooth = sampler.blur(photograph, sampler.draw_log_uniform(0.7, 4))
        edges = torch.hypot(smooth - smooth.roll(1, 2), smooth - smooth.roll(1, 3))
        edges = (edges / (4 * edges.mean((2, 3), keepdim=True) + 1e-4)).clamp_max(1.5)
        blobs = (photograph - photograph.mean((2, 3), keepdim=True) * sampler.draw_uniform(0.3, 1.3)).relu()
        blobs = blobs / (blobs.amax((2, 3), keepdim=True) + 0.02)
        specimen = sampler.choose(0.4, edges, blobs) ** sampler.draw_uniform(0.8, 2)
        specimen = specimen * sampler.choose(0.3, self._bank.draw_crops(sampler, 0)[:, :1], 1)
        is_star_field = sampler.draw_mask(0.12)
        specimen = specimen * sampler.draw_uniform(0.1, 1) * ~is_star_field
        psf_sigma = sampler.draw_log_uniform(0.6, 2.8)
        source_density = sampler.draw_log_uniform(2e-4, 2e-2) * (is_star_field | sampler.draw_mask(0.3))
        flux = 2 * psf_sigma**2 * torch.exp(torch.randn_like(smooth).clamp_max(3) * sampler.draw_uniform(0.3, 2))
        specimen = sampler.blur(specimen + flux * (torch.rand_like(smooth) < source_density), psf_sigma).relu()
        haze = sampler.blur(specimen, sampler.draw_uniform(4, 16)).relu() * sampler.draw_uniform(0, 1) * ~is_star_field
        # Structure below the resolution limit looks like band-limited speckle. It is signal.
        speckle = normalize_std(sampler.blur(torch.randn_like(smooth), psf_sigma.clamp_min(1)))
        speckle_contrast = sampler.choose(0.35, sampler.draw_log_uniform(0.05, 0.6), 0) * ~is_star_field
        background = sampler.draw_log_uniform(0.001, 0.1)
        return (specimen + haze + sampler.choose(0.4, background, 0)) * torch.exp(
            speckle_contrast * speckle
        ) + background
