"""Conversion to the absolute 8-bit intensity units that the recurrence law requires."""

import zlib

import numpy as np
from numpy.typing import ArrayLike

from patchprior._utils.errors import InputError
from patchprior._utils.typing import Array
from patchprior._utils.validation import validate_number
from patchprior.image.color import to_gray
from patchprior.image.normalization import MAX_UNIT_RANGE_EXCESS, NormalizedImage

PATCH_SIZE = 5
"""In pixels, as in Zontak and Irani 2011."""
MAX_NOISE_SIGMA = 75 / 255
"""Floats with noise up to this standard deviation are still recognized as 0-1 data."""
_BLOCK_SIZE = 8
_MIN_BLACK = -0.1
"""Blocks of 0-1 data stay above this, even after sharpening or with correlated noise."""
_ROUNDING_OFFSET = 0.50049
"""Slightly above 1/2, so that float error cannot change how a half-integer luma rounds."""


def compute_normalized_range(normalized: NormalizedImage, data_range: float | None, name: str = "the image") -> float:
    """Return the distance from black to white in the units of `normalized.planes`."""
    if data_range is not None:
        validate_number("data_range", data_range, positive=True)
        return float(data_range) / normalized.scale
    if not _is_in_unit_range(normalized) and np.ptp(normalized.planes) > 0:
        raise InputError(
            f"{name} is neither uint8 nor floats that span about 0-1, and the recurrence law requires absolute "
            "intensities; pass data_range (--data-range), the distance from black to white, such as 4095 for 12 bits"
        )
    return 1.0


def _is_in_unit_range(normalized: NormalizedImage) -> bool:
    """Return whether 0 and 1 are black and white. Only noise may exceed them, so no whole block lies outside."""
    if not normalized.has_known_range or normalized.image.dtype.kind != "f":
        return normalized.has_known_range
    block_shape = np.minimum(normalized.planes.shape[1:], _BLOCK_SIZE)
    windows = np.lib.stride_tricks.sliding_window_view(normalized.planes, tuple(block_shape), (1, 2))
    blocks = windows[:, ::_BLOCK_SIZE, ::_BLOCK_SIZE]
    means = blocks.mean(axis=(3, 4))
    deviations = blocks.std(axis=(3, 4))
    return bool((means + deviations).min() >= _MIN_BLACK and (means - deviations).max() <= 1 + MAX_UNIT_RANGE_EXCESS)


def to_8bit_luma(image: ArrayLike, data_range: float | None = None, name: str = "the image") -> Array:
    """Return the luma of `image` as float32, in 8-bit intensity units."""
    normalized = NormalizedImage(image, sigma=MAX_NOISE_SIGMA, name=name)
    if normalized.missing_mask is not None:
        raise InputError(
            f"{name} has missing (NaN) pixels, for which patch distances are undefined; inpaint or crop them"
        )
    if min(normalized.planes.shape[1:]) < PATCH_SIZE:
        raise InputError(f"{name} of shape {normalized.image.shape} is smaller than a {PATCH_SIZE}x{PATCH_SIZE} patch")
    return to_gray(normalized.planes) * np.float32(255 / compute_normalized_range(normalized, data_range, name))


def create_image_rng(luma: Array, seed: int) -> np.random.Generator:
    """Return a generator seeded by `seed` and the pixels, independent of the image's name and index."""
    quantized = np.floor(luma - luma.min() + _ROUNDING_OFFSET).astype(np.int32)
    return np.random.default_rng([seed, zlib.crc32(quantized.data)])
