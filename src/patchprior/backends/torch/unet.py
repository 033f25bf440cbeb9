"""The residual U-Net that all shipped networks are built from."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn


class LevelSpec(NamedTuple):
    """The size of one U-Net level."""

    width: int
    encoder_block_count: int
    decoder_block_count: int


def build_convolution(in_channels: int, out_channels: int, size: int, stride: int = 1) -> nn.Conv2d:
    """Return a bias-free convolution whose output size is the input size divided by `stride`."""
    return nn.Conv2d(in_channels, out_channels, size, stride, (size - stride) // 2, bias=False)


def build_residual_head(in_channels: int, out_channels: int, size: int) -> nn.Conv2d:
    """Return a zero-initialized convolution, so that training starts from a zero residual."""
    head = build_convolution(in_channels, out_channels, size)
    nn.init.zeros_(head.weight)
    return head


def build_blocks(width: int, block_count: int) -> nn.Sequential:
    """Return `block_count` residual blocks in sequence."""
    return nn.Sequential(*(ResidualBlock(width) for _ in range(block_count)))


def run_mixed_precision(layers: nn.Module, features: Tensor) -> Tensor:
    """Run `layers`. While they train, the layout is channels-last, and on CUDA the type is bfloat16."""
    if not layers.training:
        return torch.as_tensor(layers(features))
    with torch.autocast("cuda", torch.bfloat16, features.is_cuda, cache_enabled=False):
        return torch.as_tensor(layers(features.contiguous(memory_format=torch.channels_last)))


class ResidualBlock(nn.Module):
    """A 3x3 and a 1x1 convolution. For equal time, many such blocks denoise better than fewer with two of 3x3."""

    def __init__(self, width: int) -> None:
        super().__init__()
        # These attribute names, and those of `UNetLevel`, are keys in weight files.
        self.first = build_convolution(width, width, 3)
        self.second = build_convolution(width, width, 1)

    def forward(self, features: Tensor) -> Tensor:
        """Add the block's residual to `features`."""
        residual: Tensor = self.second(self.first(features).relu_())
        return features + residual


class UNetLevel(nn.Module):
    """The first of `levels`, which contains the others, each at half the resolution of the one before."""

    def __init__(self, levels: Sequence[LevelSpec]) -> None:
        super().__init__()
        level, *coarser_levels = levels
        self.down = build_blocks(level.width, level.encoder_block_count)
        self.up = build_blocks(level.width, level.decoder_block_count)
        self.coarser = None
        if coarser_levels:
            coarser_width = coarser_levels[0].width
            self.coarser = nn.Sequential(
                build_convolution(level.width, coarser_width, 2, 2),
                UNetLevel(coarser_levels),
                build_convolution(coarser_width, level.width, 1),
                # Unlike a transposed convolution, this keeps ONNX Runtime in its blocked memory layout.
                nn.Upsample(scale_factor=2),
            )

    def forward(self, features: Tensor) -> Tensor:
        """Return features of the same shape."""
        features = self.down(features)
        output: Tensor = self.up(features if self.coarser is None else features + self.coarser(features))
        return output


def build_guided_network(in_channels: int, out_channels: int, widths: Sequence[int]) -> nn.Sequential:
    """Return the network that corrects an internal estimate. Its levels are at 1/2, 1/4 and 1/8 resolution."""
    levels = [LevelSpec(widths[0], 3, 3), LevelSpec(widths[1], 4, 4), LevelSpec(widths[2], 5, 0)]
    stem = build_convolution(in_channels, widths[0], 4, 2)
    head = build_residual_head(widths[0], 4 * out_channels, 3)
    return nn.Sequential(stem, UNetLevel(levels), head, nn.PixelShuffle(2))
