"""Lossy JPEG compression of a batch."""

import torch
from torch import Tensor
from torch.nn import functional

from patchprior._utils.dct import build_dct_matrix
from patchprior.training.synthesis.sampler import BatchSampler, mix_channels

# ITU-T T.81, tables K.1 and K.2. They are the steps at quality 50.
LUMA_TABLE = (
    (16, 11, 10, 16, 24, 40, 51, 61),
    (12, 12, 14, 19, 26, 58, 60, 55),
    (14, 13, 16, 24, 40, 57, 69, 56),
    (14, 17, 22, 29, 51, 87, 80, 62),
    (18, 22, 37, 56, 68, 109, 103, 77),
    (24, 35, 55, 64, 81, 104, 113, 92),
    (49, 64, 78, 87, 103, 121, 120, 101),
    (72, 92, 95, 98, 112, 100, 103, 99),
)
CHROMA_TABLE_CORNER = (17, 18, 24, 47), (18, 21, 26, 66), (24, 26, 56, 99), (47, 66, 99, 99)
RGB_TO_YCBCR = (0.299, 0.587, 0.114), (-0.168736, -0.331264, 0.5), (0.5, -0.418688, -0.081312)


class JpegCodec:
    """Compresses crops whose size is a multiple of 16, each at a random quality and chroma subsampling."""

    def __init__(self, sampler: BatchSampler) -> None:
        self._sampler = sampler
        device = sampler.device
        block_count = sampler.size // 8
        self.to_ycbcr = torch.tensor(RGB_TO_YCBCR, device=device)
        self.from_ycbcr = torch.linalg.inv(self.to_ycbcr)
        self._block_dct = torch.kron(torch.eye(block_count), torch.tensor(build_dct_matrix(8)).float()).to(device)
        chroma_table = functional.pad(torch.tensor(CHROMA_TABLE_CORNER), (0, 4, 0, 4), value=99)
        tables = torch.stack([torch.tensor(LUMA_TABLE), chroma_table, chroma_table])
        self._tables = tables.repeat(1, block_count, block_count).to(device) / 255

    def encode_image(self, image: Tensor, probability: float, min_step: float = 0.03, max_step: float = 0.7) -> Tensor:
        """Return `image` as read from an 8-bit file, which is a JPEG with this probability.

        `min_step` and `max_step` multiply the tables: 0.1 is quality 95, and 0.5 is quality 75.
        """
        sampler = self._sampler
        image = image.clamp(0, 1)
        planes = mix_channels(self.to_ycbcr, image)
        steps = (self._tables * sampler.draw_log_uniform(min_step, max_step)).clamp_min(1 / 255)
        decoded = self._quantize_blocks(planes, steps)
        chroma = decoded[:, 1:]
        for factors, subsampling_probability in (((1, 2), 0.55), ((2, 2), 0.45)):
            subsampled = self._quantize_blocks(functional.avg_pool2d(planes[:, 1:], factors), steps[:, 1:])
            upsampled = functional.interpolate(subsampled, image.shape[2:], mode="bilinear")
            chroma = sampler.choose(subsampling_probability, upsampled, chroma)
        decoded = mix_channels(self.from_ycbcr, torch.cat([decoded[:, :1], chroma], 1))
        return (sampler.choose(probability, decoded.clamp(0, 1), image) * 255).round() / 255

    def _quantize_blocks(self, planes: Tensor, steps: Tensor) -> Tensor:
        height, width = planes.shape[2:]
        row_dct = self._block_dct[:height, :height]
        column_dct = self._block_dct[:width, :width]
        steps = steps[..., :height, :width]
        return row_dct.T @ (((row_dct @ planes @ column_dct.T) / steps).round() * steps) @ column_dct
