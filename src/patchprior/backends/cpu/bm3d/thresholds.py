"""Conversion of a `ShrinkageRule` into the lookup tables of the shrinkage kernel."""

from typing import NamedTuple

import numpy as np

from patchprior._utils.typing import Array
from patchprior.backends.cpu.bm3d.transforms import compute_coefficient_scales
from patchprior.backends.cpu.jit import inline
from patchprior.backends.cpu.memory import aligned_empty
from patchprior.backends.cpu.simd import LANES
from patchprior.backends.denoising_protocol import BLOCK_SIZE, MatchingParameters, ShrinkageRule

SPECTRUM_LENGTH = BLOCK_SIZE * LANES
"""The number of coefficients in a pair of blocks."""
# Indices along axis 1 of `ShrinkageParameters.tables`.
NOISE_TABLE = 0
INVERSE_SCALE_TABLE = 1


class ShrinkageParameters(NamedTuple):
    """A `ShrinkageRule` for one plane and one sigma."""

    tables: Array
    """For each Haar level: the noise variance of each coefficient, and its scale factor for the inverse transform."""
    knee: float
    """As a sum of squared differences."""
    detail_thresholds: tuple[float, float]
    mean_thresholds: tuple[float, float]


def build_shrinkage_parameters(
    matching: MatchingParameters, rule: ShrinkageRule, is_wiener: bool, sigma: float, threshold_factor: float
) -> ShrinkageParameters:
    """Tabulate `rule`, with every threshold multiplied by `threshold_factor`."""
    variance, inverse_scale = compute_coefficient_scales(is_wiener).reshape(2, SPECTRUM_LENGTH)
    frequency = np.arange(BLOCK_SIZE) / (BLOCK_SIZE - 1)
    variance = variance * rule.frequency_factor ** np.add.outer(frequency, np.tile(frequency, 2)).ravel()
    levels = np.arange(int(matching.group_size).bit_length() - 1)[:, None]
    block_counts = 2.0 ** (levels + 1)  # The variance of an unnormalized Haar coefficient is proportional to this.
    level_factors = rule.haar_level_factor ** np.maximum(levels[-1] - 1 - levels, 0)
    tables = aligned_empty(len(levels), 2, SPECTRUM_LENGTH)
    tables[:, NOISE_TABLE] = threshold_factor * sigma**2 * variance * block_counts * level_factors
    tables[:, INVERSE_SCALE_TABLE] = inverse_scale / block_counts
    return ShrinkageParameters(
        tables, rule.knee * sigma**2 * matching.compared_pixel_count, rule.detail_thresholds, rule.mean_thresholds
    )


@inline
def compute_group_thresholds(shrinkage: ShrinkageParameters, median_distance: float) -> tuple[np.float32, np.float32]:
    """Return the detail and mean thresholds of a group whose median match is at `median_distance`."""
    similarity = 1 / (1 + (median_distance / shrinkage.knee) ** 4)
    detail = shrinkage.detail_thresholds
    mean = shrinkage.mean_thresholds
    return (
        np.float32(detail[0] + similarity * (detail[1] - detail[0])),
        np.float32(mean[0] + similarity * (mean[1] - mean[0])),
    )
