"""Training the super-resolution network on bicubic reductions."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from patchprior._utils.typing import Array
from patchprior.backends.onnx.network import UPSCALING_FACTORS
from patchprior.training.dataset import TrainingSet
from patchprior.training.networks import NetworkModel
from patchprior.training.synthesis.crops import CropBank
from patchprior.training.synthesis.jpeg import JpegCodec
from patchprior.training.synthesis.sampler import BatchSampler

UNCERTAINTY_LOSS_WEIGHT = 0.15
CANDIDATE_COUNT = 2


class UpscalerModel(NetworkModel):
    """Some inputs have noise or JPEG artifacts. The target holds them interpolated, so they are not sharpened."""

    batch_size = 144
    crop_size = 48
    cpu_crop_size = 32

    _bank: CropBank | None = None

    def configure_for_cpu(self) -> None:
        """Use small batches."""
        self.batch_size = 12
        self.crop_size = self.cpu_crop_size

    def sample_batch(self, dataset: TrainingSet, rng: np.random.Generator, step: int) -> tuple[Array, ...]:
        """Load the images on the first call. `compute_loss` draws its own batch, on the device."""
        if self._bank is None:
            device = next(self.parameters()).device
            self._bank = CropBank(dataset.images, self.crop_size * max(UPSCALING_FACTORS), self.seed, device)
            self._sampler = BatchSampler(self.batch_size, self.crop_size, device)
            self._scale_samplers = [
                BatchSampler(self.batch_size // len(UPSCALING_FACTORS), self.crop_size * scale, device)
                for scale in UPSCALING_FACTORS
            ]
            self._codec = JpegCodec(self._sampler)
        return ()

    def compute_loss(self, *batch: Tensor) -> Tensor:
        """Return the mean log RMS error over a new batch, with a term for the predicted uncertainty."""
        originals = []
        for sampler in self._scale_samplers:
            crops = self._draw_detailed_crops(sampler)
            originals.append(sampler.choose(0.15, crops.mean(1, keepdim=True), crops))
        reduced = torch.cat(
            [functional.interpolate(crops, self.crop_size, mode="bicubic", antialias=True) for crops in originals]
        )
        degraded = self._degrade_images(reduced)
        outputs = torch.split(self.network(degraded), [4 * scale**2 for scale in UPSCALING_FACTORS], 1)
        losses = []
        for index, (scale, original, output) in enumerate(zip(UPSCALING_FACTORS, originals, outputs, strict=True)):
            group = slice(index * len(original), (index + 1) * len(original))
            residual, uncertainty = torch.split(functional.pixel_shuffle(output[group], scale), [3, 1], 1)
            artifacts = functional.interpolate((degraded - reduced)[group], scale_factor=scale, mode="bicubic")
            interpolated = functional.interpolate(degraded[group], scale_factor=scale, mode="bilinear")
            squared_error = (interpolated + residual - original - artifacts).square().mean(1, keepdim=True)
            rms_error = (squared_error.mean((1, 2, 3)) + 1e-7).sqrt()
            uncertainty_error = (uncertainty - squared_error.detach().sqrt()).abs().mean((1, 2, 3))
            losses.append((rms_error + UNCERTAINTY_LOSS_WEIGHT * uncertainty_error + 1 / 255).log().mean())
        return torch.stack(losses).mean()

    def _draw_detailed_crops(self, sampler: BatchSampler) -> Tensor:
        """Return the most detailed of several candidates for each crop. Interpolation suffices for smooth ones."""
        assert self._bank is not None
        candidates = torch.stack([self._bank.draw_crops(sampler, 0.03, 0.1) for _ in range(CANDIDATE_COUNT)])
        green = candidates[:, :, 1]
        energies = green.diff(dim=2).square().mean((2, 3)) + green.diff(dim=3).square().mean((2, 3))
        return candidates[energies.argmax(0), torch.arange(sampler.count, device=sampler.device)]

    def _degrade_images(self, images: Tensor) -> Tensor:
        sampler = self._sampler
        noise = torch.randn_like(images)
        noise = sampler.choose(0.4, sampler.blur(noise, sampler.draw_uniform(0.3, 0.8)), noise)
        is_gray = (images[:, :1] == images).flatten(1).all(1)[:, None, None, None]
        noise = torch.where(is_gray | sampler.draw_mask(0.2), noise[:, :1], noise)
        noisy = images + noise * sampler.choose(0.13, sampler.draw_log_uniform(2 / 255, 30 / 255), 0)
        return self._codec.encode_image(noisy, 0.13, 0.1, 2.0)
