"""Fixed linear filters, as modules that export to fast ONNX operators."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from patchprior.image.color import OPPONENT_MATRIX


class ColorTransform(nn.Module):
    """Maps RGB to orthonormal opponent color, or back if `inverse`."""

    def __init__(self, *, inverse: bool = False) -> None:
        super().__init__()
        matrix = torch.tensor(OPPONENT_MATRIX.T if inverse else OPPONENT_MATRIX)
        self.kernel = nn.Buffer(matrix[..., None, None].contiguous(), persistent=False)

    def forward(self, planes: Tensor) -> Tensor:
        """Transform `(N, 3, H, W)` planes."""
        return functional.conv2d(planes, self.kernel)


class GaussianBlur(nn.Module):
    """A separable Gaussian filter, truncated at 3 sigma, with replicated borders."""

    def __init__(self, channel_count: int, sigma: float) -> None:
        super().__init__()
        self.radius = math.ceil(3 * sigma)
        taps = torch.softmax(-0.5 * (torch.arange(-self.radius, self.radius + 1) / sigma) ** 2, 0)
        self.row_kernel = nn.Buffer(taps.repeat(channel_count, 1, 1, 1), persistent=False)
        self.column_kernel = nn.Buffer(self.row_kernel.mT.contiguous(), persistent=False)

    def forward(self, planes: Tensor) -> Tensor:
        """Blur `(N, channel_count, H, W)` planes."""
        planes = functional.pad(planes, [self.radius] * 4, "replicate")
        for kernel in (self.row_kernel, self.column_kernel):
            planes = functional.conv2d(planes, kernel, groups=len(kernel))
        return planes


class SplineUpsampler(nn.Module):
    """Upsamples by an integer factor with a quadratic B-spline, whose result has a continuous gradient."""

    def __init__(self, channel_count: int, factor: int) -> None:
        super().__init__()
        self.channel_count = channel_count
        self.factor = factor
        phase = (torch.arange(factor) + 0.5) / factor - 0.5
        taps = torch.stack([(0.5 - phase) ** 2 / 2, 0.75 - phase**2, (0.5 + phase) ** 2 / 2], 1)
        kernel = torch.einsum("ay,bx->abyx", taps, taps).reshape(-1, 1, 3, 3)
        self.kernel = nn.Buffer(kernel.repeat(channel_count, 1, 1, 1), persistent=False)

    def forward(self, planes: Tensor) -> Tensor:
        """Upsample `(N, channel_count, H, W)` planes."""
        padded = functional.pad(planes, [1] * 4, "replicate")
        return functional.pixel_shuffle(functional.conv2d(padded, self.kernel, groups=self.channel_count), self.factor)


def build_lowpass_filter(channel_count: int, stride: int, sigma: float) -> nn.Sequential:
    """Return a wide low-pass filter that works at `1 / stride` resolution, where its Gaussian has `sigma`."""
    return nn.Sequential(
        nn.AvgPool2d(stride), GaussianBlur(channel_count, sigma), SplineUpsampler(channel_count, stride)
    )
