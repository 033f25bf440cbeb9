"""Collaborative filtering and aggregation of the groups in one tile.

The vertical pass of the 2-D transform is computed once per position and stored column-major in a ring buffer of rows.
A block is then 64 consecutive floats, and its horizontal pass needs no transposition. Filtered blocks are accumulated
in the same layout, and a row is inverse-transformed only after the last group that overlaps it.
"""

import numpy as np

from patchprior._utils.arithmetic import round_up
from patchprior._utils.typing import Array
from patchprior.backends.cpu.bm3d.matching import (
    BlockTile,
    count_blocks_per_strip,
    unpack_match_distance,
    unpack_match_offset,
)
from patchprior.backends.cpu.bm3d.shrinkage import shrink_group
from patchprior.backends.cpu.bm3d.thresholds import SPECTRUM_LENGTH, ShrinkageParameters, compute_group_thresholds
from patchprior.backends.cpu.bm3d.transforms import (
    KAISER_WINDOW,
    apply_forward_transform,
    apply_inverse_transform,
    join_block_pair,
    load_vector4,
    load_vector8,
    store_vector8,
    transpose_to_columns,
    transpose_to_rows,
)
from patchprior.backends.cpu.jit import CompileTimeInt, inline, kernel
from patchprior.backends.cpu.memory import aligned_empty, aligned_zeros
from patchprior.backends.cpu.simd import LANES, concat_high_halves, concat_low_halves, load, splat, store
from patchprior.backends.denoising_protocol import BLOCK_SIZE, NO_MATCH, MatchingParameters

_KAISER_WINDOW_BY_COLUMN = np.repeat(KAISER_WINDOW, BLOCK_SIZE)


def filter_groups(
    noisy: Array,
    pilot: Array | None,
    shrinkage_by_plane: list[ShrinkageParameters],
    matches: Array,
    tile: BlockTile,
    matching: MatchingParameters,
) -> Array:
    """Return the weighted block sums of all planes, then their weights, starting `radius` pixels before `tile`.

    The groups are Wiener-filtered if `pilot` is given, and hard-thresholded otherwise.
    """
    row_count = tile.bottom - tile.top
    column_count = tile.right - tile.left
    group_extent = 2 * matching.radius + BLOCK_SIZE
    height = (row_count - 1) * matching.step + group_extent
    width = round_up((column_count - 1) * matching.step + group_extent, LANES)
    ring_buffers = aligned_empty(3, (2 * matching.radius + 1) * (width + 2) * BLOCK_SIZE)
    group_buffers = aligned_empty(2, matching.group_size // 2 * SPECTRUM_LENGTH)
    block_offsets = np.empty((matching.group_size, 2), np.int64)
    sums = aligned_zeros(2, len(noisy), height, width)
    layout = matching.step, matching.radius, count_blocks_per_strip(matching), column_count
    for plane_index, pilot_plane in enumerate(noisy if pilot is None else pilot):
        _filter_plane(
            noisy[plane_index].reshape(-1),
            pilot_plane.reshape(-1),
            noisy.shape[2],
            CompileTimeInt(pilot is not None),
            matches,
            layout,
            shrinkage_by_plane[plane_index],
            (*ring_buffers, *group_buffers, aligned_zeros(height * (LANES + width)), block_offsets),
            tuple(sums[:, plane_index]),
        )
    return sums.reshape(-1, height, width)


@kernel
def _filter_plane(
    noisy: Array,
    pilot: Array,
    region_width: int,
    wiener_flag: int,
    matches: Array,
    layout: tuple[int, int, int, int],
    shrinkage: ShrinkageParameters,
    scratch: tuple[Array, ...],
    sums: tuple[Array, ...],
) -> None:
    """Filter every group. A row of `block_offsets` is a block's index in the ring buffers, then in `weights`."""
    step, radius, blocks_per_strip, column_count = layout
    is_wiener = bool(wiener_flag)
    noisy_ring, pilot_ring, output_ring, group, pilot_group, weights, block_offsets = scratch
    width = sums[0].shape[1]
    ring_height = 2 * radius + 1
    pitch = len(noisy_ring) // ring_height
    loaded_row_count = 0
    for row in range(len(matches) + 1):  # The extra iteration flushes the ring buffer.
        top = row * step if row < len(matches) else loaded_row_count
        for y in range(loaded_row_count, top + ring_height):
            row_offset = y % ring_height * pitch
            if y >= ring_height:
                _flush_ring_row(output_ring, row_offset, weights, y - ring_height, is_wiener, sums)
            if row < len(matches):
                _fill_ring_row(noisy, region_width, y, width, is_wiener, noisy_ring, row_offset)
                if is_wiener:
                    _fill_ring_row(pilot, region_width, y, width, is_wiener, pilot_ring, row_offset)
                for offset in range(row_offset, row_offset + width * BLOCK_SIZE, LANES):
                    store(output_ring, offset, 0.0)
        loaded_row_count = top + ring_height
        top_ring_row = top % ring_height
        for column in range(column_count if row < len(matches) else 0):
            strip_index = column // blocks_per_strip
            lane = column % blocks_per_strip + LANES - blocks_per_strip
            group_size = matches.shape[2]
            while matches[row, strip_index, group_size - 1, lane] >= NO_MATCH:
                group_size //= 2
            for rank in range(group_size):
                dy, dx = unpack_match_offset(matches[row, strip_index, rank, lane])
                ring_row = top_ring_row + dy - (ring_height if top_ring_row + dy >= ring_height else 0)
                block_offsets[rank, 0] = ring_row * pitch + (column * step + dx) * BLOCK_SIZE
                block_offsets[rank, 1] = (top + dy) * (LANES + width) + LANES + column * step + dx
            pair_count = group_size // 2
            for pair_index in range(pair_count):
                pair_offsets = block_offsets[pair_index, 0], block_offsets[pair_index + pair_count, 0]
                _gather_block_pair(noisy_ring, pair_offsets, is_wiener, group, pair_index * SPECTRUM_LENGTH)
                if is_wiener:
                    _gather_block_pair(pilot_ring, pair_offsets, is_wiener, pilot_group, pair_index * SPECTRUM_LENGTH)
            median_distance = unpack_match_distance(matches[row, strip_index, pair_count, lane])
            thresholds = compute_group_thresholds(shrinkage, median_distance)
            # The paper weights by the residual noise variance to the power -1; -0.5 and -0.75 give a higher PSNR.
            residual_std = np.sqrt(
                shrink_group(group, pilot_group, pair_count, shrinkage.tables, thresholds, is_wiener)
            )
            weight = np.float32(1) / (residual_std * np.sqrt(residual_std) if is_wiener else residual_std)
            for pair_index in range(pair_count):
                pair_offsets = block_offsets[pair_index, 0], block_offsets[pair_index + pair_count, 0]
                _scatter_block_pair(group, pair_index * SPECTRUM_LENGTH, weight, is_wiener, output_ring, pair_offsets)
            for rank in range(group_size):
                weights[np.uint64(block_offsets[rank, 1])] += weight


@inline
def _fill_ring_row(
    region: Array, region_width: int, y: int, width: int, is_wiener: bool, ring: Array, row_offset: int
) -> None:
    """Store in `ring` the vertical transforms of the blocks whose top row is `y`."""
    for x in range(0, width, LANES):
        rows = load_vector8(region, (BLOCK_SIZE + y) * region_width + BLOCK_SIZE + x, region_width)
        columns = transpose_to_columns(apply_forward_transform(rows, is_wiener))
        store_vector8(ring, row_offset + x * BLOCK_SIZE, columns)


@inline
def _flush_ring_row(
    ring: Array, row_offset: int, weights: Array, y: int, is_wiener: bool, sums: tuple[Array, ...]
) -> None:
    """Inverse-transform a complete row of `ring`, and add it to rows `y` to `y + 7` of `sums`."""
    width = sums[0].shape[1]
    for x in range(0, width, LANES):
        columns = load_vector8(ring, row_offset + x * BLOCK_SIZE, LANES)
        rows = apply_inverse_transform(transpose_to_rows(columns), is_wiener)
        weight = splat(0.0)
        for k in range(BLOCK_SIZE):
            weight += KAISER_WINDOW[k] * load(weights, y * (LANES + width) + LANES + x - k)
        for k in range(BLOCK_SIZE):
            store(sums[0], y + k, x, load(sums[0], y + k, x) + KAISER_WINDOW[k] * rows[k])
            store(sums[1], y + k, x, load(sums[1], y + k, x) + KAISER_WINDOW[k] * weight)


@inline
def _gather_block_pair(
    ring: Array, pair_offsets: tuple[int, int], is_wiener: bool, group: Array, group_offset: int
) -> None:
    """Apply the horizontal transform to two blocks, one in each half of the vectors."""
    columns = join_block_pair(load_vector4(ring, pair_offsets[0], LANES) + load_vector4(ring, pair_offsets[1], LANES))
    store_vector8(group, group_offset, apply_forward_transform(columns, is_wiener))


@inline
def _scatter_block_pair(
    group: Array, group_offset: int, weight: np.float32, is_wiener: bool, ring: Array, pair_offsets: tuple[int, int]
) -> None:
    """Invert the horizontal transform of two blocks, and add them to `ring`."""
    columns = apply_inverse_transform(load_vector8(group, group_offset, LANES), is_wiener)
    for k in range(0, BLOCK_SIZE, 2):
        window = weight * load(_KAISER_WINDOW_BY_COLUMN, k * BLOCK_SIZE)
        offset_a = pair_offsets[0] + k * BLOCK_SIZE
        offset_b = pair_offsets[1] + k * BLOCK_SIZE
        store(ring, offset_a, load(ring, offset_a) + window * concat_low_halves(columns[k], columns[k + 1]))
        store(ring, offset_b, load(ring, offset_b) + window * concat_high_halves(columns[k], columns[k + 1]))
