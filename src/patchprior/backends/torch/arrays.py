"""The PyTorch implementation of `ArrayOperations` and `BufferOperations`. A buffer is a contiguous tensor."""

import functools
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from patchprior._utils.typing import Array, Planes, Span
from patchprior.backends.filter_taps import compute_gaussian_taps
from patchprior.backends.torch.devices import activate_device
from patchprior.backends.torch.graphs import GraphedFunction
from patchprior.backends.torch.kernel_protocol import Kernels
from patchprior.backends.torch.stencils import extract_reflected_region, get_constant, pad_edges
from patchprior.image.color import OPPONENT_MATRIX

_DOWNSAMPLING_TAPS = 0.125, 0.375, 0.375, 0.125
_MEDIAN_RADIUS = 2  # Pixels.


class TorchArrayOperations:
    """Storage and linear filters on `device`. The protocols document each method."""

    def __init__(self, device: torch.device, kernels: Kernels) -> None:
        self.device = device
        self.kernels = kernels

    def activate(self) -> AbstractContextManager[None]:
        """Return the context of `activate_device`."""
        return activate_device(self.device)

    def capture_function[F: Callable[..., Any]](self, function: F) -> F:
        """Return a CUDA graph of `function`, if the device and the kernels support one."""
        if self.device.type == "cuda" and self.kernels.is_synchronization_free:
            return cast("F", GraphedFunction(function, self.device))
        return function

    def to_device(self, array: Array | Tensor) -> Tensor:
        """Copy a NumPy array. Copy a tensor only if its device, layout or dtype differs."""
        if isinstance(array, Tensor):
            return array.to(self.device, torch.float32).contiguous()
        return torch.from_numpy(np.array(array, np.float32, order="C")).to(self.device)

    def to_host(self, array: Tensor) -> Planes:
        """Wait for the device, and copy."""
        return array.numpy(force=True)

    def generate_noise(self, shape: Sequence[int], seeds: Sequence[int]) -> Tensor:
        """Use a new generator of the device."""
        (seed,) = np.random.SeedSequence(seeds).generate_state(1, np.uint64).tolist()
        generator = torch.Generator(self.device).manual_seed(seed)
        return torch.randn(shape, generator=generator, dtype=torch.float32, device=self.device)

    def pad_symmetric(self, planes: Tensor, row_padding: Span, column_padding: Span) -> Tensor:
        """Gather rows and columns, since PyTorch has no symmetric padding mode."""
        _, height, width = planes.shape
        row_span = -row_padding[0], height + row_padding[1]
        return extract_reflected_region(planes, row_span, (-column_padding[0], width + column_padding[1]))

    def to_opponent(self, rgb: Tensor) -> Tensor:
        """Multiply by `OPPONENT_MATRIX`."""
        return _mix_channels(OPPONENT_MATRIX, rgb)

    def from_opponent(self, opponent: Tensor) -> Tensor:
        """Multiply by the transpose of `OPPONENT_MATRIX`."""
        return _mix_channels(OPPONENT_MATRIX.T, opponent)

    def upload(self, planes: Array | Tensor) -> Tensor:
        """Copy `planes`."""
        return self.to_device(planes.clone() if isinstance(planes, Tensor) else planes)

    upload_warp_source = upload
    download = to_host

    def get_array(self, buffer: Tensor) -> Tensor:
        """Return `buffer`."""
        return buffer

    def create_constant(self, values: Sequence[float], height: int, width: int) -> Tensor:
        """Broadcast `values`."""
        return self.to_device(np.reshape(values, (-1, 1, 1))).repeat(1, height, width)

    def get_shape(self, buffer: Tensor) -> tuple[int, int, int]:
        """Return the tensor's shape."""
        channel_count, height, width = buffer.shape
        return channel_count, height, width

    def slice_channels(self, buffer: Tensor, start: int, stop: int) -> Tensor:
        """Return a contiguous view."""
        return buffer[start:stop]

    def blur(self, buffer: Tensor, sigma: float) -> Tensor:
        """Run the separable filter. cuDNN's convolution would round to TensorFloat-32."""
        taps = _get_symmetric_taps(sigma)
        return self.kernels.convolve(buffer.contiguous(), taps, 1, len(taps) // 2)

    blur_planes = blur

    def downsample_2x(self, buffer: Tensor) -> Tensor:
        """Run the separable filter with a stride of 2."""
        return self.kernels.convolve(buffer, _DOWNSAMPLING_TAPS, 2, 1)

    def upsample_2x(self, buffer: Tensor, height: int, width: int, gain: float) -> Tensor:
        """Double the size, and crop an odd one."""
        doubled: Tensor = functional.interpolate(buffer[None], scale_factor=2, mode="bilinear")[0]
        cropped = doubled[:, :height, :width]
        return (cropped if gain == 1 else cropped * gain).contiguous()

    def apply_separable_median(self, buffer: Tensor) -> Tensor:
        """Sort windows along each axis."""
        planes = pad_edges(buffer, _MEDIAN_RADIUS)
        for axis in (1, 2):
            planes = planes.unfold(axis, 2 * _MEDIAN_RADIUS + 1, 1).sort(-1).values[..., _MEDIAN_RADIUS]
        return planes.contiguous()


@functools.cache
def _get_symmetric_taps(sigma: float) -> tuple[float, ...]:
    taps = compute_gaussian_taps(sigma).tolist()
    return *taps[:0:-1], *taps


def _mix_channels(matrix: Array, planes: Tensor) -> Tensor:
    """Multiply by broadcasting, since the caller may have enabled TensorFloat-32 for matrix products."""
    weights = get_constant(tuple(map(tuple, matrix.tolist())), planes.device)
    return (weights[:, :, None, None] * planes).sum(1).contiguous()
