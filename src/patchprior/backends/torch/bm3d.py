"""One BM3D stage on tensors, with the matches, transforms and shrinkage of the CPU backend.

Planes are unfolded, `unfolded[y, x] = plane[y : y + 8, x]`, so that a block is 64 consecutive values. Blocks are
aggregated in fixed point, so the result does not depend on the order of the additions.
"""

import functools
import itertools
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy
import torch
from torch import Tensor
from torch.nn import functional

from patchprior._utils.dct import build_dct_matrix
from patchprior._utils.typing import Array
from patchprior.backends.block_grid import count_reference_blocks
from patchprior.backends.denoising_protocol import (
    BIN_COUNTS,
    BLOCK_SIZE,
    KAISER_BETA,
    NO_MATCH,
    OFFSET_BITS,
    MatchCache,
    MatchingParameters,
    ShrinkageRule,
)
from patchprior.backends.torch.kernel_protocol import MAX_REMOVED_NOISE, BlockGroups, GroupFilter, Kernels
from patchprior.backends.torch.stencils import extract_reflected_region

_BIOR15_LOW_PASS = np.array([3, -3, -22, 22, 128, 128, 22, -22, -3, 3]) / 128
_KAISER_WINDOW = tuple(np.kaiser(BLOCK_SIZE, KAISER_BETA).tolist())
_WEIGHT_EXPONENTS = -0.5, -0.75  # Of the hard-thresholding and Wiener stages.
# In pixels. The unfolded planes have a border in which no block starts, so aggregation needs no bounds check.
_ROW_BORDER = BLOCK_SIZE - 1
_COLUMN_BORDER = 1


class _Matches(NamedTuple):
    """The part of `BlockGroups` that depends only on the image."""

    positions: Tensor
    repeat_levels: Tensor
    """`(groups,)`: the base-2 logarithm of the repeat count."""
    distances: Tensor
    """`(rows, columns)`: the mean squared difference between each reference block and its median match."""


def run_bm3d_stage(
    kernels: Kernels,
    noisy: Tensor,
    pilot: Tensor | None,
    matching: MatchingParameters,
    rule: ShrinkageRule,
    sigma: float,
    threshold_factors: Sequence[float],
    match_cache: MatchCache | None,
) -> Tensor:
    """Implement `DenoisingOperations.run_bm3d_stage`. The keys of `match_cache` are `matching`."""
    is_wiener = pilot is not None
    match_cache = {} if match_cache is None else match_cache
    if matching not in match_cache:
        match_cache[matching] = _match_blocks(kernels, (noisy if pilot is None else pilot)[:1], matching)
    max_overlap_count = BLOCK_SIZE * (2 * matching.radius // matching.step + 1) ** 2
    group_filter = GroupFilter(
        _get_transforms(matching.group_size, is_wiener, noisy.device),
        _get_threshold_factors(tuple(threshold_factors), rule.frequency_factor, noisy.device),
        float(sigma),
        _WEIGHT_EXPONENTS[is_wiener],
        torch.iinfo(torch.int32).max / (max_overlap_count * (MAX_REMOVED_NOISE + 1)),
    )
    sums, block_weights = kernels.filter_groups(
        _unfold_planes(noisy, matching),
        None if pilot is None else _unfold_planes(pilot, matching),
        _apply_rule(match_cache[matching], rule, sigma),
        group_filter,
    )
    _, height, width = noisy.shape
    weights = kernels.convolve(block_weights.float(), _KAISER_WINDOW, 1, BLOCK_SIZE - 1)
    weights = weights[:, _ROW_BORDER : _ROW_BORDER + height, _COLUMN_BORDER : _COLUMN_BORDER + width]
    # A pixel is element `7 - k` of the unfolded row `k` below the first that contains it.
    plane_stride, row_stride, column_stride, _ = sums.stride()
    contributions = sums.as_strided(
        (*noisy.shape, BLOCK_SIZE),
        (plane_stride, row_stride, column_stride, row_stride - 1),
        _COLUMN_BORDER * column_stride + BLOCK_SIZE - 1,
    )
    return torch.addcdiv(noisy, contributions.sum(-1, dtype=torch.float32), weights, value=-sigma)


def compute_match_distance_map(match_cache: MatchCache, shape: tuple[int, ...]) -> Tensor:
    """Implement `DenoisingOperations.compute_match_distance_map`."""
    matching, matches = next(reversed(match_cache.items()))
    distances: Tensor = matches.distances
    for axis, length in enumerate(shape):
        pixels = torch.arange(length, device=distances.device) - (BLOCK_SIZE - matching.step) // 2
        distances = distances.index_select(axis, (pixels // matching.step).clamp(0, distances.shape[axis] - 1))
    return distances


def _compute_covered_length(length: int, step: int) -> int:
    return (count_reference_blocks(length, step) - 1) * step + BLOCK_SIZE


def _unfold_planes(planes: Tensor, matching: MatchingParameters) -> Tensor:
    height, width = (_compute_covered_length(length, matching.step) for length in planes.shape[1:])
    region = extract_reflected_region(planes, (-_ROW_BORDER, height + _ROW_BORDER), (-_COLUMN_BORDER, width))
    return region.unfold(1, BLOCK_SIZE, 1).contiguous()


def _match_blocks(kernels: Kernels, plane: Tensor, matching: MatchingParameters) -> _Matches:
    step, cells_per_block, radius, group_size, _ = matching
    device = plane.device
    row_count, column_count = (count_reference_blocks(length, step) for length in plane.shape[1:])
    start = -((cells_per_block * step - BLOCK_SIZE) // 2) - radius
    spans = [(start, start + (count + cells_per_block - 1) * step + 2 * radius) for count in (row_count, column_count)]
    offsets = _get_binned_offsets(radius, group_size, device)
    bins = kernels.match_bins(extract_reflected_region(plane, *spans)[0], offsets, matching, row_count, column_count)
    matches = functional.pad(bins.sort(-1).values[..., : group_size - 1], [1, 0], value=radius << OFFSET_BITS | radius)
    repeat_levels = _get_repeat_levels(group_size, device)[(matches < NO_MATCH).sum(-1)]
    matches = matches.gather(-1, torch.arange(group_size, device=device) >> repeat_levels[..., None])
    offset_mask = (1 << 2 * OFFSET_BITS) - 1
    distances = (matches[..., group_size // 2] & ~offset_mask).view(torch.float32) / matching.compared_pixel_count
    arange = functools.partial(torch.arange, dtype=torch.int32, device=device)
    tops = arange(_ROW_BORDER - radius, _ROW_BORDER - radius + row_count * step, step)[:, None, None]
    lefts = arange(_COLUMN_BORDER - radius, _COLUMN_BORDER - radius + column_count * step, step)[:, None]
    rows = tops + ((matches & offset_mask) >> OFFSET_BITS)
    columns = lefts + (matches & ((1 << OFFSET_BITS) - 1))
    positions = columns.add_(rows, alpha=_COLUMN_BORDER + _compute_covered_length(plane.shape[2], step))
    return _Matches(positions.flatten(0, 1), repeat_levels.flatten(), distances)


def _apply_rule(matches: _Matches, rule: ShrinkageRule, sigma: float) -> BlockGroups:
    similarity = (matches.distances.view(-1, 1) / (rule.knee * sigma**2)).pow_(4).add_(1).reciprocal_()
    tables = _get_threshold_tables(rule, matches.positions.shape[1], similarity.device)
    dissimilar, similar = tables.index_select(1, matches.repeat_levels)
    repeat_counts = matches.repeat_levels.float().exp2_()
    return BlockGroups(matches.positions, repeat_counts, torch.lerp(dissimilar, similar, similarity))


@functools.cache
def _get_binned_offsets(radius: int, group_size: int, device: torch.device) -> Tensor:
    """Return the packed offsets of the search disc, by bin. A shorter bin repeats its offsets."""
    bins = defaultdict(list)
    for dy, dx in itertools.product(range(-radius, radius + 1), repeat=2):
        if 0 < dy**2 + dx**2 <= radius * (radius + 1):
            bins[(dx + 7 * dy + 8 * radius) % BIN_COUNTS[group_size]].append((dy + radius) << OFFSET_BITS | dx + radius)
    bin_size = max(map(len, bins.values()))
    table = np.array([np.resize(offsets, bin_size) for offsets in bins.values()])
    return torch.tensor(table, dtype=torch.int32, device=device)


@functools.cache
def _get_repeat_levels(group_size: int, device: torch.device) -> Tensor:
    """Return, by match count, the logarithm of `group_size` over the largest power of 2 up to that count."""
    return torch.tensor([int(group_size).bit_length() - n.bit_length() for n in range(group_size + 1)], device=device)


@functools.cache
def _get_threshold_tables(rule: ShrinkageRule, group_size: int, device: torch.device) -> Tensor:
    """Return the thresholds by similarity, 0 or 1, by repeat level and by Haar row."""
    haar_levels = np.log2(np.maximum(np.arange(group_size), 1)).astype(int)
    repeat_levels = np.arange(int(group_size).bit_length())[:, None]
    factors = 2.0**repeat_levels * rule.haar_level_factor ** np.maximum(haar_levels + repeat_levels - 1, 0)
    pairs = zip(rule.detail_thresholds, rule.mean_thresholds, strict=True)
    tables = np.array([np.where(haar_levels, detail, mean) * factors for detail, mean in pairs], np.float32)
    return torch.tensor(tables, device=device)


@functools.cache
def _get_threshold_factors(plane_factors: tuple[float, ...], frequency_factor: float, device: torch.device) -> Tensor:
    frequency = np.arange(BLOCK_SIZE) / (BLOCK_SIZE - 1)
    factors = np.outer(plane_factors, frequency_factor ** np.add.outer(frequency, frequency))
    return torch.tensor(factors.astype(np.float32), device=device)


@functools.cache
def _get_transforms(group_size: int, is_wiener: bool, device: torch.device) -> Tensor:
    haar = scipy.linalg.block_diag(*[_build_wavelet_matrix(group_size, np.ones(2))] * (BLOCK_SIZE**2 // group_size))
    basis = build_dct_matrix(BLOCK_SIZE) if is_wiener else _build_wavelet_matrix(BLOCK_SIZE, _BIOR15_LOW_PASS)
    basis = np.kron(basis, basis).T
    windowed_inverse = np.linalg.inv(basis) * np.kron(_KAISER_WINDOW, _KAISER_WINDOW)
    return torch.tensor(np.array([haar, haar.T, basis, windowed_inverse], np.float32), device=device)


def _build_wavelet_matrix(size: int, low_pass: Array) -> Array:
    """Return the full periodic decomposition with the Haar high-pass filter, as unit rows from coarse to fine."""
    approximation: Array = np.eye(size)
    details: list[Array] = []
    tap_offsets = np.arange(len(low_pass)) - (len(low_pass) // 2 - 1)
    while (length := len(approximation)) > 1:
        details.insert(0, approximation[::2] - approximation[1::2])
        approximation = low_pass @ approximation[(np.arange(0, length, 2)[:, None] + tap_offsets) % length]
    matrix = np.concatenate([approximation, *details])
    return np.asarray(matrix / np.linalg.norm(matrix, axis=1, keepdims=True))
