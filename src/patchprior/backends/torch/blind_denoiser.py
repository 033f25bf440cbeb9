"""The blind denoiser: one network estimates a noise map, and another removes the noise that a map describes.

Images are `(N, 3, H, W)` RGB, with sides that are multiples of 16. `is_color` is `(N, 1, 1, 1)`; where it is 0, the
three channels are equal. Both networks normalize by local contrast, so they are equivariant to scale and offset.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

from patchprior.backends.noise_map import CELL_SIZE, CHANNEL_ENTRIES, ENTRY_COUNT, IS_CHROMA_ENTRY
from patchprior.backends.torch.filters import ColorTransform, GaussianBlur, SplineUpsampler, build_lowpass_filter
from patchprior.backends.torch.unet import (
    LevelSpec,
    ResidualBlock,
    UNetLevel,
    build_blocks,
    build_convolution,
    build_residual_head,
    run_mixed_precision,
)

MIN_VARIANCE = 1e-13
"""In squared image ranges. It keeps float32 rounding from being normalized to unit contrast."""
CONTRAST_KNEE = 8.0
"""In noise levels. The remover's input is compressed above this contrast."""
MAX_RESIDUAL = 16.0
"""In noise levels: the largest change of a pixel."""
REMOVER_LEVELS = LevelSpec(32, 2, 2), LevelSpec(64, 3, 3), LevelSpec(112, 2, 2), LevelSpec(160, 3, 0)


class OpponentInput(nn.Module):
    """Converts RGB to opponent color. A grayscale image gets exactly zero chroma."""

    def __init__(self) -> None:
        super().__init__()
        self.transform = ColorTransform()
        self.is_luma = nn.Buffer(torch.eye(3)[0, :, None, None].contiguous(), persistent=False)

    def forward(self, image: Tensor, is_color: Tensor) -> tuple[Tensor, Tensor]:
        """Return the opponent planes and the mask of those in use."""
        channel_mask = torch.maximum(is_color, self.is_luma)
        return self.transform(image) * channel_mask, channel_mask


class ContextBlock(nn.Module):
    """Shares evidence over a window of 15x15 features."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.encode = nn.Conv2d(width, width, 1)
        self.mix = nn.Conv2d(2 * width, width, 1)
        self.project = build_convolution(width, width, 1)

    def forward(self, features: Tensor) -> Tensor:
        """Add the block's residual to `features`."""
        context = self.encode(features).relu_()
        for size, padding in (((1, 15), (0, 7)), ((15, 1), (7, 0))):
            context = functional.avg_pool2d(context, size, 1, padding, count_include_pad=False)
        residual: Tensor = self.project(self.mix(torch.cat([features, context], 1)).relu_())
        return features + residual


class NoiseEstimator(nn.Module):
    """Predicts the noise map, and which samples are impulses."""

    def __init__(self) -> None:
        super().__init__()
        self.to_opponent = OpponentInput()
        self.local_mean = build_lowpass_filter(3, 4, 0.7)
        self.upsample_gains = SplineUpsampler(2, 4)
        self.regional_mean = GaussianBlur(2, 4.0)
        self.stem = nn.Sequential(nn.Conv2d(6, 32, 4, 2, 1), ResidualBlock(32))
        self.downsample = build_convolution(32, 48, 2, 2)
        self.embed_statistics = nn.Conv2d(4, 48, 1)
        self.encoder = nn.Sequential(build_blocks(48, 2), build_convolution(48, 64, 2, 2), build_blocks(64, 2))
        self.context = nn.Sequential(
            build_convolution(64, 96, 2, 2),
            ResidualBlock(96),
            ContextBlock(96),
            ResidualBlock(96),
            ContextBlock(96),
            build_convolution(96, 64, 1),
            nn.Upsample(scale_factor=2),
        )
        self.level_head = nn.Sequential(build_blocks(64, 2), nn.Conv2d(64, ENTRY_COUNT + 1, 1))
        self.impulse_context = nn.Sequential(nn.Conv2d(64, 16, 1), nn.Upsample(scale_factor=4))
        self.impulse_features = build_convolution(32, 16, 1)
        impulse_logits = nn.Conv2d(16, 12, 1)
        nn.init.constant_(impulse_logits.get_parameter("bias"), -6.0)
        self.impulse_head = nn.Sequential(build_blocks(16, 2), impulse_logits, nn.PixelShuffle(2))

    def forward(self, image: Tensor, is_color: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Return the noise map, its uncertainty, the impulse logits and the regional contrast of an image in 0-1.

        A cell's uncertainty is the expected absolute error of its log level.
        """
        pixel_features, statistics, regional_contrast = self.compute_features(image, is_color)
        fine = run_mixed_precision(self.stem, pixel_features)
        features = run_mixed_precision(self.downsample, fine) + run_mixed_precision(self.embed_statistics, statistics)
        features = run_mixed_precision(self.encoder, features)
        features = features + run_mixed_precision(self.context, features)
        outputs = run_mixed_precision(self.level_head, features).float().clamp(-10, 5).exp()
        relative_map, uncertainty = torch.split(outputs, [ENTRY_COUNT, 1], 1)
        fine = run_mixed_precision(self.impulse_features, fine)
        logits = run_mixed_precision(self.impulse_head, fine + run_mixed_precision(self.impulse_context, features))
        return regional_contrast * relative_map, uncertainty, logits.float(), regional_contrast

    def compute_features(self, image: Tensor, is_color: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return normalized planes, local statistics at 1/4 resolution, and each cell's regional contrast."""
        planes, _ = self.to_opponent(image, is_color)
        detail = planes - self.local_mean(planes)
        luma_energy, *chroma_energies = functional.avg_pool2d(detail * detail, 4).unbind(1)
        chroma_energy = chroma_energies[0] + chroma_energies[1]
        variances = torch.stack([(luma_energy + chroma_energy) / 3, chroma_energy / 2], 1) + MIN_VARIANCE
        gains = self.upsample_gains(variances).rsqrt()
        # 1 at the image's maximum and -1 at its minimum, where clipped noise and most impulses are.
        saturation = (image.floor() + image.ceil() - 1).mean(1, keepdim=True)
        pixel_features = torch.cat([detail * gains[:, :1], detail[:, 1:] * gains[:, 1:], saturation], 1)

        contrast = variances[:, :1].sqrt()
        brightness = functional.avg_pool2d(planes, 4)[:, :1]
        regional = self.regional_mean(torch.cat([contrast.sqrt(), brightness], 1))
        regional_contrast = regional[:, :1].square()
        statistics = [
            (contrast / regional_contrast).log().clamp(-8, 4),
            torch.asinh((brightness - regional[:, 1:]) / regional_contrast) / 2,
            (variances[:, 1:] / variances[:, :1]).log().clamp_min(-12) * is_color / 4,
            contrast * 0 + is_color,
        ]
        return pixel_features, torch.cat(statistics, 1), functional.avg_pool2d(regional_contrast, CELL_SIZE // 4)


class NoiseRemover(nn.Module):
    """Removes the noise that a noise map describes, and preserves the local mean."""

    def __init__(self) -> None:
        super().__init__()
        width = REMOVER_LEVELS[0].width
        self.to_opponent = OpponentInput()
        self.to_rgb = ColorTransform(inverse=True)
        self.is_luma_entry = nn.Buffer(torch.tensor(~IS_CHROMA_ENTRY).float()[:, None, None], persistent=False)
        self.local_mean = build_lowpass_filter(3, 8, 1.4)
        self.upsample_level = SplineUpsampler(1, CELL_SIZE)
        self.smooth_contrast = nn.Sequential(GaussianBlur(1, 0.5), SplineUpsampler(1, 4))
        self.regional_mean = nn.Sequential(nn.AvgPool2d(16), GaussianBlur(4, 1.5))
        self.upsample_bias = SplineUpsampler(3, 16)
        self.stem = build_convolution(4, width, 4, 2)
        self.condition = nn.Sequential(
            nn.Conv2d(ENTRY_COUNT, 64, 1),
            nn.ReLU(),
            build_convolution(64, width, 1),
            nn.Upsample(scale_factor=CELL_SIZE // 2),
        )
        self.body = nn.Sequential(UNetLevel(REMOVER_LEVELS), build_residual_head(width, 12, 3), nn.PixelShuffle(2))

    def forward(self, image: Tensor, noise_map: Tensor, is_color: Tensor) -> Tensor:
        """Return the denoised image. `noise_map` is `(N, ENTRY_COUNT, H / 8, W / 8)`, in the units of `image`."""
        planes, channel_mask = self.to_opponent(image, is_color)
        cell_level = (noise_map[:, CHANNEL_ENTRIES].square().mean(1, keepdim=True) + MIN_VARIANCE / 100).sqrt()
        spectral_shape = (noise_map / cell_level).clamp(0.02, 50.0).log() * torch.maximum(is_color, self.is_luma_entry)
        level = self.upsample_level(cell_level.log()).exp()
        detail = (planes - self.local_mean(planes)) / level
        variance = functional.avg_pool2d(detail * detail, 4).mean(1, keepdim=True)
        gain = self.smooth_contrast(1 + variance / CONTRAST_KNEE**2).rsqrt()
        features = run_mixed_precision(self.stem, torch.cat([detail * (gain / 2), gain], 1))
        output = run_mixed_precision(self.body, features + run_mixed_precision(self.condition, spectral_shape)).float()
        residual = torch.tanh(output / MAX_RESIDUAL) * (MAX_RESIDUAL * level)
        residual = self.remove_bias(residual, level)
        denoised: Tensor = image - self.to_rgb(residual * channel_mask)
        return denoised

    def remove_bias(self, residual: Tensor, level: Tensor) -> Tensor:
        """Subtract the regional mean of `residual`, distributed in proportion to the noise level."""
        means = self.regional_mean(torch.cat([residual, level], 1))
        unbiased: Tensor = residual - level * self.upsample_bias(means[:, :3] / means[:, 3:])
        return unbiased
