"""The super-resolution network. It works at the input's resolution, and is equivariant to scale and offset."""

from torch import Tensor, nn

from patchprior.backends.onnx.network import UPSCALING_FACTORS
from patchprior.backends.torch.filters import ColorTransform, build_lowpass_filter
from patchprior.backends.torch.unet import (
    LevelSpec,
    UNetLevel,
    build_convolution,
    build_residual_head,
    run_mixed_precision,
)

LEVELS = LevelSpec(48, 3, 2), LevelSpec(64, 2, 2), LevelSpec(96, 3, 0)
INPUT_GAIN = 8.0
"""Brings the detail of a 0-1 photograph to about unit amplitude."""


class UpscalingNetwork(nn.Module):
    """Maps `(N, 3, H, W)` RGB, with sides that are multiples of 4, to the outputs of all `UPSCALING_FACTORS`.

    Each scale has `4 * scale**2` channels, in pixel-shuffle order: the RGB residual over bilinear interpolation, then
    the median absolute error of the result.
    """

    def __init__(self) -> None:
        super().__init__()
        width = LEVELS[0].width
        self.to_opponent = ColorTransform()
        self.local_mean = build_lowpass_filter(3, 4, 0.9)
        head = build_residual_head(width, sum(4 * scale**2 for scale in UPSCALING_FACTORS), 1)
        self.body = nn.Sequential(build_convolution(3, width, 3), UNetLevel(LEVELS), head)

    def forward(self, image: Tensor) -> Tensor:
        """Return the packed outputs, in the units of `image`."""
        planes = self.to_opponent(image)
        return run_mixed_precision(self.body, (planes - self.local_mean(planes)) * INPUT_GAIN).float() / INPUT_GAIN
