"""Block matching and collaborative filtering."""

import torch
from torch import Tensor

from patchprior.backends.denoising_protocol import BLOCK_SIZE, NO_MATCH, OFFSET_BITS, MatchingParameters
from patchprior.backends.torch.eager.chunks import split_chunks
from patchprior.backends.torch.kernel_protocol import MAX_REMOVED_NOISE, BlockGroups, GroupFilter
from patchprior.backends.torch.stencils import compute_window_sums


def match_bins(
    region: Tensor, offsets: Tensor, matching: MatchingParameters, row_count: int, column_count: int
) -> Tensor:
    """Compute each cell's squared difference once for each offset, and sum the cells of each block."""
    step, cells_per_block, radius, _, row_stride = matching
    height, width = (length - 2 * radius for length in region.shape)
    # The axes are: dy, dx, cell row, row in the cell, column.
    shifted = torch.unflatten(region.unfold(0, height, 1).unfold(1, width, 1), 2, (-1, step))[:, :, :, ::row_stride]
    tops = torch.arange(row_count, device=region.device)[:, None] * step - radius
    lefts = torch.arange(column_count, device=region.device) * step - radius
    bins = offsets.new_full((len(offsets), row_count, column_count), NO_MATCH)
    for bin_chunk in split_chunks(len(offsets), offsets.shape[1] * height * width, region.device):
        for offset_chunk in split_chunks(offsets.shape[1], height * width, region.device):
            packed_offsets = offsets[bin_chunk, offset_chunk]
            dy = packed_offsets >> OFFSET_BITS
            dx = packed_offsets & ((1 << OFFSET_BITS) - 1)
            column_sums = shifted[dy, dx].sub_(shifted[radius, radius]).square_().sum(-2)
            cell_sums = sum((column_sums[..., x::step] for x in range(1, step)), column_sums[..., ::step])
            distances = compute_window_sums(cell_sums, cells_per_block)
            matches = distances.view(torch.int32) & -(1 << 2 * OFFSET_BITS) | packed_offsets[..., None, None]
            for coordinates, count in (
                (tops + dy[..., None, None], row_count),
                (lefts + dx[..., None, None], column_count),
            ):
                matches.masked_fill_((coordinates < 0) | (coordinates > (count - 1) * step), NO_MATCH)
            bins[bin_chunk].clamp_(max=matches.amin(1))
    return bins.permute(1, 2, 0).contiguous()


def filter_groups(
    noisy: Tensor, pilot: Tensor | None, groups: BlockGroups, group_filter: GroupFilter
) -> tuple[Tensor, Tensor]:
    """Transform chunks of groups by matrix products, and scatter them with integer additions."""
    group_count, group_size = groups.positions.shape
    haar, inverse_haar = group_filter.transforms[:2, :group_size, :group_size]
    basis, windowed_inverse = group_filter.transforms[2:]
    sums = torch.zeros_like(noisy, dtype=torch.int32)
    weight_sums = sums.new_zeros(noisy.shape[:3])

    def transform_blocks(unfolded: Tensor, positions: Tensor) -> Tensor:
        blocks = unfolded.flatten(1).unfold(1, BLOCK_SIZE**2, BLOCK_SIZE)[:, positions]
        centered = (blocks - blocks[:, :, :1, :1]) / group_filter.sigma  # The offset has a gain of 1.
        return torch.matmul(haar @ centered, basis)

    for chunk in split_chunks(group_count, len(noisy) * group_size * BLOCK_SIZE**2, noisy.device):
        positions = groups.positions[chunk].long()
        spectrum = transform_blocks(noisy, positions)
        energy = (spectrum if pilot is None else transform_blocks(pilot, positions)).square()
        thresholds = groups.thresholds[chunk, :, None] * group_filter.threshold_factors[:, None, None]
        gain = (energy > thresholds).float() if pilot is None else 1 - thresholds / (energy + thresholds)
        gain[:, :, 0, 0].fill_(1)
        removed = inverse_haar @ (spectrum * (1 - gain)) @ windowed_inverse
        weights = gain.square().sum((2, 3)) ** group_filter.weight_exponent / groups.repeat_counts[chunk]
        weights = (weights * group_filter.fixed_point_scale).round_().clamp_(min=1)
        bound = MAX_REMOVED_NOISE * group_filter.fixed_point_scale
        contributions = removed.mul_(weights[..., None, None]).clamp_(-bound, bound).round_().int().flatten(1)
        indices = positions[..., None] * BLOCK_SIZE + torch.arange(BLOCK_SIZE**2, device=noisy.device)
        sums.flatten(1).scatter_add_(1, indices.flatten().expand_as(contributions), contributions)
        weight_sums.flatten(1).index_add_(1, positions.flatten(), weights.int().repeat_interleave(group_size, 1))
    return sums, weight_sums
