"""Separable convolution and cubic interpolation."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from patchprior.backends.torch.stencils import pad_edges

_WARP_BORDER = 2  # Pixels: the support of the cubic kernel.


def convolve(planes: Tensor, taps: Sequence[float], stride: int, padding: int) -> Tensor:
    """Add one shifted view for each tap."""
    planes = functional.pad(planes, [padding, len(taps) - 1 - padding] * 2, "replicate")
    for axis in (1, 2):
        first_view, *views = planes.unfold(axis, len(taps), stride).unbind(-1)
        planes = first_view * taps[0]
        for view, tap in zip(views, taps[1:], strict=True):
            planes.add_(view, alpha=tap)
    return planes.contiguous()


def warp(source: Tensor, flow: Tensor) -> Tensor:
    """Gather four rows of four samples."""
    _, height, width = flow.shape
    left, x_weights = _split_displacement(flow[0], torch.arange(width, device=flow.device), width)
    top, y_weights = _split_displacement(flow[1], torch.arange(height, device=flow.device)[:, None], height)
    padded = pad_edges(source, _WARP_BORDER)
    row_stride = padded.shape[2]
    indices = (top * row_stride + left).flatten().expand(len(source), -1)

    def gather_samples(row: int, column: int) -> Tensor:
        start = (_WARP_BORDER + row) * row_stride + _WARP_BORDER + column
        return padded.flatten(1)[:, start:].gather(1, indices).view(-1, height, width)

    rows = [_interpolate([gather_samples(row, column) for column in range(-1, 3)], x_weights) for row in range(-1, 3)]
    return _interpolate(rows, y_weights)


def _split_displacement(displacement: Tensor, coordinates: Tensor, length: int) -> tuple[Tensor, list[Tensor]]:
    """Return the integer position, and the weights of Keys (1981) for the samples at -1, 1 and 2 from it."""
    clamped = displacement.clamp(-coordinates, length - 1 - coordinates)
    whole = clamped.floor()
    t = clamped - whole
    s = 1 - t
    outer = -0.5 * t * s
    position = (coordinates + whole.long()).clamp_(0, length - 1)  # NaN has no integer value.
    return position, [outer * s, t + t * s * (1 - 1.5 * s), outer * t]


def _interpolate(samples: Sequence[Tensor], weights: Sequence[Tensor]) -> Tensor:
    a, b, c, d = samples
    return b + weights[0] * (a - b) + weights[1] * (c - b) + weights[2] * (d - b)
