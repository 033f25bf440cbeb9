"""Training batches for the blind denoiser: a mixture of all simulators, with banding and impulses."""

from typing import NamedTuple

import torch
from torch import Tensor

from patchprior.training.synthesis.additive import AdditiveNoiseSimulator
from patchprior.training.synthesis.camera import CameraSimulator
from patchprior.training.synthesis.crops import CropBank
from patchprior.training.synthesis.detector import DetectorSimulator
from patchprior.training.synthesis.sampler import BatchSampler

MARGIN = 16
"""Extra pixels that are simulated. Cropping them removes the filters' wraparound, and shifts the JPEG grid."""
MIN_IMPULSE_AMPLITUDE = 0.04
"""In 0-1 intensity. A weaker impulse is not labeled as one."""


class NoisyBatch(NamedTuple):
    """`(N, 3, H, W)` RGB images."""

    clean: Tensor
    noisy: Tensor
    corrupted: Tensor
    """`noisy`, with impulses."""
    is_impulse: Tensor
    is_color: Tensor
    """`(N, 1, 1, 1)`."""


class BatchSynthesizer:
    """Of every 16 images, 5 are from cameras, 3 from detectors, 4 have generic noise, and 4 are clean."""

    def __init__(self, bank: CropBank, batch_size: int, crop_size: int, device: torch.device) -> None:
        self._group_sizes = [sixteenths * batch_size // 16 for sixteenths in (5, 3, 4, 4)]
        camera, detector, additive, noise_free = (
            BatchSampler(group_size, crop_size + MARGIN, device) for group_size in self._group_sizes
        )
        self._camera = CameraSimulator(camera, bank)
        self._detector = DetectorSimulator(detector, bank)
        self._additive = AdditiveNoiseSimulator(additive, bank)
        self._noise_free = AdditiveNoiseSimulator(noise_free, bank)
        self._sampler = BatchSampler(batch_size, crop_size, device)
        color_probabilities = torch.tensor([0.85, 0.0, 0.5, 0.45]).repeat_interleave(torch.tensor(self._group_sizes))
        self._color_probabilities = color_probabilities[:, None, None, None].to(device)

    def draw_batch(self) -> NoisyBatch:
        """Return a new batch."""
        sampler = self._sampler
        is_color = sampler.draw_uniform(0, 1) < self._color_probabilities
        camera_is_color, _, additive_is_color, noise_free_is_color = torch.split(is_color, self._group_sizes)
        noise_free = self._noise_free.draw_clean_images(noise_free_is_color)
        groups = [
            torch.cat(self._camera.draw_pairs(camera_is_color), 1),
            torch.cat(self._detector.draw_pairs(), 1).repeat_interleave(3, 1),
            torch.cat(self._additive.draw_pairs(additive_is_color), 1),
            torch.cat([noise_free, noise_free], 1),
        ]
        noisy, clean = (
            torch.where(is_color, planes, planes.mean(1, keepdim=True))
            for planes in self._crop_margin(torch.cat(groups)).chunk(2, 1)
        )
        noisy = noisy + self._draw_banding(noisy - clean, clean)
        is_transposed = sampler.draw_mask(0.4)
        noisy, clean = (torch.where(is_transposed, planes.mT, planes).contiguous() for planes in (noisy, clean))
        return NoisyBatch(clean, noisy, *self._add_impulses(noisy, clean, is_color), is_color.float())

    def _crop_margin(self, planes: Tensor) -> Tensor:
        sampler = self._sampler
        rows = sampler.draw_uniform(MARGIN / 4, 3 * MARGIN / 4).long() + sampler.indices[:, None]
        columns = sampler.draw_uniform(MARGIN / 4, 3 * MARGIN / 4).long() + sampler.indices
        addresses = (rows * planes.shape[3] + columns).flatten(2).expand(-1, planes.shape[1], -1)
        return planes.flatten(2).gather(2, addresses).view(*planes.shape[:2], sampler.size, sampler.size)

    def _draw_banding(self, noise: Tensor, clean: Tensor) -> Tensor:
        """Return an offset for each row. Its amplitude grows with the noise and with the contrast."""
        sampler = self._sampler
        unit = noise.std((1, 2, 3), keepdim=True) + 0.1 * clean.std((1, 2, 3), keepdim=True).clamp_max(0.2)
        offsets = torch.randn_like(noise[:, :1, :, :1])
        offsets = sampler.choose(0.2, (offsets + offsets.roll(1, 2) + offsets.roll(2, 2)) / 3**0.5, offsets)
        return offsets * unit * sampler.choose(0.07, sampler.draw_log_uniform(0.2, 2.5), 0)

    def _add_impulses(self, noisy: Tensor, clean: Tensor, is_color: Tensor) -> tuple[Tensor, Tensor]:
        """Return `noisy` with hot pixels or salt and pepper, and the mask of those that stand out from the noise."""
        sampler = self._sampler
        variates = torch.rand(3, *noisy.shape, device=noisy.device)
        is_per_channel = is_color & sampler.draw_mask(0.5)
        position_variate, value_variate, sign_variate = torch.where(is_per_channel, variates, variates[:, :, :1])
        noise_sigma = (noisy - clean).square().mean((1, 2, 3), keepdim=True).sqrt()
        is_hot = sampler.draw_mask(0.65)
        density = torch.where(is_hot, sampler.draw_log_uniform(5e-4, 1e-2), sampler.draw_log_uniform(1e-3, 0.25))
        hot_amplitude = (noise_sigma + 0.01) * sampler.draw_log_uniform(8, 300) * (0.3 + value_variate)
        hot_values = sampler.choose(0.3, (noisy + hot_amplitude).clamp_max(1), noisy + hot_amplitude)
        hot_values = torch.where(sampler.draw_mask(0.3) & (sign_variate < 0.3), 0, hot_values)
        values = torch.where(is_hot, hot_values, sampler.choose(0.15, value_variate, sign_variate.round()))
        is_replaced = position_variate < sampler.choose(0.2, density, 0)
        is_impulse = is_replaced & ((values - clean).abs() > MIN_IMPULSE_AMPLITUDE + 3 * noise_sigma)
        return torch.where(is_replaced, values, noisy), is_impulse
