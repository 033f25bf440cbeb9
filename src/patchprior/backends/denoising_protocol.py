"""The BM3D and non-local means operations that a backend implements, and their parameter types."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from patchprior._utils.typing import Array
from patchprior.backends.array_protocol import DeviceArray

BLOCK_SIZE = 8
"""Height and width of a BM3D block, in pixels (Dabov et al. 2007, Table I)."""
MAX_SEARCH_RADIUS = 31
"""In pixels: each component of a match's offset is stored in 6 bits."""
GROUP_SIZES = 2, 4, 8, 16, 32
"""Supported block counts of a group: the lengths of the Haar transform."""
BIN_COUNTS = {2: 3, 4: 11, 8: 23, 16: 59, 32: 113}
"""By group size: the bins into which offsets are hashed. They are primes, so that collinear offsets use all bins."""
OFFSET_BITS = 6
"""A match is one int32: the bits of its float32 distance, with `dy + radius` and `dx + radius` in the lowest 12."""
NO_MATCH = 0x7F800000
"""The bit pattern of float32 infinity."""
KAISER_BETA = 1.5
"""Of the aggregation window. Dabov et al. 2007 use 2.0."""

type MatchCache = dict[Any, Any]
"""Block matches from earlier calls. The caller creates it empty; its contents are private to the backend."""


class MatchingParameters(NamedTuple):
    """Block matching parameters of one BM3D stage."""

    step: int
    """Distance between reference blocks in pixels, which is also the size of a grid cell."""
    cells_per_block: int
    """Blocks are compared over this many grid cells along each axis."""
    radius: int
    """Radius of the search disc, in pixels."""
    group_size: int
    row_stride: int = 1
    """Stride between the compared rows of a cell."""

    @property
    def compared_pixel_count(self) -> int:
        """The number of pixels in one block distance."""
        return self.cells_per_block**2 * self.step * len(range(0, self.step, self.row_stride))


class ShrinkageRule(NamedTuple):
    """Squared hard thresholds, or Wiener noise variances, in units of `sigma ** 2`.

    They are interpolated by a group's similarity, `1 / (1 + (distance / knee) ** 4)`, where `distance` is the mean
    squared difference between the reference block and its median match.
    """

    knee: float
    """The distance at which the similarity is 0.5."""
    detail_thresholds: tuple[float, float]
    """For the Haar detail coefficients, at similarity 0 and 1."""
    mean_thresholds: tuple[float, float]
    """For the group mean and the coarsest Haar detail, at similarity 0 and 1."""
    haar_level_factor: float
    """Threshold ratio between a Haar level and the next coarser one."""
    frequency_factor: float
    """Threshold ratio between the highest and the lowest spatial frequency, along each axis."""


class WeightExponent(NamedTuple):
    """The non-local means weight `2 ** min(intercept + slope * ssd, 0)`, for a sum of squared differences `ssd`."""

    intercept: np.float32
    slope: np.float32


class DenoisingOperations(Protocol):
    """Whole-image operations on contiguous float32 `(C, H, W)` device arrays. None modifies its input planes."""

    def run_bm3d_stage(
        self,
        noisy: DeviceArray,
        pilot: DeviceArray | None,
        matching: MatchingParameters,
        rule: ShrinkageRule,
        sigma: float,
        threshold_factors: Sequence[float],
        match_cache: MatchCache | None,
    ) -> DeviceArray:
        """Apply collaborative hard thresholding, or Wiener filtering if `pilot` is given.

        Blocks are matched on the first plane of `pilot`, or of `noisy` without one. `threshold_factors` has one
        multiplier of `rule` per plane. Matches are read from `match_cache` if present, and stored there otherwise.
        """

    def compute_match_distance_map(self, match_cache: MatchCache, shape: tuple[int, ...]) -> DeviceArray:
        """Return the `(H, W)` mean squared difference between each block and its median match in the last stage."""

    def average_fixed_window(
        self, planes: DeviceArray, window_gains: Array, patch_size: int, exponent: WeightExponent
    ) -> DeviceArray:
        """Apply non-local means with one convex, point-symmetric search window.

        `window_gains[dy, radius + dx]` multiplies the weights at offset `(dy, dx)` for `dy >= 0`, and is 0 outside
        the window.
        """
