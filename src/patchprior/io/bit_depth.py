"""Samples of 10 or 12 bits, scaled to the full range of uint16. `metadata["coded_bit_depth"]` is their depth."""

import numpy as np

from patchprior._utils.typing import Image
from patchprior.image.data import ImageData

MAX_CODED_BIT_DEPTH = 12
"""Of the HEVC and AV1 encoders."""


def convert_bit_depth(values: Image, bit_depth: int, target_bit_depth: int) -> Image:
    """Scale uint16 `values` so that black and white are preserved. uint8 values are returned unchanged."""
    if values.dtype == np.uint8:
        return values
    scaled = values * np.float32((2**target_bit_depth - 1) / (2**bit_depth - 1))
    return np.asarray(np.rint(scaled, out=scaled), np.uint16, order="C")


def select_coded_bit_depth(image_data: ImageData) -> int:
    """Return the bit depth at which to encode: that of the source, or the highest."""
    if image_data.data.dtype == np.uint8:
        return 8
    return 10 if image_data.metadata.get("coded_bit_depth") == 10 else MAX_CODED_BIT_DEPTH
