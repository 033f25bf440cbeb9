"""Generic noise: white, correlated or multiplicative, on photographs and graphics, or none at all."""

import torch
from torch import Tensor

from patchprior.image.color import OPPONENT_MATRIX
from patchprior.training.synthesis.crops import CropBank
from patchprior.training.synthesis.jpeg import JpegCodec
from patchprior.training.synthesis.sampler import BatchSampler, mix_channels, normalize_std
from patchprior.training.synthesis.textures import add_surface_texture


class AdditiveNoiseSimulator:
    """Adds noise whose level may vary with the channel, the brightness and the position."""

    def __init__(self, sampler: BatchSampler, bank: CropBank) -> None:
        self._sampler = sampler
        self._bank = bank
        self._codec = JpegCodec(sampler)
        self._from_opponent = torch.tensor(OPPONENT_MATRIX.T, device=sampler.device)

    def draw_pairs(self, is_color: Tensor) -> tuple[Tensor, Tensor]:
        """Return noisy and clean RGB images, with three equal channels where `is_color` is false."""
        sampler = self._sampler
        clean = add_surface_texture(sampler, self._bank.draw_crops(sampler, 0.12, 0.3), 0.1)
        clean = torch.where(is_color, clean, clean.mean(1, keepdim=True))
        is_white = sampler.draw_mask(0.5)
        width = sampler.draw_log_uniform(0.35, 3)
        # Enlarging an image blurs the scene along with the noise.
        is_enlarged = sampler.draw_mask(0.35) & ~is_white
        clean = torch.where(is_enlarged, sampler.blur(clean, width * sampler.draw_uniform(0.6, 1.3)), clean)
        white_noise = torch.randn_like(clean)
        noise = torch.where(is_white, white_noise, self._correlate_noise(white_noise, width))
        # Luma-only grain, and chroma noise reduction, leave noise that is nearly achromatic.
        noise = torch.where(
            is_white & sampler.draw_mask(0.3),
            white_noise[:, :1] + torch.randn_like(clean) * sampler.draw_uniform(0, 0.7),
            noise,
        )
        noise = noise * sampler.choose(0.15, sampler.draw_log_uniform(0.4, 1.6, 3), 1)
        sigma = sampler.choose(0.35, sampler.draw_log_uniform(0.04, 0.25), sampler.draw_log_uniform(1.5 / 255, 0.22))
        noise = noise * sigma * sampler.choose(0.35, self._draw_modulation(clean), 1)
        speckle = clean * (torch.exp(white_noise * 2.5 * sigma - (2.5 * sigma) ** 2 / 2) - 1)
        noise = sampler.choose(0.05, speckle, noise)
        noise = torch.where(is_color, noise, noise[:, :1])
        is_noise_free = sampler.draw_mask(0.06) & (sampler.indices < sampler.draw_uniform(0, sampler.size / 2))
        noisy = clean + noise * ~is_noise_free
        return sampler.choose(0.6, self._codec.encode_image(noisy, 0.65, 0.15, 0.9), noisy), clean

    def draw_clean_images(self, is_color: Tensor) -> Tensor:
        """Return RGB images that must pass through unchanged. Some are sharpened, and some are JPEGs."""
        sampler = self._sampler
        clean = add_surface_texture(sampler, self._bank.draw_crops(sampler, 0.2, 0.55), 0.25)
        # Converting after compression would leave traces of chroma, which only clean images would have.
        clean = torch.where(is_color, clean, clean.mean(1, keepdim=True))
        sharpening = sampler.choose(0.3, sampler.draw_uniform(0, 1.2), 0)
        clean = clean + sharpening * (clean - sampler.blur(clean, sampler.draw_uniform(0.5, 1.2)))
        return self._codec.encode_image(clean, 0.6, 0.06, 0.7)

    def _correlate_noise(self, white_noise: Tensor, width: Tensor) -> Tensor:
        sampler = self._sampler
        aspect = sampler.choose(0.2, sampler.draw_log_uniform(0.5, 2), 1)
        # Widely blurred variation over a white floor is more probably a specimen over detector noise.
        white_fraction = sampler.choose(0.35, sampler.draw_log_uniform(0.01, 0.5), 0) * (width < 1)
        response = sampler.compute_gaussian_response(width * aspect, width / aspect)
        # Interpolation kernels have a flatter passband than a Gaussian.
        response = sampler.choose(0.25, 1 - (1 - response) ** 3, response)
        noise = sampler.apply_filter(white_noise, response + white_fraction)
        chroma_gain = sampler.choose(0.6, sampler.draw_log_uniform(0.25, 1.5), 1)
        return normalize_std(
            mix_channels(self._from_opponent, torch.cat([noise[:, :1], noise[:, 1:] * chroma_gain], 1))
        )

    def _draw_modulation(self, clean: Tensor) -> Tensor:
        sampler = self._sampler
        brightness_gain = ((clean.relu() + 0.05) / 0.5) ** sampler.draw_uniform(-0.3, 1)
        ramp = torch.exp((sampler.indices / sampler.size - 0.5) * sampler.draw_uniform(-1.5, 1.5))
        return sampler.choose(0.75, brightness_gain, ramp)
