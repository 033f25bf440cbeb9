"""The costs of block motion, and trajectories through a motion field."""

import numpy as np

from patchprior._utils.typing import Array
from patchprior.backends.cpu.bm3d.transforms import Vector4
from patchprior.backends.cpu.bm4d.workspace import GridPlanes
from patchprior.backends.cpu.jit import inline, kernel
from patchprior.backends.cpu.memory import aligned_empty
from patchprior.backends.cpu.padding import clamp_index, extract_reflected_region
from patchprior.backends.cpu.simd import LANES, Vector, load, splat, store
from patchprior.backends.volume_protocol import MOTION_CELL_SIZE, MOTION_RADIUS

_MOTION_DIAMETER = 2 * MOTION_RADIUS + 1


@inline
def _add_squared_differences(total: Vector, rows: Vector4, values: tuple[np.float32, ...]) -> Vector:
    for y in range(4):
        difference = rows[y] - values[y]
        total += difference * difference
    return total


@inline
def compare_blocks(
    reference: Array,
    origin: int,
    candidates: Array,
    candidate_origin: int,
    pitch: int,
    first_column: int,
    column_step: int,
    totals: Vector4,
) -> Vector4:
    """Add to `totals` the sums of squared differences between a 4x4 block and four rows of 16 candidates."""
    x = first_column
    while x < 4:
        values = (
            reference[np.uint64(origin + x)],
            reference[np.uint64(origin + x + pitch)],
            reference[np.uint64(origin + x + 2 * pitch)],
            reference[np.uint64(origin + x + 3 * pitch)],
        )
        index = candidate_origin + x
        a = load(candidates, index)
        b = load(candidates, index + pitch)
        c = load(candidates, index + 2 * pitch)
        d = load(candidates, index + 3 * pitch)
        e = load(candidates, index + 4 * pitch)
        f = load(candidates, index + 5 * pitch)
        g = load(candidates, index + 6 * pitch)
        totals = (
            _add_squared_differences(totals[0], (a, b, c, d), values),
            _add_squared_differences(totals[1], (b, c, d, e), values),
            _add_squared_differences(totals[2], (c, d, e, f), values),
            _add_squared_differences(totals[3], (d, e, f, g), values),
        )
        x += column_step
    return totals


def compute_motion_costs(plane: Array, previous: Array, shift: tuple[int, int]) -> Array:
    """Implement `VolumeOperations.compute_motion_costs`."""
    row_count, column_count = (-(-length // MOTION_CELL_SIZE) for length in plane.shape)
    rows = np.array([-MOTION_RADIUS, row_count * MOTION_CELL_SIZE + MOTION_RADIUS + 1])
    columns = np.array([-MOTION_RADIUS, column_count * MOTION_CELL_SIZE + MOTION_RADIUS + 1])
    reference = extract_reflected_region(plane[None], tuple(rows), tuple(columns))
    candidates = extract_reflected_region(previous[None], tuple(rows - shift[0]), tuple(columns - shift[1]))
    costs = aligned_empty(row_count, column_count, LANES, LANES)
    _compare_cells(reference.reshape(-1), candidates.reshape(-1), reference.shape[2], costs)
    # A displacement is the negative of a candidate's offset.
    return np.ascontiguousarray(costs[:, :, _MOTION_DIAMETER - 1 :: -1, _MOTION_DIAMETER - 1 :: -1])


@kernel
def _compare_cells(reference: Array, candidates: Array, pitch: int, costs: Array) -> None:
    for row in range(costs.shape[0]):
        for column in range(costs.shape[1]):
            for index in range(0, LANES, 4):
                totals = splat(0.0), splat(0.0), splat(0.0), splat(0.0)
                for y in range(row * MOTION_CELL_SIZE, (row + 1) * MOTION_CELL_SIZE, 4):
                    for x in range(column * MOTION_CELL_SIZE, (column + 1) * MOTION_CELL_SIZE, 4):
                        origin = (y + MOTION_RADIUS) * pitch + x + MOTION_RADIUS
                        totals = compare_blocks(
                            reference, origin, candidates, (y + index) * pitch + x, pitch, 0, 1, totals
                        )
                for k in range(4):
                    store(costs, row, column, index + k, 0, totals[k])


@inline
def trace_trajectory(planes: GridPlanes, top: int, left: int, height: int, width: int, trajectory: Array) -> None:
    """Fill `trajectory` with the corner of a reference block in each of `planes`. It stops at the image's edges."""
    for direction in (-1, 1):
        y = np.float32(top)
        x = np.float32(left)
        index = planes.reference_index
        while True:
            trajectory[index, 0] = clamp_index(int(np.floor(y + 0.5)), planes.shape[0] - height + 1)
            trajectory[index, 1] = clamp_index(int(np.floor(x + 0.5)), planes.shape[1] - width + 1)
            if not 0 <= index + direction < len(trajectory):
                break
            row = (trajectory[index, 0] + height // 2) // MOTION_CELL_SIZE
            column = (trajectory[index, 1] + width // 2) // MOTION_CELL_SIZE
            later_index = max(index, index + direction)
            y += np.float32(direction) * planes.motion[later_index, 0, row, column]
            x += np.float32(direction) * planes.motion[later_index, 1, row, column]
            index += direction
