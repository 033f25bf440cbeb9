"""A PyTorch module that wraps a prior."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from patchprior._utils.errors import InputError, PatchpriorError
from patchprior.backends.torch.devices import limit_torch_threads
from patchprior.image.arrays import from_planes, to_planes
from patchprior.image.missing import MIN_FILL_MAGNITUDE
from patchprior.image.normalization import Normalization
from patchprior.noise.units import MAX_SIGMA_TO_RANGE_RATIO, MIN_SIGMA_TO_ESTIMATE_RATIO
from patchprior.priors.base import Prior
from patchprior.priors.device_prior import DevicePrior, call_on_device
from patchprior.priors.placement import move_to_device


class _NonDifferentiableCall(torch.autograd.Function):
    """Keeps a NumPy computation in the autograd graph, so that `backward` raises instead of omitting its gradient."""

    @staticmethod
    def forward(_context: Any, function: Callable[..., Tensor], *arguments: Any) -> Tensor:
        return function(*arguments)

    @staticmethod
    def backward(_context: Any, *_gradients: Tensor) -> None:
        raise NotDifferentiableError("as_torch(prior) has no gradient; detach its input, or use torch.no_grad()")


class NotDifferentiableError(PatchpriorError, RuntimeError):
    """A backward pass reached a prior."""


class TorchDenoiser(nn.Module):
    """A non-differentiable module that applies `prior` to each image of a batch."""

    def __init__(self, prior: Prior, *, follows_input: bool) -> None:
        super().__init__()
        self.prior = prior
        self._follows_input = follows_input
        self._priors_by_device: dict[torch.device, Prior] = {}

    def forward(self, x: Tensor, sigma: float | Tensor, **_: Any) -> Tensor:
        """Denoise `(N, C, H, W)` images with one sigma, or one per image."""
        denoised: Tensor = _NonDifferentiableCall.apply(self._denoise_batch, x, sigma)
        return denoised

    def _denoise_batch(self, x: Tensor, sigma: float | Tensor) -> Tensor:
        sigmas = torch.as_tensor(sigma).cpu().double().numpy(force=True).ravel()  # MPS has no float64.
        if x.ndim != 4 or x.is_complex() or len(sigmas) not in (1, len(x)):
            raise InputError(
                "x must be a real (N, C, H, W) tensor, and sigma must have 1 or N elements; "
                f"got shape {tuple(x.shape)}, dtype {x.dtype} and {len(sigmas)} sigmas"
            )
        if x.device not in self._priors_by_device:
            (self._priors_by_device[x.device],) = move_to_device([self.prior], None, x if self._follows_input else None)
        prior = self._priors_by_device[x.device]
        with limit_torch_threads():
            denoised = torch.empty_like(x, memory_format=torch.contiguous_format)
            batch = x.detach().float()
        group_size = 3 if x.shape[1] == 3 else 1  # No channel is treated as alpha.
        for planes, output, image_sigma in zip(batch, denoised, np.broadcast_to(sigmas, len(x)).tolist(), strict=True):
            for group, group_output in zip(planes.split(group_size), output.split(group_size), strict=True):
                estimate = _denoise_group(prior, group, image_sigma)
                with limit_torch_threads():
                    group_output.copy_(estimate)
        return denoised


def _denoise_group(prior: Prior, planes: Tensor, sigma: float) -> Tensor:
    """Denoise one plane or three RGB planes, without a copy to the host if they need only an affine normalization."""
    is_on_device = isinstance(prior, DevicePrior) and prior.get_device() != "cpu"
    if not is_on_device or (normalization := _find_normalization(planes, sigma)) is None:
        return torch.from_numpy(to_planes(prior(from_planes(planes.numpy(force=True)), sigma)))
    offset = normalization.offset
    scale = normalization.scale

    def denoise(array: Any) -> Any:
        return prior.denoise_tiled((array - offset) / scale, sigma / scale) * scale + offset

    denoised: Tensor = call_on_device(prior.get_device(), denoise, planes)
    return denoised


def _find_normalization(planes: Tensor, sigma: float) -> Normalization | None:
    """Return None for missing values, grayscale stored as RGB or a doubtful `sigma`, which `Prior.__call__` handles."""
    if planes.shape[2] < 2 or planes.numel() == 0:
        return None
    with limit_torch_threads():
        statistics = [*planes.aminmax(), planes.diff().abs().mean(), (planes - planes[0]).abs().amax()]
        minimum, maximum, mean_difference, channel_difference = torch.stack(statistics).tolist()
    has_valid_values = max(-minimum, maximum) < MIN_FILL_MAGNITUDE and (len(planes) == 1 or channel_difference > 0)
    min_sigma = MIN_SIGMA_TO_ESTIMATE_RATIO * mean_difference
    if has_valid_values and min_sigma < sigma <= MAX_SIGMA_TO_RANGE_RATIO * (maximum - minimum) and min_sigma > 0:
        return Normalization.from_range(minimum, maximum, np.float32, sigma)
    return None
