"""Non-local means with a different search radius for each patch.

Most candidates in a large disc have negligible weights. Three tests of increasing cost reject them: a bound for each
block of candidates, a bound for each candidate, and the distance itself. Each test compacts a list of blocks, which
avoids unpredictable branches. Beyond a dense radius, superblocks are sampled with a probability that decreases as the
inverse square of their distance, and their weights are divided by it. The sums are unbiased, and the number of
sampled candidates is logarithmic in the radius.
"""

from typing import NamedTuple

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from patchprior._utils.parallelism import split_range
from patchprior._utils.typing import Array, Planes, Span
from patchprior.backends.cpu.aggregation import TileAccumulator, average_tiles
from patchprior.backends.cpu.jit import CompileTimeInt, inline, kernel
from patchprior.backends.cpu.memory import aligned_empty, aligned_zeros
from patchprior.backends.cpu.nlm.candidate_blocks import (
    BLOCK_SIZE,
    DESCRIPTOR_LENGTH,
    LANE_COLUMNS,
    LANE_ROWS,
    SUPERBLOCK_SIZE,
    CandidateBlocks,
    bound_block_distances,
    bound_patch_distances,
    build_candidate_blocks,
    get_strip_index,
)
from patchprior.backends.cpu.simd import (
    LANES,
    Vector,
    exp2,
    load,
    maximum,
    pack_mask_bits,
    reduce_any,
    reduce_sum,
    splat,
    store,
    where,
)
from patchprior.backends.denoising_protocol import WeightExponent

MIN_LOG2_WEIGHT = -12.0
"""Weights below `2 ** MIN_LOG2_WEIGHT` are discarded. The query patch has weight 1."""
_BAND_HEIGHT = 8  # Rows per parallel task.
_QUEUE_CAPACITY = 32  # Blocks, whose pixels stay in the L1 cache until they are accumulated.
_FLUSH_GROUP_SIZE = 4  # Blocks per update of the patch sums.
_MIN_PRUNING_RADIUS = 24.0  # Pixels. In a smaller disc the bound for each candidate rejects too few blocks.
_SEQUENCE_PERIOD = 1 << 16
_SEQUENCE_RATIO = 1.1673039783  # The real root of `x ** 5 = x + 1`, a generalized golden ratio.
_SEQUENCE_STEPS = tuple(int(_SEQUENCE_PERIOD / _SEQUENCE_RATIO**power) | 1 for power in range(1, 5))
"""The steps of a low-discrepancy sequence, for the row and the column of the query, then of the superblock.
Overlapping queries therefore sample different superblocks."""


class _Disc(NamedTuple):
    """The center and the radius of a search disc, and the radius within which it is not sampled, in pixels."""

    y: int
    x: int
    radius: float
    dense_radius: float


class _Workspace(NamedTuple):
    """The state of one query patch."""

    patch: Array
    """`(C, patch_size, patch_size)`, flattened."""
    descriptor: Array
    block_corners: Array
    """`(capacity, 2)`: the block row and block column of each block that passed the tests so far."""
    queued_indices: Array
    """The strip index of each block that has a match."""
    queued_weights: Array
    patch_sums: Array
    """One vector per pixel of the patch, and a last one for the weights."""


def average_adaptive_windows(
    planes: Planes, radii: Array, dense_radius: float, patch_size: int, exponent: WeightExponent
) -> Planes:
    """Apply non-local means with a search disc per patch. `radii` is `(H, W)`, in pixels, as is `dense_radius`."""
    channel_count, height, width = planes.shape
    border = patch_size // 2
    blocks = build_candidate_blocks(planes, patch_size)
    radii = np.minimum(radii, height + width, dtype=float)
    max_distance = np.float32((MIN_LOG2_WEIGHT - exponent.intercept) / exponent.slope)

    def process_band(row_span: Span) -> TileAccumulator:
        top, bottom = row_span
        sums = aligned_zeros(channel_count + 1, bottom - top + patch_size, width + patch_size)
        workspace = _Workspace(
            aligned_empty(channel_count * patch_size**2),
            aligned_empty(DESCRIPTOR_LENGTH),
            np.empty((_QUEUE_CAPACITY + blocks.boxes.shape[1] * LANES, 2), np.int64),
            np.zeros(_QUEUE_CAPACITY + _FLUSH_GROUP_SIZE, np.int64),
            aligned_empty(_QUEUE_CAPACITY + _FLUSH_GROUP_SIZE, LANES),
            aligned_zeros((channel_count * patch_size**2 + 1) * LANES),
        )
        _accumulate_band(
            blocks,
            CompileTimeInt(channel_count),
            CompileTimeInt(patch_size),
            radii,
            float(min(dense_radius, height + width)),
            (exponent.intercept, exponent.slope),
            max_distance,
            row_span,
            workspace,
            sums,
        )
        return TileAccumulator(top - border, -border, sums)

    return average_tiles(process_band, split_range(height, _BAND_HEIGHT), planes)


@kernel
def _accumulate_band(
    blocks: CandidateBlocks,
    channel_count: int,
    patch_size: int,
    radii: Array,
    dense_radius: float,
    exponent: tuple[np.float32, np.float32],
    max_distance: np.float32,
    row_span: Span,
    workspace: _Workspace,
    sums: Array,
) -> None:
    height, width = radii.shape
    for left in range(width):  # Column by column, the discs of consecutive queries overlap the most.
        for top in range(row_span[0], row_span[1]):
            disc = _Disc(top, left, radii[top, left], dense_radius)
            squared_radius = np.float32(np.floor(disc.radius**2))
            _load_query(blocks, channel_count, patch_size, disc, workspace)
            queue_length = 0
            block_count = 0
            last_row = min(top + int(disc.radius), height - 1) // SUPERBLOCK_SIZE
            for superblock_row in range(max(top - int(disc.radius), 0) // SUPERBLOCK_SIZE, last_row + 1):
                block_count = _append_blocks(blocks, disc, superblock_row, max_distance, workspace, block_count)
                if block_count < _QUEUE_CAPACITY and superblock_row < last_row:
                    continue
                if disc.radius >= _MIN_PRUNING_RADIUS:
                    block_count = _prune_blocks(blocks, max_distance, workspace, block_count)
                for block_index in range(block_count):
                    y = workspace.block_corners[block_index, 0] * BLOCK_SIZE
                    x = workspace.block_corners[block_index, 1] * BLOCK_SIZE
                    strip_index = get_strip_index(blocks, y, x)
                    distances = _compute_distances(blocks, channel_count, patch_size, strip_index, workspace.patch)
                    dy = load(LANE_ROWS, 0) + (y - top)
                    dx = load(LANE_COLUMNS, 0) + (x - left)
                    is_in_disc = (dy * dy + dx * dx <= squared_radius) & (dy < height - top) & (dx < width - left)
                    is_match = is_in_disc & (distances < max_distance)
                    gain = _compute_sampling_gain(disc, y // SUPERBLOCK_SIZE, x // SUPERBLOCK_SIZE)
                    weights = where(is_match, gain * exp2(exponent[0] + exponent[1] * distances), 0.0)
                    store(workspace.queued_weights, queue_length, 0, weights)
                    workspace.queued_indices[np.uint64(queue_length)] = strip_index
                    queue_length += reduce_any(is_match)
                    if queue_length == _QUEUE_CAPACITY:
                        _flush_queue(blocks, channel_count, patch_size, workspace, queue_length)
                        queue_length = 0
                block_count = 0
            _flush_queue(blocks, channel_count, patch_size, workspace, queue_length)
            _flush_patch_sums(workspace.patch_sums, channel_count, patch_size, top - row_span[0], left, sums)


@inline
def _load_query(
    blocks: CandidateBlocks, channel_count: int, patch_size: int, disc: _Disc, workspace: _Workspace
) -> None:
    """Copy the pixels and the descriptor of the patch at the center of `disc` to `workspace`."""
    for channel in range(channel_count):
        for row in range(patch_size):
            for column in range(patch_size):
                strip_index = np.uint64(get_strip_index(blocks, disc.y + row, disc.x + column))
                workspace.patch[(channel * patch_size + row) * patch_size + column] = blocks.strips[
                    channel, strip_index
                ]
    descriptors = blocks.descriptors[disc.y // BLOCK_SIZE, disc.x // BLOCK_SIZE]
    for frequency in range(DESCRIPTOR_LENGTH):
        workspace.descriptor[frequency] = descriptors[frequency, disc.y % BLOCK_SIZE * BLOCK_SIZE + disc.x % BLOCK_SIZE]


@inline
def _measure_gap(coordinate: int, superblock_index: int) -> int:
    """Return the distance along one axis from `coordinate` to the nearest patch of a superblock."""
    offset = superblock_index * SUPERBLOCK_SIZE - coordinate
    return max(offset, 1 - SUPERBLOCK_SIZE - offset, 0)


@inline
def _compute_sampling_gain(disc: _Disc, superblock_row: int, superblock_column: int) -> float:
    """Return the inverse of the probability that a superblock is sampled."""
    squared_distance = _measure_gap(disc.y, superblock_row) ** 2 + _measure_gap(disc.x, superblock_column) ** 2
    return max(squared_distance * (1 / disc.dense_radius**2), 1.0)


@inline
def _append_blocks(
    blocks: CandidateBlocks,
    disc: _Disc,
    superblock_row: int,
    max_distance: np.float32,
    workspace: _Workspace,
    block_count: int,
) -> int:
    """List the sampled blocks in a row of superblocks that may have a match in `disc`; return the new count."""
    half_extent = (BLOCK_SIZE - 1) / 2
    top_dy = superblock_row * SUPERBLOCK_SIZE - disc.y
    max_dx = int(np.sqrt(disc.radius**2 - _measure_gap(disc.y, superblock_row) ** 2))
    dy = maximum(abs(load(LANE_ROWS, 0) * BLOCK_SIZE + (top_dy + half_extent)) - half_extent, 0.0)
    max_squared_dx = disc.radius**2 - dy * dy
    # The sample is invariant to shifts of the image by whole superblocks.
    query_row, query_y = divmod(disc.y, SUPERBLOCK_SIZE)
    query_column, query_x = divmod(disc.x, SUPERBLOCK_SIZE)
    phase = query_y * _SEQUENCE_STEPS[0] + query_x * _SEQUENCE_STEPS[1]
    phase += (superblock_row - query_row) * _SEQUENCE_STEPS[2] - query_column * _SEQUENCE_STEPS[3]
    stop_column = min((disc.x + max_dx) // SUPERBLOCK_SIZE + 1, blocks.boxes.shape[1])
    for superblock_column in range(max(disc.x - max_dx, 0) // SUPERBLOCK_SIZE, stop_column):
        variate = (phase + superblock_column * _SEQUENCE_STEPS[3]) & (_SEQUENCE_PERIOD - 1)
        if variate * _compute_sampling_gain(disc, superblock_row, superblock_column) >= _SEQUENCE_PERIOD:
            continue
        bounds = bound_block_distances(blocks, superblock_row, superblock_column, workspace.descriptor)
        lane_mask = pack_mask_bits(bounds < max_distance)
        if not lane_mask:
            continue
        left_dx = superblock_column * SUPERBLOCK_SIZE - disc.x
        dx = maximum(abs(load(LANE_COLUMNS, 0) * BLOCK_SIZE + (left_dx + half_extent)) - half_extent, 0.0)
        lane_mask &= pack_mask_bits(dx * dx <= max_squared_dx)
        while lane_mask:
            lane = trailing_zeros(lane_mask)
            lane_mask &= lane_mask - 1
            workspace.block_corners[np.uint64(block_count), 0] = superblock_row * BLOCK_SIZE + lane // BLOCK_SIZE
            workspace.block_corners[np.uint64(block_count), 1] = superblock_column * BLOCK_SIZE + lane % BLOCK_SIZE
            block_count += 1
    return block_count


@inline
def _prune_blocks(blocks: CandidateBlocks, max_distance: np.float32, workspace: _Workspace, block_count: int) -> int:
    """Keep the listed blocks in which some patch has a lower bound below `max_distance`; return their count."""
    corners = workspace.block_corners
    kept_count = 0
    for block_index in range(block_count):
        block_row = corners[block_index, 0]
        block_column = corners[block_index, 1]
        corners[np.uint64(kept_count), 0] = block_row
        corners[np.uint64(kept_count), 1] = block_column
        bounds = bound_patch_distances(blocks, block_row, block_column, workspace.descriptor)
        kept_count += reduce_any(bounds < max_distance)
    return kept_count


@inline
def _compute_distances(
    blocks: CandidateBlocks, channel_count: int, patch_size: int, strip_index: int, patch: Array
) -> Vector:
    """Return the sums of squared differences from `patch` to the patches of the block at `strip_index`."""
    total = splat(0.0)
    for channel in range(channel_count):
        for column in range(patch_size):
            column_sum = splat(-0.0)
            for row in range(patch_size):
                pixels = load(blocks.strips, channel, strip_index + get_strip_index(blocks, row, column))
                difference = pixels - patch[(channel * patch_size + row) * patch_size + column]
                column_sum += difference * difference
            total += column_sum
    return total


@inline
def _flush_queue(
    blocks: CandidateBlocks, channel_count: int, patch_size: int, workspace: _Workspace, queue_length: int
) -> None:
    """Add the queued patches to `workspace.patch_sums`."""
    _, _, _, indices, weights, patch_sums = workspace
    for entry in range(queue_length, queue_length + _FLUSH_GROUP_SIZE - 1):
        store(weights, entry, 0, 0.0)
    for entry in range(0, queue_length, _FLUSH_GROUP_SIZE):
        group_indices = indices[entry], indices[entry + 1], indices[entry + 2], indices[entry + 3]
        group_weights = (
            load(weights, entry, 0),
            load(weights, entry + 1, 0),
            load(weights, entry + 2, 0),
            load(weights, entry + 3, 0),
        )
        for channel in range(channel_count):
            for column in range(patch_size):
                for row in range(patch_size):
                    sum_index = ((channel * patch_size + row) * patch_size + column) * LANES
                    total = load(patch_sums, sum_index)
                    for member in range(_FLUSH_GROUP_SIZE):
                        strip_index = group_indices[member] + get_strip_index(blocks, row, column)
                        total += group_weights[member] * load(blocks.strips, channel, strip_index)
                    store(patch_sums, sum_index, total)
        sum_index = channel_count * patch_size * patch_size * LANES
        weight = group_weights[0] + group_weights[1] + group_weights[2] + group_weights[3]
        store(patch_sums, sum_index, load(patch_sums, sum_index) + weight)


@inline
def _flush_patch_sums(patch_sums: Array, channel_count: int, patch_size: int, top: int, left: int, sums: Array) -> None:
    """Reduce `patch_sums` over the lanes, add it to `sums` at `(top, left)`, and reset it."""
    weight_index = channel_count * patch_size * patch_size
    weight = reduce_sum(load(patch_sums, weight_index * LANES))
    for row in range(patch_size):
        for column in range(patch_size):
            y = np.uint64(top + row)
            x = np.uint64(left + column)
            sums[channel_count, y, x] += weight
            for channel in range(channel_count):
                pixel_index = (channel * patch_size + row) * patch_size + column
                sums[channel, y, x] += reduce_sum(load(patch_sums, pixel_index * LANES))
    for pixel_index in range(weight_index + 1):
        store(patch_sums, pixel_index * LANES, 0.0)
