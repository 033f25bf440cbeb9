"""The kernels of the PyTorch backend. The packages `eager` and `triton` each implement all of them."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

from torch import Tensor

from patchprior.backends.denoising_protocol import MatchingParameters, WeightExponent

INVERSE_UU, INVERSE_UV, INVERSE_VV, RHS_U, RHS_V, COUPLING_RIGHT, COUPLING_DOWN = range(7)
"""The planes of the flow's linear system. The inverse of each 2x2 block includes the over-relaxation factor."""
MAX_REMOVED_NOISE = 16.0
"""In sigmas: the bound on a weighted block's contribution to a pixel, which keeps the fixed-point sums in int32."""


class BlockGroups(NamedTuple):
    """BM3D's groups. One with too few matches repeats each block, which leaves its finest Haar levels at zero."""

    positions: Tensor
    """int32 `(groups, group_size)`: the flat index of each block's first column in an unfolded plane."""
    repeat_counts: Tensor
    """float32 `(groups,)`."""
    thresholds: Tensor
    """`(groups, group_size)`: the squared threshold or the variance of each Haar row, in units of `sigma ** 2`."""


class GroupFilter(NamedTuple):
    """The constants of one BM3D stage."""

    transforms: Tensor
    """Four 64x64 matrices: the block-diagonal Haar transform, its inverse, the 2-D transform and its windowed inverse.

    The first two multiply from the left, and the last two from the right.
    """
    threshold_factors: Tensor
    """`(C, 64)`: a multiplier for each plane and spatial frequency."""
    sigma: float
    weight_exponent: float
    """A group's weight is its sum of squared gains to this power."""
    fixed_point_scale: float
    """The integer that represents a weight of 1."""


class SearchWindow(NamedTuple):
    """The offsets that non-local means visits."""

    offsets: Tensor
    """int32 `(n, 2)`: `(dy, dx)`."""
    gains: Tensor
    """`(n,)`."""
    border: int
    """The padding in pixels that the offsets and two patch radii require."""


class TotalVariationVariables(NamedTuple):
    """The `(C, H, W)` planes of one ROF problem."""

    noisy: Tensor
    estimate: Tensor
    extrapolated: Tensor
    dual: Tensor
    """`(4, C, H, W)`: the components toward the right, lower, left and upper neighbors."""


class Kernels(Protocol):
    """Operations on contiguous tensors, which are float32 unless stated."""

    is_synchronization_free: bool
    """Whether the flow kernels never read a value on the host, which a CUDA graph requires."""

    def convolve(self, planes: Tensor, taps: Sequence[float], stride: int, padding: int) -> Tensor:
        """Return `sum(taps[k] * planes[stride * i + k - padding])` along both axes, with replicated edges."""

    def warp(self, source: Tensor, flow: Tensor) -> Tensor:
        """Implement `FlowOperations.warp`."""

    def measure_deformation(self, flow: Tensor) -> Tensor:
        """Return two planes: `|grad flow|^2`, and the minimum Jacobian determinant over the one-sided differences."""

    def relax_flow(self, flow: Tensor, system: Tensor, sweep_count: int) -> Tensor:
        """Return `flow` after red-black sweeps of successive over-relaxation."""

    def backtrack_folded_pixels(
        self, flow: Tensor, previous_flow: Tensor, min_jacobian: float, halving_count: int
    ) -> None:
        """Implement `IdealizationOperations.backtrack_folded_pixels`."""

    def match_bins(
        self, region: Tensor, offsets: Tensor, matching: MatchingParameters, row_count: int, column_count: int
    ) -> Tensor:
        """Return the int32 `(row_count, column_count, bins)` best match of each bin, for each reference block.

        `region` is one plane whose first cell starts at `(radius, radius)`. `offsets` is `(bins, n)`, packed.
        """

    def filter_groups(
        self, noisy: Tensor, pilot: Tensor | None, groups: BlockGroups, group_filter: GroupFilter
    ) -> tuple[Tensor, Tensor]:
        """Return the int32 weighted sums of the noise that shrinkage removes, in sigmas, and each block's weights.

        The planes and the sums are unfolded, `(C, H, W, 8)`. The weights are `(C, H, W)`.
        """

    def average_window(self, padded: Tensor, window: SearchWindow, patch_size: int, exponent: WeightExponent) -> Tensor:
        """Return the non-local means of planes that are padded by `window.border`, without that padding."""

    def run_tv_iteration(
        self, variables: TotalVariationVariables, weight: float, primal_step: float, dual_step: float, momentum: float
    ) -> None:
        """Implement `TotalVariationSolver.run_iteration`, in place."""
