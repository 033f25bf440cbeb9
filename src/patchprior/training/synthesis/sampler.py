"""Random parameters and frequency-domain filters for batches of square crops.

Every operation of the simulators has a fixed shape and no host synchronization, so that a CUDA graph can record it.
"""

import math

import torch
from torch import Tensor


def mix_channels(matrix: Tensor, planes: Tensor) -> Tensor:
    """Multiply each pixel of `(N, C, H, W)` planes by one matrix, or by one for each image."""
    return (matrix @ planes.flatten(2)).view(len(planes), -1, *planes.shape[2:])


def normalize_std(planes: Tensor) -> Tensor:
    """Scale each image to unit standard deviation."""
    return planes / (planes.std((1, 2, 3), keepdim=True) + 1e-12)


class BatchSampler:
    """Draws one parameter for each of `count` images of `size` x `size` pixels. Filters wrap around the borders."""

    def __init__(self, count: int, size: int, device: torch.device) -> None:
        self.count = count
        self.size = size
        self.device = device
        self.indices = torch.arange(size, device=device)
        self.frequency_y = 2 * math.pi * torch.fft.fftfreq(size, device=device)[:, None]
        self.frequency_x = 2 * math.pi * torch.fft.rfftfreq(size, device=device)

    def draw_uniform(self, low: float, high: float, channel_count: int = 1) -> Tensor:
        """Return `(count, channel_count, 1, 1)` uniform values."""
        return torch.empty(self.count, channel_count, 1, 1, device=self.device).uniform_(low, high)

    def draw_log_uniform(self, low: float, high: float, channel_count: int = 1) -> Tensor:
        """Return `(count, channel_count, 1, 1)` log-uniform values."""
        return self.draw_uniform(math.log(low), math.log(high), channel_count).exp()

    def draw_mask(self, probability: float) -> Tensor:
        """Return `(count, 1, 1, 1)` booleans."""
        return self.draw_uniform(0, 1) < probability

    def choose(self, probability: float, selected: Tensor, default: Tensor | float) -> Tensor:
        """Return `selected` for each image with this probability, and `default` otherwise."""
        return torch.where(self.draw_mask(probability), selected, default)

    def compute_gaussian_response(self, sigma_y: Tensor, sigma_x: Tensor) -> Tensor:
        """Return the frequency response of a Gaussian blur."""
        return torch.exp(-0.5 * ((sigma_y * self.frequency_y) ** 2 + (sigma_x * self.frequency_x) ** 2))

    def apply_filter(self, planes: Tensor, response: Tensor) -> Tensor:
        """Multiply the spectrum of `planes` by `response`."""
        filtered: Tensor = torch.fft.irfft2(torch.fft.rfft2(planes) * response, s=planes.shape[2:])
        return filtered

    def blur(self, planes: Tensor, sigma: Tensor) -> Tensor:
        """Apply an isotropic Gaussian blur."""
        return self.apply_filter(planes, self.compute_gaussian_response(sigma, sigma))
