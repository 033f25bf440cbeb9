"""Estimating white noise from the noisy image alone.

White noise is equally strong, and independent, in every DCT coefficient of a block. Blocks can therefore be selected
for weak low frequencies, and the noise measured in their high frequencies, without selection bias.
"""

import math

import numpy as np
from numpy.typing import ArrayLike

from patchprior._utils.blas import limit_blas_threads
from patchprior._utils.typing import Image
from patchprior.image.arrays import subsample_values
from patchprior.image.normalization import NormalizedImage
from patchprior.noise.blocks import (
    BLOCK_SIZE,
    FLAT_BLOCK_THRESHOLD,
    argsort_by_frequency,
    build_block_dct_matrix,
    compute_repeated_fraction,
    sample_blocks,
)

_MAX_BLOCK_COUNT = 6000
_MIN_SMOOTH_BLOCK_COUNT = 200
_MIN_CLIPPED_FRACTION = 0.01


def estimate_sigma(image: ArrayLike) -> float:
    """Estimate the standard deviation of white Gaussian noise from weakly textured DCT blocks.

    It needs no weights. For any other kind of noise, use `fit_noise`.

    Parameters
    ----------
    image : array_like
        ``(H, W)`` or ``(H, W, C)``. Blocks that contain NaN, and constant regions, are excluded.

    Returns
    -------
    float
        RMS over the channels, in the units of `image`. It is 0 for a constant image.

    Examples
    --------
    >>> round(patchprior.estimate_sigma(np.random.default_rng(0).normal(100, 5, (128, 128))))
    5
    """
    normalized = NormalizedImage(image)
    planes = normalized.planes
    if normalized.ignored_mask is not None:
        planes = np.where(normalized.ignored_mask, np.nan, planes)
    with limit_blas_threads():
        return estimate_white_sigma(planes) * normalized.scale


def estimate_white_sigma(planes: Image) -> float:
    """Return the RMS over `planes` of the white noise's standard deviation."""
    return math.sqrt(np.mean([estimate_white_variance(plane) for plane in planes]))


def compute_noise_fraction(noisy: Image, sigma: float) -> float:
    """Return `sigma` over the standard deviation of `noisy`: a unitless noise strength from 0 to 1."""
    return sigma / max(float(subsample_values(noisy).std(dtype=float)), sigma)


def estimate_white_variance(plane: Image) -> float:
    """Return the variance of the white noise in one plane, in which NaN marks missing pixels."""
    for block_size in (BLOCK_SIZE, BLOCK_SIZE // 2, 2):  # Smaller blocks fit between missing pixels.
        height, width = (min(block_size, length) for length in plane.shape)
        if len(blocks := sample_blocks(plane, height, width, _MAX_BLOCK_COUNT)):
            break
    repeated_fractions = compute_repeated_fraction(blocks)
    is_varying = repeated_fractions < FLAT_BLOCK_THRESHOLD
    blocks = blocks[is_varying]
    if len(blocks) == 0 or plane.size == 1:
        return 0.0
    energies = np.square((blocks - blocks[:, :1]) @ build_block_dct_matrix(height, width))
    frequency_order = argsort_by_frequency(height, width)
    cutoff = (len(frequency_order) + 1) // 2
    low_energy = energies[:, frequency_order[1:cutoff]].sum(axis=1) / max(cutoff - 1, 1)
    high_energies = energies[:, frequency_order[cutoff:]]
    variance = _estimate_from_smooth_blocks(low_energy, high_energies)
    if repeated_fractions[is_varying].mean() > 0.2 and np.mean(low_energy <= variance) < 0.01:
        return 0.0  # Noise-free line art: every block is constant or has an edge. Noise would leave smooth blocks.
    return _correct_for_clipping(variance, blocks, low_energy, high_energies)


def _correct_for_clipping(variance: float, blocks: Image, low_energy: Image, high_energies: Image) -> float:
    """Estimate again, away from the range's limits, where clipping can hide two thirds of the variance."""
    brightness = blocks.mean(axis=1)
    headroom = np.minimum(brightness - blocks.min(), blocks.max() - brightness)
    has_headroom = headroom >= min(2 * math.sqrt(variance), np.quantile(headroom, 0.75))
    clipped_fractions = ((blocks == blocks.min()) | (blocks == blocks.max())).mean(axis=1)
    is_unclipped = has_headroom & (clipped_fractions == 0)
    if clipped_fractions[low_energy <= variance].sum() > _MIN_CLIPPED_FRACTION * len(blocks) and is_unclipped.any():
        unclipped_variance = _estimate_from_smooth_blocks(low_energy[is_unclipped], high_energies[is_unclipped])
        # If some of these blocks are smooth, the estimate measures noise and not texture.
        if np.mean(low_energy[is_unclipped] <= unclipped_variance) > _MIN_CLIPPED_FRACTION:
            return unclipped_variance
    unclipped_variance = _estimate_from_smooth_blocks(low_energy[has_headroom], high_energies[has_headroom])
    return unclipped_variance if unclipped_variance < 3 * variance else variance


def _estimate_from_smooth_blocks(low_energy: Image, high_energies: Image) -> float:
    """Alternate between the variance and the smooth blocks, whose low-frequency energy does not exceed it."""
    block_order = np.argsort(low_energy)
    smooth_count = _MIN_SMOOTH_BLOCK_COUNT
    for _ in range(3):
        # The median over frequencies ignores a periodic pattern, which occupies only a few.
        variance = float(np.median(high_energies[block_order[:smooth_count]].mean(axis=0)))
        smooth_count = max(int(np.count_nonzero(low_energy <= variance)), _MIN_SMOOTH_BLOCK_COUNT)
    return variance
