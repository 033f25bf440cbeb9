"""Block matching.

Reference blocks lie on a grid, and the lanes hold 16 horizontally adjacent grid cells. For each offset, the squared
difference of a cell is computed once and reused by all blocks that cover it. Blocks are therefore compared over an
integer number of cells: 9x9 pixels at step 3, and 8x8 at step 4.

A match is one int32: the bits of its float32 distance, with the offset in the lowest 12. Offsets are hashed into bins
so that adjacent offsets do not collide. Each bin retains its minimum, with one instruction, and the minima are sorted.
"""

from typing import NamedTuple

import numpy as np

from patchprior._utils.typing import Array
from patchprior.backends.cpu.jit import CompileTimeInt, inline, kernel
from patchprior.backends.cpu.memory import aligned_empty
from patchprior.backends.cpu.simd import (
    LANES,
    Vector,
    create_window,
    iota,
    load,
    minimum,
    slide_window,
    splat,
    store,
    sum_trailing_lanes,
    to_bits,
    where,
)
from patchprior.backends.cpu.sorting import build_sorting_network, sort_lanes
from patchprior.backends.denoising_protocol import BIN_COUNTS, BLOCK_SIZE, NO_MATCH, OFFSET_BITS, MatchingParameters

_OFFSET_MASK = (1 << 2 * OFFSET_BITS) - 1
_MAX_CHUNK_ROWS = 15  # Grid rows. Their reference and candidate strips fit in an L1 cache of 32 KiB.


class BlockTile(NamedTuple):
    """A rectangle of the `grid_rows` x `grid_columns` grid of reference blocks."""

    top: int
    bottom: int
    left: int
    right: int
    grid_rows: int
    grid_columns: int


def compute_region_border(matching: MatchingParameters) -> int:
    """Return the pixel count above and to the left of a tile's first block in its padded region."""
    return matching.radius + BLOCK_SIZE


def count_blocks_per_strip(matching: MatchingParameters) -> int:
    """Return the number of blocks whose cells fit in one vector."""
    return LANES + 1 - matching.cells_per_block


def match_blocks(region: Array, tile: BlockTile, matching: MatchingParameters) -> Array:
    """Return `(rows, strips, group_size, LANES)` matches, nearest first. A strip's blocks are in its last lanes."""
    step, cells_per_block, radius, group_size, row_stride = matching
    strip_count = -(-(tile.right - tile.left) // count_blocks_per_strip(matching))
    matches = aligned_empty(tile.bottom - tile.top, strip_count, group_size, LANES, dtype=np.int32)
    phases = aligned_empty(step, len(region), region.shape[1] // step)
    _split_phases(region, CompileTimeInt(step), phases)
    strip_buffers = aligned_empty(3, ((_MAX_CHUNK_ROWS + cells_per_block) * step + 2 * radius) * step * LANES)
    bins = aligned_empty(_MAX_CHUNK_ROWS, BIN_COUNTS[group_size], LANES, dtype=np.int32)
    _match_tile(
        phases,
        CompileTimeInt(step),
        CompileTimeInt(cells_per_block),
        CompileTimeInt(row_stride),
        radius,
        compute_region_border(matching) - (cells_per_block * step - BLOCK_SIZE) // 2,
        tuple(tile),
        strip_buffers,
        bins,
        build_sorting_network(bins.shape[1], group_size - 1),
        matches,
    )
    return matches


@inline
def unpack_match_distance(match: int) -> float:
    """Return the sum of squared differences of a match."""
    return float(np.int32(match & ~_OFFSET_MASK).view(np.float32))


@inline
def unpack_match_offset(match: int) -> tuple[int, int]:
    """Return `dy + radius` and `dx + radius`."""
    return (match & _OFFSET_MASK) >> OFFSET_BITS, match & ((1 << OFFSET_BITS) - 1)


@kernel
def _split_phases(region: Array, step: int, phases: Array) -> None:
    """Compute the polyphase decomposition `phases[p, y, i] = region[y, i * step + p]`."""
    for y in range(len(region)):
        for cell_index in range(phases.shape[2]):
            for phase in range(step):
                phases[phase, y, cell_index] = region[y, cell_index * step + phase]


@kernel
def _match_tile(
    phases: Array,
    step: int,
    cells_per_block: int,
    row_stride: int,
    radius: int,
    origin: int,
    tile: tuple[int, ...],
    strip_buffers: Array,
    bins: Array,
    sorting_network: Array,
    matches: Array,
) -> None:
    """Fill `matches`. The first cell starts at pixel `(origin, origin)` of the region."""
    top, bottom, left, _, grid_rows, grid_columns = tile
    chunk_count = -(-(bottom - top) // _MAX_CHUNK_ROWS)
    for strip_index in range(matches.shape[1]):
        first_column = strip_index * (LANES + 1 - cells_per_block)
        x = origin + first_column * step
        block_x = iota(left + first_column + 1 - cells_per_block) * step
        for chunk_index in range(chunk_count):
            start_row = (bottom - top) * chunk_index // chunk_count
            stop_row = (bottom - top) * (chunk_index + 1) // chunk_count
            y = origin + start_row * step
            chunk_height = (stop_row - start_row + cells_per_block - 1) * step
            bins[:] = NO_MATCH
            _copy_strip(phases, step, y, x, chunk_height, strip_buffers[0])
            for dx in range(-radius, radius + 1):
                max_dy = int(np.sqrt(radius * (radius + 1) - dx * dx))
                _copy_strip(phases, step, y - max_dy, x + dx, chunk_height + 2 * max_dy, strip_buffers[1])
                penalty = where((block_x + dx >= 0) & (block_x + dx <= (grid_columns - 1) * step), 0.0, np.inf)
                for dy in range(-max_dy, max_dy + 1):
                    if dx or dy:
                        valid_start = max(-(dy // step) - top - start_row, 0)
                        valid_stop = min(grid_rows + -dy // step - top, stop_row) - start_row
                        packed_offset = (dy + radius) << OFFSET_BITS | (dx + radius)
                        bin_index = (dx + 7 * dy + 8 * radius) % bins.shape[1]
                        _update_bins(
                            strip_buffers,
                            step,
                            cells_per_block,
                            row_stride,
                            (valid_start, valid_stop),
                            dy + max_dy,
                            penalty,
                            packed_offset,
                            bin_index,
                            bins,
                        )
            for row in range(start_row, stop_row):
                sort_lanes(bins[row - start_row], sorting_network)
                store(matches, row, strip_index, 0, 0, radius << OFFSET_BITS | radius)
                for rank in range(1, matches.shape[2]):
                    store(matches, row, strip_index, rank, 0, load(bins, row - start_row, rank - 1, 0))


@inline
def _copy_strip(phases: Array, step: int, top: int, left: int, row_count: int, strip_buffer: Array) -> None:
    for column in range(step):
        cell_index, phase = divmod(left + column, step)
        for y in range(row_count):
            store(strip_buffer, (y * step + column) * LANES, load(phases, phase, top + y, cell_index))


@inline
def _update_bins(
    strip_buffers: Array,
    step: int,
    cells_per_block: int,
    row_stride: int,
    row_span: tuple[int, int],
    candidate_row: int,
    penalty: Vector,
    packed_offset: int,
    bin_index: int,
    bins: Array,
) -> None:
    """Evaluate one offset for the blocks in `row_span`.

    `strip_buffers` holds the reference strip, the candidate strip, which is read from `candidate_row`, and column sums.
    """
    window = create_window(cells_per_block)
    for cell_row in range(row_span[0], row_span[1] + cells_per_block - 1):
        cell_ssd = splat(-0.0)
        for y in range(0, step, row_stride):
            row_ssd = splat(-0.0)
            for x in range(step):
                index = ((cell_row * step + y) * step + x) * LANES
                candidate_index = index + candidate_row * step * LANES
                difference = load(strip_buffers, 0, index) - load(strip_buffers, 1, candidate_index)
                row_ssd += difference * difference
            cell_ssd += row_ssd
        window = slide_window(window, cell_ssd, 1.0)
        store(strip_buffers, 2, cell_row * LANES, window[-1])
    # A separate loop shortens the dependency chains, so that more iterations overlap in the CPU's scheduler.
    for block_row in range(row_span[0], row_span[1]):
        column_ssd = load(strip_buffers, 2, (block_row + cells_per_block - 1) * LANES)
        distance = penalty + sum_trailing_lanes(column_ssd, column_ssd, cells_per_block)
        match = to_bits(distance) & ~_OFFSET_MASK | packed_offset
        store(bins, block_row, bin_index, 0, minimum(load(bins, block_row, bin_index, 0), match))
