"""The BM4D operations that a backend implements, and their parameter types."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

from patchprior._utils.typing import Array, Planes
from patchprior.backends.denoising_protocol import BLOCK_SIZE

CUBE_SIZE = 4
"""A cube is one block of 4x4 pixels from each of 4 consecutive planes (Maggioni et al. 2013), along a trajectory."""
MOTION_RADIUS = 7
"""In pixels along each axis: one vector holds a row of candidates."""
MOTION_CELL_SIZE = 8
"""In pixels."""
MAX_SEARCH_RADIUS = 7
"""In pixels or planes: each component of a match's offset is stored in 4 bits."""
RISK_NOISE_FACTOR = 8.0
"""Risks count the coefficients above this multiple of the noise variance. Weaker ones reflect the pilot's own bias."""
MEAN_RISK_WEIGHT = 0.05
"""The weight of the DC term in a risk. Groups average its noise too, so it decides only where there is no detail."""
VARIANCE_STRIDE = 2
"""In pixels: the spacing of the blocks whose noise variance is tabulated."""


class SequencePlane(NamedTuple):
    """One plane of a volume or a time series."""

    noisy: Planes
    """One channel, or three opponent channels."""
    variance: Array
    """`[c, i, j]` is the noise variance in the block whose corner is at `VARIANCE_STRIDE * (i, j)`."""
    correlation: Sequence[Array]
    """Each channel's noise correlation, indexed `[dy, dx]` from lag 0."""
    motion: Array
    """`(2, rows, columns)`: the displacement `(dy, dx)` of each cell from the previous plane to this one."""
    pilot: Planes | None = None
    """The result of the previous stage."""


class CubeStage(NamedTuple):
    """The parameters of one BM4D stage. Thresholds are squared, in units of a coefficient's noise variance."""

    group_size: int
    """The maximum number of cubes in a group: a power of two."""
    radii: tuple[int, int, int]
    """Of the search window around the reference cube's trajectory: in planes, rows and columns."""
    mean_threshold: float
    """For the group's mean."""
    detail_threshold: float
    """For its Haar details."""
    frequency_factor: float
    """Threshold ratio between the highest and the lowest frequency, along each axis."""
    trajectory_factor: float
    """Multiplies the distances of the cubes on the reference cube's trajectory, which are the likeliest matches."""
    weight_exponent: float
    """A group's weight is its residual noise variance to the negative of this power."""
    edge_weight: float
    """The aggregation window is `(edge_weight, 1, 1, edge_weight)` along each axis."""
    column_step: int
    """1 compares whole cubes. 2 compares every second column, alternating between planes."""

    @property
    def depth(self) -> int:
        """Planes per cube."""
        return CUBE_SIZE

    @property
    def block_shape(self) -> tuple[int, int]:
        """In pixels."""
        return CUBE_SIZE, CUBE_SIZE


class TubeStage(NamedTuple):
    """The parameters of the Wiener filter of tubes: 8x8 blocks of many consecutive planes, along a trajectory."""

    depth: int
    """Planes per tube."""
    threshold: float
    """The multiplier of the noise variance."""
    static_weight: float
    """The weight of the first frequency along the sequence in a tube's mean gain, which measures its complexity."""
    max_mean_gain: float
    """Above this mean gain the pilot remains. Below half of it the tube is sparse, and its estimate replaces that."""

    @property
    def radii(self) -> tuple[int, int, int]:
        """As in `CubeStage`. There is no search."""
        return 0, 0, 0

    @property
    def block_shape(self) -> tuple[int, int]:
        """In pixels. Two adjacent tubes share a trajectory."""
        return BLOCK_SIZE, 2 * BLOCK_SIZE


class ReferenceGrid(NamedTuple):
    """The corners of reference blocks in one plane of a window."""

    plane_index: int
    first_plane_index: int
    """The first plane of their cubes or tubes."""
    tops: Array
    lefts: Array


class WindowSums(NamedTuple):
    """The result of filtering several reference grids."""

    sums: Array
    """`(planes, 2, C, H, W)`: the weighted sums of the filtered blocks, then the sums of their weights."""
    risks: list[Array]
    """For each grid, `(2, 4, tops, lefts)`: the mean squared error that the pilot predicts in each plane of a reference
    cube, for a Wiener filter of that cube, then for one of each block alone.
    They are 0 without a pilot, and for tubes."""


class VolumeOperations(Protocol):
    """Operations on consecutive planes. None modifies its input."""

    def compute_motion_costs(self, plane: Array, previous: Array, shift: tuple[int, int]) -> Array:
        """Return the sum of squared differences between each cell of `plane` and displaced cells of `previous`.

        Entry `[row, column, i, j]` is for the displacement `shift + (i, j) - MOTION_RADIUS`. Edges are reflected.
        """

    def filter_cube_groups(
        self, window: Sequence[SequencePlane], grids: Sequence[ReferenceGrid], stage: CubeStage
    ) -> WindowSums:
        """Group each reference cube with the most similar ones, and shrink the group's 4-D spectrum.

        Groups are Wiener-filtered if the planes have a pilot, and hard-thresholded otherwise.
        """

    def filter_tubes(
        self, window: Sequence[SequencePlane], grids: Sequence[ReferenceGrid], stage: TubeStage
    ) -> WindowSums:
        """Wiener-filter the 3-D DCT of each reference tube with the pilot, and mix the result with the pilot."""
