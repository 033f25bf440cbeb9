"""One stage over a window of planes, parallelized over tiles."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from patchprior._utils.dct import build_dct_matrix
from patchprior._utils.tiling import TileSlices, plan_tiles
from patchprior._utils.typing import Array, Planes
from patchprior.backends.cpu.aggregation import TileAccumulator, sum_tiles
from patchprior.backends.cpu.bm3d.thresholds import SPECTRUM_LENGTH
from patchprior.backends.cpu.bm3d.transforms import compute_coefficient_scales
from patchprior.backends.cpu.bm4d.filtering import filter_cube_grid, spread_corner_weights
from patchprior.backends.cpu.bm4d.spectra import build_stage_tables, compute_cube_variances, compute_tube_variances
from patchprior.backends.cpu.bm4d.tubes import filter_tube_grid
from patchprior.backends.cpu.bm4d.workspace import FlatLayout, GridPlanes, allocate_group_buffers
from patchprior.backends.cpu.memory import aligned_empty, aligned_zeros
from patchprior.backends.cpu.padding import MARGIN, compute_padded_width
from patchprior.backends.volume_protocol import (
    CUBE_SIZE,
    MAX_SEARCH_RADIUS,
    CubeStage,
    ReferenceGrid,
    SequencePlane,
    TubeStage,
    WindowSums,
)

type GridFilter = Callable[[GridPlanes, Array, Array, Array, FlatLayout, Array], None]
"""Called with a grid's planes, the tops and lefts in one tile, that tile's sums and their layout, and its risks."""

TILE_SHAPE = 48, 112
"""In pixels. The planes and sums that one row of groups touches must stay in the cache."""
_MARGIN_ROWS = MAX_SEARCH_RADIUS + 3  # Matching reads four rows of candidates at a time.


def filter_cube_groups(window: Sequence[SequencePlane], grids: Sequence[ReferenceGrid], stage: CubeStage) -> WindowSums:
    """Implement `VolumeOperations.filter_cube_groups`."""
    tables = build_stage_tables(stage, min(stage.depth, len(window)))
    is_wiener = window[0].pilot is not None

    def filter_grid(
        planes: GridPlanes, tops: Array, lefts: Array, sums: Array, layout: FlatLayout, risks: Array
    ) -> None:
        buffers = allocate_group_buffers(planes, stage)
        filter_cube_grid(planes, tops, lefts, is_wiener, stage, tables, buffers, sums, layout, risks)

    result = _filter_tiles(window, grids, stage, compute_cube_variances, filter_grid)
    taps = np.array([stage.edge_weight, 1, 1, stage.edge_weight], np.float32)
    for channel_weights in result.sums[:, 1].swapaxes(0, 1):
        spread_corner_weights(channel_weights.reshape(-1), window[0].noisy.shape[2], taps)
    return result


def filter_tubes(window: Sequence[SequencePlane], grids: Sequence[ReferenceGrid], stage: TubeStage) -> WindowSums:
    """Implement `VolumeOperations.filter_tubes`."""
    depth = min(stage.depth, len(window))
    matrix = build_dct_matrix(depth)
    matrices = np.array([matrix, matrix.T], np.float32)
    inverse_scales = compute_coefficient_scales(True)[1].ravel()

    def filter_grid(planes: GridPlanes, tops: Array, lefts: Array, sums: Array, layout: FlatLayout, _: Array) -> None:
        scratch = aligned_empty(3, depth * SPECTRUM_LENGTH), np.empty((depth, 2), np.int64)
        filter_tube_grid(planes, tops, lefts, stage, matrices, inverse_scales, *scratch, sums, layout)

    return _filter_tiles(window, grids, stage, compute_tube_variances, filter_grid)


def _filter_tiles(
    window: Sequence[SequencePlane],
    grids: Sequence[ReferenceGrid],
    stage: CubeStage | TubeStage,
    compute_variances: Callable[[Array], Array],
    filter_grid: GridFilter,
) -> WindowSums:
    channel_count, *shape = window[0].noisy.shape
    planes_by_grid = _select_grid_planes(window, grids, stage, compute_variances)
    plane_radius, *pixel_radii = stage.radii
    max_speeds = np.abs([plane.motion for plane in window]).max(axis=(0, 2, 3))
    max_travel = (plane_radius + stage.depth - 1) * max_speeds
    halos = [radius + math.ceil(travel) for radius, travel in zip(pixel_radii, max_travel, strict=True)]
    risks = [np.zeros((2, CUBE_SIZE, len(grid.tops), len(grid.lefts)), np.float32) for grid in grids]

    def process_tile(spans: TileSlices) -> TileAccumulator:
        (top, bottom), (left, right) = (
            (max(span.start - halo, 0), min(span.stop + halo + block_length, length))
            for span, halo, block_length, length in zip(spans, halos, stage.block_shape, shape, strict=True)
        )
        sums = aligned_zeros(channel_count, 2, len(window), bottom - top, right - left)
        pitch = right - left
        plane_pitch = (bottom - top) * pitch
        for grid, planes, grid_risks in zip(grids, planes_by_grid, risks, strict=True):
            rows = slice(*grid.tops.searchsorted([spans[0].start, spans[0].stop]))
            columns = slice(*grid.lefts.searchsorted([spans[1].start, spans[1].stop]))
            tile_risks = grid_risks[..., rows, columns].copy()  # A view's type depends on its contiguity.
            start = grid.plane_index - planes.reference_index
            layout = FlatLayout(start * plane_pitch - top * pitch - left, plane_pitch, pitch)
            filter_grid(
                planes, grid.tops[rows], grid.lefts[columns], sums.reshape(channel_count, 2, -1), layout, tile_risks
            )
            grid_risks[..., rows, columns] = tile_risks
        return TileAccumulator(top, left, sums.reshape(-1, *sums.shape[3:]))

    corner_shape = [length - block_length + 1 for length, block_length in zip(shape, stage.block_shape, strict=True)]
    tiles = [tile.target for tile in plan_tiles(corner_shape, TILE_SHAPE)]
    tile_pixels = math.prod(map(min, np.add(TILE_SHAPE, stage.block_shape) + 2 * np.array(halos), shape, strict=True))
    total = sum_tiles(process_tile, tiles, (2 * channel_count * len(window), *shape), int(tile_pixels))
    return WindowSums(total.reshape(channel_count, 2, len(window), *shape).swapaxes(0, 2), risks)


def _select_grid_planes(
    window: Sequence[SequencePlane],
    grids: Sequence[ReferenceGrid],
    stage: CubeStage | TubeStage,
    compute_variances: Callable[[Array], Array],
) -> list[GridPlanes]:
    _, height, width = window[0].noisy.shape
    depth = min(stage.depth, len(window))
    pilots = [plane.pilot for plane in window if plane.pilot is not None]
    noisy, layout = _pad_window([plane.noisy for plane in window])
    pilot = _pad_window(pilots)[0] if pilots else noisy
    motion = np.array([plane.motion for plane in window], np.float32)
    variance = np.array([plane.variance for plane in window], np.float32)

    def select_planes(grid: ReferenceGrid) -> GridPlanes:
        start = max(grid.first_plane_index - stage.radii[0], 0)
        stop = grid.first_plane_index + depth + stage.radii[0]
        return GridPlanes(
            noisy,
            pilot,
            layout._replace(origin=layout.origin + start * layout.plane_pitch),
            (height, width),
            motion[start:stop],
            variance[start:stop],
            np.array(list(map(compute_variances, window[grid.plane_index].correlation))),
            grid.plane_index - start,
            grid.first_plane_index - start,
            depth,
        )

    return list(map(select_planes, grids))


def _pad_window(window: Sequence[Planes]) -> tuple[Array, FlatLayout]:
    """Return `(C, values)`, with margins of zeros that matching reads. Odd pitches avoid cache set conflicts."""
    channel_count, height, width = window[0].shape
    pitch = compute_padded_width(width)
    row_count = height + 2 * _MARGIN_ROWS | 1
    padded = aligned_zeros(channel_count, len(window), row_count, pitch)
    for index, planes in enumerate(window):
        padded[:, index, _MARGIN_ROWS : _MARGIN_ROWS + height, MARGIN : MARGIN + width] = planes
    return padded.reshape(channel_count, -1), FlatLayout(_MARGIN_ROWS * pitch + MARGIN, row_count * pitch, pitch)
