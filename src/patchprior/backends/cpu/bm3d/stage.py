"""One BM3D stage over a whole image, parallelized over tiles."""

from collections.abc import Sequence

import numpy as np

from patchprior._utils.arithmetic import round_up
from patchprior._utils.parallelism import split_range
from patchprior._utils.typing import Array, Planes
from patchprior.backends.block_grid import count_reference_blocks
from patchprior.backends.cpu.aggregation import TileAccumulator, average_tiles
from patchprior.backends.cpu.bm3d.filtering import filter_groups
from patchprior.backends.cpu.bm3d.matching import (
    BlockTile,
    compute_region_border,
    count_blocks_per_strip,
    match_blocks,
)
from patchprior.backends.cpu.bm3d.thresholds import build_shrinkage_parameters
from patchprior.backends.cpu.padding import extract_reflected_region
from patchprior.backends.cpu.simd import LANES
from patchprior.backends.denoising_protocol import BLOCK_SIZE, NO_MATCH, MatchCache, MatchingParameters, ShrinkageRule

# In pixels. The width determines the size of the ring buffers, which must stay in the cache.
TILE_HEIGHT = 264
TILE_WIDTH = 140
_MIN_SPLIT_BAND_ROWS = 8  # Grid rows.


def run_bm3d_stage(
    noisy: Planes,
    pilot: Planes | None,
    matching: MatchingParameters,
    rule: ShrinkageRule,
    sigma: float,
    threshold_factors: Sequence[float],
    match_cache: MatchCache | None,
) -> Planes:
    """Implement `DenoisingOperations.run_bm3d_stage`. The keys of `match_cache` are `(tile, matching)`."""
    step = matching.step
    border = compute_region_border(matching)
    shrinkage_by_plane = [
        build_shrinkage_parameters(matching, rule, pilot is not None, sigma, factor) for factor in threshold_factors
    ]

    def process_tile(tile: BlockTile) -> TileAccumulator:
        top = tile.top * step
        left = tile.left * step
        cell_count = round_up(tile.right - tile.left, count_blocks_per_strip(matching)) + matching.cells_per_block
        row_span = top - border, (tile.bottom + matching.cells_per_block) * step + border + BLOCK_SIZE
        column_span = left - border, left + cell_count * step + border + LANES
        noisy_region = extract_reflected_region(noisy, row_span, column_span)
        pilot_region = None if pilot is None else extract_reflected_region(pilot, row_span, column_span)
        matches = None if match_cache is None else match_cache.get((tile, matching))
        if matches is None:
            matches = match_blocks((noisy_region if pilot_region is None else pilot_region)[0], tile, matching)
            if match_cache is not None:
                match_cache[tile, matching] = matches
        sums = filter_groups(noisy_region, pilot_region, shrinkage_by_plane, matches, tile, matching)
        return TileAccumulator(top - matching.radius, left - matching.radius, sums)

    return average_tiles(process_tile, _split_block_grid(noisy.shape[1], noisy.shape[2], matching), noisy)


def compute_match_distance_map(match_cache: MatchCache, shape: tuple[int, ...]) -> Array:
    """Implement `DenoisingOperations.compute_match_distance_map`."""
    last_tile, matching = next(reversed(match_cache))
    distances = np.empty((last_tile.grid_rows, last_tile.grid_columns), np.float32)
    for (tile, tile_matching), matches in match_cache.items():
        if tile_matching == matching:
            median_matches = matches[:, :, matching.group_size // 2, -count_blocks_per_strip(matching) :]
            median_matches = median_matches.reshape(len(matches), -1)[:, : tile.right - tile.left]
            finite_matches = np.minimum(median_matches, NO_MATCH - 1)
            distances[tile.top : tile.bottom, tile.left : tile.right] = finite_matches.view(np.float32)
    row_indices, column_indices = (
        np.clip((np.arange(length) - (BLOCK_SIZE - matching.step) // 2) // matching.step, 0, block_count - 1)
        for length, block_count in zip(shape, distances.shape, strict=True)
    )
    return np.asarray((distances / matching.compared_pixel_count)[row_indices].take(column_indices, 1))


def _split_block_grid(height: int, width: int, matching: MatchingParameters) -> list[BlockTile]:
    """Split the grid of reference blocks into tiles."""
    row_count, column_count = (count_reference_blocks(length, matching.step) for length in (height, width))
    *row_spans, (top, bottom) = split_range(row_count, TILE_HEIGHT // matching.step)
    split_row = bottom - (bottom - top) // 3  # Scheduling small tiles last balances the load of the threads.
    if bottom - split_row >= _MIN_SPLIT_BAND_ROWS:
        row_spans += [(top, split_row), (split_row, bottom)]
    else:
        row_spans.append((top, bottom))
    column_spans = split_range(column_count, TILE_WIDTH // matching.step, count_blocks_per_strip(matching))
    return [BlockTile(*rows, *columns, row_count, column_count) for rows in row_spans for columns in column_spans]
