"""The inputs and the scratch buffers of the filtering kernels."""

from typing import NamedTuple

import numpy as np

from patchprior._utils.arithmetic import round_up
from patchprior._utils.typing import Array
from patchprior.backends.cpu.jit import inline
from patchprior.backends.cpu.memory import aligned_empty
from patchprior.backends.cpu.simd import LANES
from patchprior.backends.volume_protocol import CUBE_SIZE, CubeStage

CUBE_LENGTH = CUBE_SIZE * LANES
"""The number of coefficients in a cube: one vector for each block."""


class FlatLayout(NamedTuple):
    """The index of pixel `(y, x)` of plane `p` in a flattened array is `origin + p * plane_pitch + y * pitch + x`."""

    origin: int
    plane_pitch: int
    pitch: int


@inline
def locate_block(layout: FlatLayout, trajectory: Array, index: int) -> int:
    """Return the flat index of a trajectory's corner in plane `index`."""
    return int(layout.origin + index * layout.plane_pitch + trajectory[index, 0] * layout.pitch + trajectory[index, 1])


class GridPlanes(NamedTuple):
    """The planes that the search windows of one reference grid span."""

    noisy: Array
    """`(C, values)`."""
    pilot: Array
    """Like `noisy`, which it equals in the hard-thresholding stage."""
    layout: FlatLayout
    shape: tuple[int, int]
    motion: Array
    variance: Array
    """`(planes, C, rows, columns)`."""
    coefficient_variances: Array
    """`(C, coefficients of a block)`, for noise of unit variance."""
    reference_index: int
    """The plane of the reference grid."""
    cube_index: int
    """The first plane of the reference cubes."""
    depth: int
    """Planes per cube or tube, which a short sequence limits."""


class GroupBuffers(NamedTuple):
    """The scratch arrays for one group."""

    group: Array
    pilot_group: Array
    variance_factors: Array
    thresholds: Array
    matches: Array
    nearest_matches: Array
    trajectory: Array
    origins: Array
    """The index of each block of `trajectory` in the flattened planes."""
    offsets: Array


def allocate_group_buffers(planes: GridPlanes, stage: CubeStage) -> GroupBuffers:
    """Return uninitialized buffers."""
    plane_count = len(planes.motion)
    start_count = plane_count - planes.depth + 1
    group, pilot_group, variance_factors = aligned_empty(3, stage.group_size * CUBE_LENGTH)
    return GroupBuffers(
        group,
        pilot_group,
        variance_factors,
        aligned_empty(CUBE_LENGTH),
        aligned_empty(start_count, round_up(2 * stage.radii[1] + 1, 4), LANES, dtype=np.int32),
        aligned_empty(start_count, LANES, dtype=np.int32),
        np.empty((plane_count, 2), np.int64),
        np.empty(plane_count, np.int64),
        np.empty((stage.group_size, 3), np.int64),
    )
