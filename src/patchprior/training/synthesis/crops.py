"""Random clean crops, from a bank of photographs and synthetic graphics on the device."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from patchprior._utils.typing import Planes
from patchprior.training.synthesis.graphics import render_graphic
from patchprior.training.synthesis.sampler import BatchSampler
from patchprior.training.synthesis.scenes import crop_photograph

SCALES = 1.0, 0.7, 0.5, 0.33
GRAPHICS_PER_PHOTOGRAPH = 3
GRAPHIC_SIZE = 256
WINDOW_STRIDE = 16
MAX_TEXTURE_AMPLITUDE = 6.0
"""In 8-bit levels. Crops with a stronger texture are all equally probable."""


class CropBank:
    """Holds each photograph at several scales, and rendered graphics, as one array of 8-bit RGB pixels."""

    def __init__(self, photographs: Sequence[Planes], crop_size: int, seed: int, device: torch.device) -> None:
        images = []
        for photograph in photographs:
            planes = torch.from_numpy(photograph).to(device)
            planes = planes if len(planes) == 3 else planes.mean(0).expand(3, -1, -1)
            for scale in SCALES:
                if scale == 1 or scale * min(planes.shape[1:]) >= crop_size:
                    resized = functional.interpolate(planes[None], scale_factor=scale, mode="bicubic", antialias=True)
                    images.append(resized[0].round().clamp(0, 255).byte())
        self._photograph_count = len(images)
        corners, densities = zip(*(_list_windows(image, crop_size) for image in images), strict=True)
        self._windows = torch.cat([functional.pad(table, (1, 0), value=index) for index, table in enumerate(corners)])
        window_weights = [density.clamp_max(MAX_TEXTURE_AMPLITUDE) ** 3 / len(density) ** 0.5 for density in densities]
        self._cumulative_window_weights = _accumulate_weights(torch.cat(window_weights))
        rng = np.random.default_rng(seed)
        for _ in range(GRAPHICS_PER_PHOTOGRAPH * len(photographs)):
            graphic = render_graphic(crop_photograph(photographs, GRAPHIC_SIZE, rng), rng)
            images.append(torch.from_numpy(graphic).to(device).round().clamp(0, 255).byte())
        self._shapes = torch.tensor([image.shape[1:] for image in images], device=device)
        areas = self._shapes.prod(1)
        self._offsets = areas.cumsum(0) - areas
        self._cumulative_weights = _accumulate_weights(areas[: self._photograph_count] ** 0.25)
        self._pixels = torch.cat([image.flatten(1) for image in images], 1).T.contiguous()

    def draw_crops(self, sampler: BatchSampler, graphic_probability: float, texture_probability: float = 0.2) -> Tensor:
        """Return flipped, transposed and recolored RGB crops in 0-1.

        Dense texture is rare in photographs, and is the hardest content to tell from noise. With
        `texture_probability`, a crop is drawn from where there is most of it.
        """
        photograph_index = torch.searchsorted(self._cumulative_weights, sampler.draw_uniform(0, 0.9999))
        graphic_index = sampler.draw_uniform(self._photograph_count, len(self._shapes) - 0.01).long()
        window_index = torch.searchsorted(self._cumulative_window_weights, sampler.draw_uniform(0, 0.9999))
        textured_index, *corner = self._windows[window_index].unbind(-1)
        is_textured = sampler.draw_mask(texture_probability)
        index = sampler.choose(graphic_probability / (1 - texture_probability), graphic_index, photograph_index)
        index = torch.where(is_textured, textured_index, index).flatten()
        shapes = self._shapes[index][..., None, None, None]
        rows, columns = (
            self._draw_coordinates(sampler, shapes[:, axis], is_textured, corner[axis]) for axis in range(2)
        )
        addresses = rows.mT * shapes[:, 1] + columns + self._offsets[index][:, None, None, None]
        addresses = sampler.choose(0.5, addresses.mT, addresses)
        crops = self._pixels[addresses[:, 0]].permute(0, 3, 1, 2).contiguous() / 255
        crops = sampler.choose(0.2, crops.flip(1), crops)
        crops = sampler.choose(0.15, crops.roll(1, 1), crops)
        return crops ** sampler.choose(0.4, sampler.draw_log_uniform(0.6, 1.7), 1)

    @staticmethod
    def _draw_coordinates(sampler: BatchSampler, length: Tensor, has_start: Tensor, window_start: Tensor) -> Tensor:
        steps = sampler.choose(0.5, sampler.indices, sampler.indices.flip(0))
        max_start = (length - sampler.size).clamp_min(0)
        jittered_start = torch.minimum(window_start + sampler.draw_uniform(0, WINDOW_STRIDE), max_start)
        start = torch.where(has_start, jittered_start, sampler.draw_uniform(0, 1) * max_start).long()
        return (start + steps) % length


def _accumulate_weights(weights: Tensor) -> Tensor:
    return (weights.cpu().double().cumsum(0) / weights.cpu().double().sum()).float().to(weights.device)


def _list_windows(image: Tensor, size: int) -> tuple[Tensor, Tensor]:
    """Return the corners of a grid of crops in an 8-bit image, and the amplitude of the texture that fills each."""
    luma = image.float().mean(0)[None, None]
    detail = luma - functional.avg_pool2d(luma, 3, 1, 1, count_include_pad=False)
    amplitudes = functional.avg_pool2d(detail.abs(), WINDOW_STRIDE)
    window_shape = [min(size // WINDOW_STRIDE, length) for length in amplitudes.shape[2:]]
    # The geometric mean is low wherever part of the crop is smooth.
    densities = functional.avg_pool2d((amplitudes + 0.1).log(), window_shape, 1)[0, 0].exp()
    corners = torch.ones_like(densities).nonzero() * WINDOW_STRIDE
    return corners, densities.flatten()
