"""Cube matching. The lanes hold the candidates of 16 horizontal offsets.

A match is one int32: the bits of its float32 distance, then 4 bits for each of its plane, row and lane.
"""

from patchprior._utils.typing import Array
from patchprior.backends.cpu.bm4d.motion import compare_blocks
from patchprior.backends.cpu.bm4d.workspace import GridPlanes, GroupBuffers
from patchprior.backends.cpu.jit import inline
from patchprior.backends.cpu.simd import LANES, iota, load, minimum, reduce_min, splat, store, to_bits, to_int, where
from patchprior.backends.volume_protocol import CUBE_SIZE, CubeStage

_INDEX_MASK = 0xFFF
_NO_MATCH = 0x7F800000  # The bit pattern of float32 infinity.


@inline
def _compute_offset_range(trajectory: Array, axis: int, radius: int, length: int) -> tuple[int, int]:
    """Return the extreme offsets along `axis` that keep all blocks of `trajectory` within the image."""
    min_offset = -radius
    max_offset = radius
    for index in range(len(trajectory)):
        min_offset = max(min_offset, -trajectory[index, axis])
        max_offset = min(max_offset, length - CUBE_SIZE - trajectory[index, axis])
    return min_offset, max_offset


@inline
def _compare_cubes(planes: GridPlanes, buffers: GroupBuffers, start: int, stage: CubeStage) -> None:
    """Fill `buffers.matches[start]` for the cubes whose first plane is `start`."""
    _, row_radius, column_radius = stage.radii
    guide = planes.pilot[0]
    pitch = planes.layout.pitch
    trajectory = buffers.trajectory[start : start + planes.depth]
    min_dy, max_dy = _compute_offset_range(trajectory, 0, row_radius, planes.shape[0])
    min_dx, max_dx = _compute_offset_range(trajectory, 1, column_radius, planes.shape[1])
    is_inside = (iota(-column_radius) >= min_dx) & (iota(-column_radius) <= max_dx)
    for first_row in range(0, buffers.matches.shape[1], 4):
        offset = (first_row - row_radius) * pitch - column_radius
        totals = splat(0.0), splat(0.0), splat(0.0), splat(0.0)
        for index in range(planes.depth):
            origin = buffers.origins[planes.cube_index + index]
            candidate_origin = buffers.origins[start + index] + offset
            first_column = index & (stage.column_step - 1)
            totals = compare_blocks(
                guide, origin, guide, candidate_origin, pitch, first_column, stage.column_step, totals
            )
        for k in range(4):
            row = first_row + k
            factor = where(iota(-column_radius) == 0, stage.trajectory_factor if row == row_radius else 1.0, 1.0)
            match = to_bits(factor * totals[k]) & ~_INDEX_MASK | to_int(iota(0)) | (start * LANES + row) * LANES
            is_row_inside = min_dy <= row - row_radius <= max_dy
            store(
                buffers.matches,
                start,
                row,
                0,
                where(is_inside, match, _NO_MATCH) if is_row_inside else splat(_NO_MATCH),
            )


@inline
def _remove_match(buffers: GroupBuffers, start: int, match: int) -> None:
    """Remove `match` from the candidates of one first plane, and update their minimum in each lane."""
    nearest = splat(_NO_MATCH)
    for row in range(buffers.matches.shape[1]):
        candidates = load(buffers.matches, start, row, 0)
        candidates = where(candidates == match, _NO_MATCH, candidates)
        store(buffers.matches, start, row, 0, candidates)
        nearest = minimum(nearest, candidates)
    store(buffers.nearest_matches, start, 0, nearest)


@inline
def match_cubes(planes: GridPlanes, buffers: GroupBuffers, stage: CubeStage) -> int:
    """Fill `buffers.offsets` with the reference cube, then the nearest others. Return their count, a power of two.

    A row of `offsets` is a cube's first plane, and its `dy` and `dx` from the trajectory.
    """
    _, row_radius, column_radius = stage.radii
    start_count = len(buffers.matches)
    own_match = (planes.cube_index * LANES + row_radius) * LANES + column_radius  # At distance 0.
    for start in range(start_count):
        _compare_cubes(planes, buffers, start, stage)
        _remove_match(buffers, start, own_match)
    match = own_match
    count = 0
    while count < len(buffers.offsets) and match < _NO_MATCH:
        start = (match & _INDEX_MASK) // LANES**2
        buffers.offsets[count, 0] = start
        buffers.offsets[count, 1] = (match & _INDEX_MASK) // LANES % LANES - row_radius
        buffers.offsets[count, 2] = (match & _INDEX_MASK) % LANES - column_radius
        count += 1
        _remove_match(buffers, start, match)
        nearest = splat(_NO_MATCH)
        for index in range(start_count):
            nearest = minimum(nearest, load(buffers.nearest_matches, index, 0))
        match = reduce_min(nearest)
    while count & (count - 1):
        count &= count - 1
    return count
