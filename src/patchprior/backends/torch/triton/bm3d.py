"""Block matching and collaborative filtering."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from patchprior.backends.denoising_protocol import BLOCK_SIZE, NO_MATCH, OFFSET_BITS, MatchingParameters
from patchprior.backends.torch.kernel_protocol import MAX_REMOVED_NOISE, BlockGroups, GroupFilter
from patchprior.backends.torch.triton.common import compute_window_sums, launch_kernel

_TILE_ROWS = tl.constexpr(16)  # Grid cells of one matching program.
_TILE_COLUMNS = tl.constexpr(32)
_BATCH_SIZE = tl.constexpr(BLOCK_SIZE**2)  # Blocks of one filtering program, so that every matrix is square.
_FILTER_WARP_COUNT = 4  # One warpgroup computes a product of 64 rows.
_BLOCK_SIZE = tl.constexpr(BLOCK_SIZE)
_NO_MATCH = tl.constexpr(NO_MATCH)
_OFFSET_BITS = tl.constexpr(OFFSET_BITS)
_COMPONENT_MASK = tl.constexpr((1 << OFFSET_BITS) - 1)
_DISTANCE_MASK = tl.constexpr(-(1 << 2 * OFFSET_BITS))
_MAX_REMOVED_NOISE = tl.constexpr(MAX_REMOVED_NOISE)


def match_bins(
    region: Tensor, offsets: Tensor, matching: MatchingParameters, row_count: int, column_count: int
) -> Tensor:
    """Run one program for each bin of each tile of reference blocks."""
    step, cells_per_block, radius, _, row_stride = map(int, matching)
    tile_row_count = -(-row_count // (_TILE_ROWS.value + 1 - cells_per_block))
    tile_column_count = -(-column_count // (_TILE_COLUMNS.value + 1 - cells_per_block))
    bins = offsets.new_empty(len(offsets), row_count, column_count)
    sizes = row_count, column_count, tile_column_count, offsets.shape[1], radius
    grid = tile_row_count * tile_column_count, len(offsets)
    launch_kernel(_match_tile, grid, region, offsets, bins, *sizes, step, cells_per_block, row_stride)
    return bins.permute(1, 2, 0).contiguous()


def filter_groups(
    noisy: Tensor, pilot: Tensor | None, groups: BlockGroups, group_filter: GroupFilter
) -> tuple[Tensor, Tensor]:
    """Run one program for each plane of each batch of 64 blocks."""
    sums = torch.zeros_like(noisy, dtype=torch.int32)
    weight_sums = sums.new_zeros(noisy.shape[:3])
    block_count = groups.positions.numel()
    launch_kernel(
        _filter_batch,
        (-(-block_count // _BATCH_SIZE.value), len(noisy)),
        noisy,
        noisy if pilot is None else pilot,
        *groups,
        *group_filter,
        sums,
        weight_sums,
        block_count,
        noisy.shape[1] * noisy.shape[2],
        groups.positions.shape[1],
        pilot is not None,
        warp_count=_FILTER_WARP_COUNT,
    )
    return sums, weight_sums


@triton.jit(do_not_specialize=["row_count", "column_count", "tile_column_count", "bin_size", "radius"])
def _match_tile(
    region,
    offsets,
    bins,
    row_count,
    column_count,
    tile_column_count,
    bin_size,
    radius,
    step: tl.constexpr,
    cells_per_block: tl.constexpr,
    row_stride: tl.constexpr,
):
    """Compute each cell's squared difference once for each offset of one bin, and sum the cells of each block."""
    tile_row = tl.arange(0, _TILE_ROWS)[:, None]
    tile_column = tl.arange(0, _TILE_COLUMNS)[None, :]
    row = tl.program_id(0) // tile_column_count * (_TILE_ROWS + 1 - cells_per_block) + tile_row
    column = tl.program_id(0) % tile_column_count * (_TILE_COLUMNS + 1 - cells_per_block) + tile_column
    region_width = (column_count + cells_per_block - 1) * step + 2 * radius
    cell_top = tl.minimum(row, row_count + cells_per_block - 2) * step + radius
    cell_left = tl.minimum(column, column_count + cells_per_block - 2) * step + radius
    cells = region + cell_top * region_width + cell_left
    best_match = tl.full((_TILE_ROWS, _TILE_COLUMNS), _NO_MATCH, tl.int32)
    for offset_index in range(bin_size):
        packed_offset = tl.load(offsets + tl.program_id(1) * bin_size + offset_index)
        dy = (packed_offset >> _OFFSET_BITS) - radius
        dx = (packed_offset & _COMPONENT_MASK) - radius
        candidates = cells + (dy * region_width + dx)
        cell_sums = tl.zeros((_TILE_ROWS, _TILE_COLUMNS), tl.float32)
        for y in tl.static_range(0, step, row_stride):
            for x in tl.static_range(step):
                difference = tl.load(candidates + region_width * y + x) - tl.load(cells + region_width * y + x)
                cell_sums += difference * difference
        distance = compute_window_sums(cell_sums, cells_per_block)
        match = (distance.to(tl.int32, bitcast=True) & _DISTANCE_MASK) | packed_offset
        top = row * step + dy
        left = column * step + dx
        is_inside = (top >= 0) & (top <= (row_count - 1) * step) & (left >= 0) & (left <= (column_count - 1) * step)
        best_match = tl.where(is_inside, tl.minimum(best_match, match), best_match)
    is_complete = (tile_row <= _TILE_ROWS - cells_per_block) & (tile_column <= _TILE_COLUMNS - cells_per_block)
    mask = is_complete & (row < row_count) & (column < column_count)
    tl.store(bins + (tl.program_id(1) * row_count + row) * column_count + column, best_match, mask)


@triton.jit
def _load_transform(transforms, index: tl.constexpr):
    lane = tl.arange(0, _BATCH_SIZE)
    return tl.load(transforms + (lane[:, None] + index * _BATCH_SIZE) * _BATCH_SIZE + lane[None, :])


@triton.jit
def _transform_blocks(plane, offsets, reference_offsets, transforms, sigma):
    """Return the spectrum in sigmas, less each group's first pixel. Three products give float32 accuracy."""
    blocks = (tl.load(plane + offsets) - tl.load(plane + reference_offsets)[:, None]) * (1.0 / sigma)
    coefficients = tl.dot(_load_transform(transforms, 0), blocks, input_precision="tf32x3")
    return tl.dot(coefficients, _load_transform(transforms, 2), input_precision="tf32x3")


@triton.jit(do_not_specialize=["block_count", "plane_size"])
def _filter_batch(
    noisy,
    pilot,
    positions,
    repeat_counts,
    thresholds,
    transforms,
    threshold_factors,
    sigma,
    weight_exponent,
    fixed_point_scale,
    sums,
    weight_sums,
    block_count,
    plane_size,
    group_size: tl.constexpr,
    is_wiener: tl.constexpr,
):
    """Filter 64 blocks, one in each row of a matrix, and add the noise that shrinkage removes to `sums`."""
    lane = tl.arange(0, _BATCH_SIZE)
    block = tl.program_id(0) * _BATCH_SIZE + lane
    exists = block < block_count
    group = block // group_size
    plane_offset = tl.program_id(1) * plane_size
    position = plane_offset + tl.load(positions + block, exists, 0)
    reference_offsets = (plane_offset + tl.load(positions + group * group_size, exists, 0)) * _BLOCK_SIZE
    offsets = position[:, None] * _BLOCK_SIZE + lane[None, :]
    frequency_factors = tl.load(threshold_factors + tl.program_id(1) * _BATCH_SIZE + lane)
    threshold = tl.load(thresholds + block, exists, 1.0)[:, None] * frequency_factors[None, :]
    spectrum = _transform_blocks(noisy, offsets, reference_offsets, transforms, sigma)
    if is_wiener:
        estimate = _transform_blocks(pilot, offsets, reference_offsets, transforms, sigma)
        gain = 1.0 - threshold / (estimate * estimate + threshold)
    else:
        gain = tl.where(spectrum * spectrum > threshold, 1.0, 0.0)
    gain = tl.where((lane[:, None] % group_size == 0) & (lane[None, :] == 0), 1.0, gain)
    # The removed noise is a few sigmas at any contrast, so TensorFloat-32 resolves it to 0.001 sigma.
    removed = tl.dot(spectrum * (1.0 - gain), _load_transform(transforms, 3), input_precision="tf32")
    removed = tl.dot(_load_transform(transforms, 1), removed, input_precision="tf32")
    row_energy = tl.reshape(tl.sum(gain * gain, 1), (_BATCH_SIZE // group_size, group_size))
    energy = tl.reshape(tl.broadcast_to(tl.sum(row_energy, 1, keep_dims=True), row_energy.shape), (_BATCH_SIZE,))
    weight = tl.exp2(tl.log2(energy) * weight_exponent) / tl.load(repeat_counts + group, exists, 1.0)
    # A mask would put a branch around every atomic, so blocks past the end add a weight of 0.
    weight = tl.where(exists, tl.maximum(tl.floor(weight * fixed_point_scale + 0.5), 1.0), 0.0)
    tl.atomic_add(weight_sums + position, weight.to(tl.int32), sem="relaxed")
    bound = fixed_point_scale * _MAX_REMOVED_NOISE
    contributions = tl.floor(tl.minimum(tl.maximum(removed * weight[:, None], -bound), bound) + 0.5)
    # There is no vector atomic for int32. The hint gives adjacent elements to adjacent threads instead.
    tl.atomic_add(tl.multiple_of(sums + offsets, (4, 4)), contributions.to(tl.int32), sem="relaxed")
