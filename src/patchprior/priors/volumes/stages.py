"""The schedule of a stage: reference grids, and overlap-add along the sequence."""

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from patchprior._utils.typing import Array, Planes
from patchprior.backends.selection import get_backend
from patchprior.backends.volume_protocol import CUBE_SIZE, CubeStage, ReferenceGrid, SequencePlane, TubeStage

GRID_PHASES = (0, 0), (4, 4), (2, 6), (6, 2), (3, 1), (7, 5), (5, 7), (1, 3)
"""The origins of consecutive grids, in eighths of a block, rounded down. A grid's blocks tile its plane."""
BATCH_LENGTH = len(GRID_PHASES)
"""In planes: the period of the grids. The window advances by this much."""


class FilteredPlane(NamedTuple):
    """A stage's result for one plane."""

    source: SequencePlane
    estimate: Planes
    risks: Array
    """`(2, rows, columns)`, as in `WindowSums`: the mean of the reference cubes in each cell of `CUBE_SIZE` pixels."""

    def to_next_stage(self) -> SequencePlane:
        """Return the plane with this estimate as its pilot."""
        return self.source._replace(pilot=self.estimate)


@dataclass
class _PendingPlane:
    """A plane that later groups may still reach."""

    source: SequencePlane
    risks: Array
    risk_count: int = 0
    sums: Array | float = 0.0

    def finish(self) -> FilteredPlane:
        """Divide the sums by the weights. Where motion has left a pixel in no block, the stage's input remains."""
        values, weights = np.asarray(self.sums)
        estimate = np.array(self.source.noisy if self.source.pilot is None else self.source.pilot)
        np.divide(values, weights, out=estimate, where=weights > 0)
        return FilteredPlane(self.source, estimate, self.risks / max(self.risk_count, 1))


def run_stage(
    planes: Iterable[SequencePlane], plane_count: int, stage: CubeStage | TubeStage
) -> Iterator[FilteredPlane]:
    """Filter `plane_count` planes, holding only those that one batch of reference grids reaches."""
    planes = iter(planes)
    depth = min(stage.depth, plane_count)
    plane_radius = stage.radii[0]
    window: list[_PendingPlane] = []
    window_start = 0

    def get_first_index(index: int) -> int:
        return max(min(index - (depth - 1) // 2, plane_count - depth), 0)

    for batch in itertools.batched(range(plane_count), BATCH_LENGTH, strict=False):
        window_stop = get_first_index(batch[-1]) + depth + plane_radius
        for plane in itertools.islice(planes, window_stop - window_start - len(window)):
            cell_counts = (-(-length // CUBE_SIZE) for length in plane.noisy.shape[1:])
            window.append(_PendingPlane(plane, np.zeros((2, *cell_counts), np.float32)))
        shape = window[0].source.noisy.shape[1:]
        grids = [
            ReferenceGrid(
                index - window_start,
                get_first_index(index) - window_start,
                *map(_list_corners, shape, stage.block_shape, phases, strict=True),
            )
            for index, phases in zip(batch, GRID_PHASES, strict=False)
        ]
        _filter_window(window, grids, stage)
        next_index = batch[-1] + 1
        next_start = plane_count if next_index == plane_count else get_first_index(next_index) - plane_radius
        while window_start < next_start:
            yield window.pop(0).finish()
            window_start += 1


def _filter_window(window: list[_PendingPlane], grids: list[ReferenceGrid], stage: CubeStage | TubeStage) -> None:
    sources = [plane.source for plane in window]
    if isinstance(stage, TubeStage):
        result = get_backend().filter_tubes(sources, grids, stage)
    else:
        result = get_backend().filter_cube_groups(sources, grids, stage)
        _, row_count, column_count = window[0].risks.shape
        for grid, risks in zip(grids, result.risks, strict=True):
            for plane, plane_risks in zip(window[grid.first_plane_index :], risks.swapaxes(0, 1), strict=False):
                plane.risks += plane_risks[:, :row_count, :column_count]
                plane.risk_count += 1
    for plane, sums in zip(window, result.sums, strict=True):
        plane.sums = plane.sums + sums


def _list_corners(length: int, block_length: int, phase: int) -> Array:
    """Return the corners of blocks that tile an axis, with one more at each end that they miss."""
    origin = phase * block_length // 8 - block_length
    return np.unique(np.arange(origin, length, block_length).clip(0, length - block_length))
