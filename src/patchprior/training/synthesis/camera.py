"""A color camera with a random sensor and a random processing pipeline."""

import torch
from torch import Tensor
from torch.nn import functional

from patchprior.training.synthesis.crops import CropBank
from patchprior.training.synthesis.jpeg import JpegCodec
from patchprior.training.synthesis.sampler import BatchSampler, mix_channels
from patchprior.training.synthesis.textures import add_surface_texture


class CameraSimulator:
    """Simulates the mosaic, shot and read noise, demosaicing, color, tone, noise reduction, sharpening and JPEG.

    The noisy and the noise-free exposure are stacked on a leading axis, and pass through the same pipeline.
    """

    def __init__(self, sampler: BatchSampler, bank: CropBank) -> None:
        self._sampler = sampler
        self._bank = bank
        self._codec = JpegCodec(sampler)
        self._identity = torch.eye(3, device=sampler.device)
        self._bayer_mask = functional.one_hot(sampler.indices[:, None] % 2 + sampler.indices % 2, 3).permute(2, 0, 1)

    def draw_pairs(self, is_color: Tensor) -> tuple[Tensor, Tensor]:
        """Return noisy and clean RGB images. Those that will be made grayscale often hold a single channel."""
        sampler = self._sampler
        scene = sampler.blur(self._bank.draw_crops(sampler, 0.05), sampler.draw_log_uniform(0.3, 1.8))
        gamma = sampler.draw_uniform(1.8, 2.6)
        exposure = sampler.choose(0.5, sampler.draw_log_uniform(0.08, 1.3), 1)
        radiance = add_surface_texture(sampler, scene, 0.15).clamp_min(1e-4) ** gamma * exposure
        to_sensor, from_sensor = self._draw_color_matrices()
        demosaiced = self._demosaic(self._expose_mosaics(mix_channels(to_sensor, radiance)))
        linear = torch.stack([mix_channels(from_sensor, planes) for planes in demosaiced]).clamp(0, 1)
        toe = sampler.draw_log_uniform(0.001, 0.02)
        encoded = (linear + toe) ** (1 / gamma) - toe ** (1 / gamma)
        encoded = torch.lerp(encoded, encoded.square() * (3 - 2 * encoded), sampler.draw_uniform(0, 0.6))
        noisy, clean = (mix_channels(self._codec.to_ycbcr, planes) for planes in encoded)
        response = self._draw_sharpening_response()
        noisy, clean = (
            mix_channels(self._codec.from_ycbcr, sampler.apply_filter(planes, response)).clamp(0, 1)
            for planes in (clean + self._reduce_noise(noisy - clean, clean), clean)
        )
        pair = torch.stack([self._codec.encode_image(noisy, 0.6), clean])
        channel_mask = sampler.draw_uniform(0, 3).floor() == sampler.indices[:3, None, None]
        pair = torch.where(~is_color & sampler.draw_mask(0.6), (pair * channel_mask).sum(2, keepdim=True), pair)
        return pair[0], pair[1]

    def _draw_color_matrices(self) -> tuple[Tensor, Tensor]:
        """Return the matrix from sRGB primaries to the sensor's, and its inverse."""
        sampler = self._sampler
        crosstalk = sampler.draw_uniform(0, 1, 9).view(-1, 3, 3) * sampler.draw_uniform(0.05, 0.4)[:, 0]
        to_sensor = functional.normalize(self._identity + crosstalk * (1 - self._identity), p=1, dim=2)
        # `torch.linalg.inv` would synchronize with the host.
        adjugate = torch.linalg.cross(to_sensor.roll(-1, 1), to_sensor.roll(-2, 1)).mT
        return to_sensor, adjugate / (to_sensor[:, 0] * adjugate[:, :, 0]).sum(1)[:, None, None]

    def _expose_mosaics(self, radiance: Tensor) -> Tensor:
        """Return the white-balanced mosaic with and without noise."""
        sampler = self._sampler
        white_balance = sampler.draw_uniform(1.2, 2.7, 3) ** (1 - self._identity[1, :, None, None])
        gains = (white_balance * self._bayer_mask).sum(1, keepdim=True)
        mosaic = (radiance * self._bayer_mask).sum(1, keepdim=True)
        shot_gain = sampler.draw_log_uniform(1e-4, 1.5e-2)
        read_sigma = shot_gain * sampler.draw_log_uniform(0.8, 5)
        row_noise = torch.randn_like(mosaic[..., :1]) * sampler.choose(0.2, sampler.draw_log_uniform(0.05, 0.5), 0)
        noise = (shot_gain * mosaic / gains + read_sigma**2).sqrt() * torch.randn_like(mosaic) + row_noise * read_sigma
        mosaics = torch.stack([mosaic + noise * gains, mosaic])
        return sampler.choose(0.5, mosaics.relu(), mosaics)

    def _demosaic(self, mosaics: Tensor) -> Tensor:
        """Interpolate green, linearly or along edges, and then the color differences."""
        sharpness = self._sampler.draw_uniform(0, 1.5).clamp_max(1)
        estimates = []
        gradients = []
        for axis in (-2, -1):
            before = mosaics.roll(1, axis)
            after = mosaics.roll(-1, axis)
            curvature = 2 * mosaics - mosaics.roll(2, axis) - mosaics.roll(-2, axis)
            estimates.append((before + after) / 2 + sharpness * curvature / 4)
            gradients.append(((before - after).abs() + curvature.abs()) ** 2 + 1e-12)
        weight = self._sampler.choose(0.6, gradients[0] / (gradients[0] + gradients[1]), 0.5)
        green = torch.where(self._bayer_mask[1:2] > 0, mosaics, torch.lerp(estimates[0], estimates[1], weight))
        differences = (mosaics - green) * self._bayer_mask
        for axis in (-2, -1):
            differences = differences + (differences.roll(1, axis) + differences.roll(-1, axis)) / 2
        return green + differences

    def _reduce_noise(self, noise: Tensor, clean: Tensor) -> Tensor:
        """Attenuate the high frequencies of YCbCr noise, most in chroma. Edge-preserving filters do less at edges."""
        sampler = self._sampler
        sigmas = torch.cat([sampler.draw_log_uniform(0.5, 1.8), sampler.draw_log_uniform(0.7, 5).repeat(1, 2, 1, 1)], 1)
        chroma_amount = sampler.draw_uniform(0.5, 1.05).clamp_max(1).repeat(1, 2, 1, 1)
        amounts = sampler.choose(0.7, torch.cat([sampler.draw_uniform(0, 1), chroma_amount], 1), 0)
        fine_noise = noise - sampler.blur(noise, sigmas)
        fine_sigma = fine_noise.std((2, 3), keepdim=True) + 1e-6
        luma = clean[:, :1]
        edge_energy = sampler.blur((luma - sampler.blur(luma, sigmas[:, :1])).square(), sigmas[:, :1]).relu()
        edge_sensitivity = sampler.choose(0.5, sampler.draw_log_uniform(0.05, 1), 0)
        flatness = 1 / (1 + edge_sensitivity * edge_energy / fine_sigma[:, :1] ** 2)
        threshold = fine_sigma * sampler.draw_log_uniform(1, 8)
        removed = amounts * fine_noise.clamp(-threshold, threshold)
        return noise - torch.cat([removed[:, :1] * flatness, removed[:, 1:]], 1)

    def _draw_sharpening_response(self) -> Tensor:
        """Return the frequency response of an unsharp mask on luma, and of a slight blur."""
        sampler = self._sampler
        radius = sampler.draw_uniform(0.7, 2)
        amount = sampler.choose(0.6, sampler.draw_uniform(0, 1.5), 0) * self._identity[0, :, None, None]
        softness = sampler.choose(0.5, sampler.draw_uniform(0.3, 0.9), 0)
        unsharp_mask = 1 + amount * (1 - sampler.compute_gaussian_response(radius, radius))
        return unsharp_mask * sampler.compute_gaussian_response(softness, softness)
