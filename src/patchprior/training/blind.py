"""Training the noise estimator and the noise remover together, on simulated noise."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from patchprior._utils.typing import Array
from patchprior.backends.noise_map import (
    CELL_SIZE,
    CHANNEL_ENTRIES,
    ENTRY_COUNT,
    IS_CHROMA_ENTRY,
    LEVEL_SIGMA,
    compute_entry_responses,
)
from patchprior.backends.torch.filters import ColorTransform, GaussianBlur, build_lowpass_filter
from patchprior.training.dataset import TrainingSet
from patchprior.training.networks import NetworkModel
from patchprior.training.synthesis.batches import MARGIN, BatchSynthesizer, NoisyBatch
from patchprior.training.synthesis.crops import CropBank

LEVEL_FLOOR = 0.01
"""Noise below this fraction of the regional contrast need not be estimated."""
CLEAN_LEVEL_FLOOR = 1 / 255
"""A clean photograph has about this much noise of its own, so an estimate of that level is no error."""
TOLERATED_OVERESTIMATE = 0.4
"""In log level. Beyond it the error counts twice, since erasing texture is worse than leaving noise."""
ERROR_FLOOR = (1 / 255) ** 2
"""A mean squared error below this earns little further reward."""
TRUE_MAP_PROBABILITY = 0.5
IMPULSE_LOSS_WEIGHT = 60.0
UNCERTAINTY_LOSS_WEIGHT = 0.2
MIN_UNCERTAINTY = 0.03
"""In log level. It keeps the loss bounded where the estimate is exact."""


class NoiseMeter(nn.Module):
    """Computes the noise map of a known noise field, which is the estimator's target."""

    def __init__(self, size: int) -> None:
        super().__init__()
        frequencies = 2 * np.pi * np.fft.fftfreq(size)
        responses = compute_entry_responses(frequencies, frequencies)[..., : size // 2 + 1]
        self.responses = nn.Buffer(torch.tensor(responses, dtype=torch.float32), persistent=False)
        self.to_opponent = ColorTransform()
        self.smooth_level = GaussianBlur(1, LEVEL_SIGMA)
        self.smooth_shape = GaussianBlur(ENTRY_COUNT, 3.0)

    def forward(self, noise: Tensor) -> Tensor:
        """Return the map. The level is resolved finely, and the spectral shape is averaged over a wider window."""
        opponent = torch.fft.rfft2(self.to_opponent(noise))
        spectra = torch.cat([*[opponent] * 4, torch.fft.rfft2(noise), opponent[:, :1], opponent[:, :1]], 1)
        energies = functional.avg_pool2d(torch.fft.irfft2(spectra * self.responses).square(), CELL_SIZE)
        variance = self.smooth_level(energies[:, CHANNEL_ENTRIES].mean(1, keepdim=True))
        shape = self.smooth_shape(energies / (variance + 1e-20))
        shape = shape / (shape[:, CHANNEL_ENTRIES].mean(1, keepdim=True) + 1e-20)
        return torch.sqrt(shape * variance)


class BlindDenoiserModel(NetworkModel):
    """The remover sees the estimated map for most images, so it learns to tolerate the estimator's errors."""

    batch_size = 48
    crop_size = 176
    cpu_crop_size = 80

    def __init__(self, name: str, format_version: int, seed: int) -> None:
        super().__init__(name, format_version, seed)
        self.is_luma_entry = nn.Buffer(torch.tensor(~IS_CHROMA_ENTRY).float()[:, None, None], persistent=False)
        self.regional_mean = build_lowpass_filter(3, 16, 1.5)
        self._synthesizer: BatchSynthesizer | None = None

    def configure_for_cpu(self) -> None:
        """Use small batches."""
        self.batch_size = 16
        self.crop_size = self.cpu_crop_size

    def sample_batch(self, dataset: TrainingSet, rng: np.random.Generator, step: int) -> tuple[Array, ...]:
        """Load the images on the first call. `compute_loss` draws its own batch, on the device."""
        if self._synthesizer is None:
            device = self.is_luma_entry.device
            bank = CropBank(dataset.images, self.crop_size + MARGIN, self.seed, device)
            self._synthesizer = BatchSynthesizer(bank, self.batch_size, self.crop_size, device)
            self.noise_meter = NoiseMeter(self.crop_size).to(device)
        return ()

    def compute_loss(self, *batch: Tensor) -> Tensor:
        """Return the sum of the losses for the noise map, the impulses and the denoised image, on a new batch."""
        assert self._synthesizer is not None
        images = self._synthesizer.draw_batch()
        true_map = self.noise_meter(images.noisy - images.clean)
        estimation_loss, estimated_map = self._compute_estimation_loss(images, true_map)
        use_true_map = torch.rand_like(images.is_color) < TRUE_MAP_PROBABILITY
        return estimation_loss + self._compute_removal_loss(images, torch.where(use_true_map, true_map, estimated_map))

    def _compute_estimation_loss(self, images: NoisyBatch, true_map: Tensor) -> tuple[Tensor, Tensor]:
        """Return the loss for the noise map and the impulses, and the detached map."""
        low = images.corrupted.amin((1, 2, 3), keepdim=True)
        span = (images.corrupted.amax((1, 2, 3), keepdim=True) - low).clamp_min(1e-6)
        estimator = self.network.get_submodule("estimator")
        normalized = (images.corrupted - low) / span
        estimated_map, uncertainty, impulse_logits, contrast = estimator(normalized, images.is_color)
        estimated_map = estimated_map * span
        is_clean = (images.noisy == images.clean).flatten(1).all(1)[:, None, None, None]
        floor = LEVEL_FLOOR * contrast * span + CLEAN_LEVEL_FLOOR * is_clean
        entry_mask = torch.maximum(images.is_color, self.is_luma_entry)
        log_ratios = ((estimated_map + floor) / (true_map + floor)).log()
        level_errors = (log_ratios.abs() + (log_ratios - TOLERATED_OVERESTIMATE).relu()).mean((2, 3), keepdim=True)
        level_loss = ((level_errors * entry_mask).sum(1) / entry_mask.sum(1)).mean()
        # The negative log-likelihood of a Laplace distribution, which is least where its scale is the mean error.
        cell_errors = log_ratios[:, CHANNEL_ENTRIES].mean(1, keepdim=True).abs().detach() + MIN_UNCERTAINTY
        level_loss = level_loss + UNCERTAINTY_LOSS_WEIGHT * (cell_errors / uncertainty + uncertainty.log()).mean()
        impulse_loss = functional.binary_cross_entropy_with_logits(impulse_logits, images.is_impulse.float())
        return level_loss + IMPULSE_LOSS_WEIGHT * impulse_loss, estimated_map.detach()

    def _compute_removal_loss(self, images: NoisyBatch, noise_map: Tensor) -> Tensor:
        """Return the mean log ratio of the squared errors after and before denoising."""
        denoised = self.network.get_submodule("remover")(images.noisy, noise_map, images.is_color)
        # Bright point sources would otherwise dominate an image's error.
        weights = 1 / images.clean[:, :1].abs().clamp_min(1)
        # The remover preserves the regional mean, so the bias of clipped noise is not its error.
        target = images.clean + self.regional_mean((images.noisy - images.clean) * weights)
        before, after = ((weights * (image - target).square()).mean((1, 2, 3)) for image in (images.noisy, denoised))
        return torch.log((after + ERROR_FLOOR) / (before + ERROR_FLOOR)).mean()
