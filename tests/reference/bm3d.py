"""BM3D with dense matrices. It imports nothing from the package, so that a change of a constant fails a test."""

import itertools
from typing import NamedTuple

import numpy as np
from scipy import fft

BIOR15_LOW_PASS = np.array([3, -3, -22, 22, 128, 128, 22, -22, -3, 3]) / 128
BIN_COUNTS = {2: 3, 4: 11, 8: 23, 16: 59, 32: 113}
BORDER = 48


class ThresholdRule(NamedTuple):
    knee: float
    detail_thresholds: tuple
    mean_thresholds: tuple
    haar_level_factor: float
    frequency_factor: float


HARD_THRESHOLD_RULE = ThresholdRule(2.25, (5.7, 11.4), (4.0, 4.5), 1.22, 1.0)
WIENER_RULE = ThresholdRule(0.03, (0.51, 1.37), (0.05, 2.15), 1.0, 1.5)


def build_wavelet_matrix(size, low_pass):
    """Return the full periodic decomposition with the Haar high-pass filter, as unit-norm rows."""
    approximation = np.eye(size)
    details = []
    while (length := len(approximation)) > 1:
        details = [*(approximation[::2] - approximation[1::2]), *details]
        tap_offsets = np.arange(len(low_pass)) - (len(low_pass) // 2 - 1)
        approximation = np.array(
            [low_pass @ approximation[(start + tap_offsets) % length] for start in range(0, length, 2)]
        )
    matrix = np.array([*approximation, *details])
    return matrix / np.linalg.norm(matrix, axis=1, keepdims=True)


def find_group(plane, y, x, max_y, max_x, matching, *, use_bins=True):
    """Return the positions of the reference block and its matches, and the median match's mean squared difference."""
    step, cells_per_block, radius, group_size, row_stride = matching
    columns = np.arange(cells_per_block * step) + BORDER - (cells_per_block * step - 8) // 2
    rows = columns[np.arange(len(columns)) % step % row_stride == 0]
    bin_minima = {}
    for dy, dx in itertools.product(range(-radius, radius + 1), repeat=2):
        if 0 < dy**2 + dx**2 <= radius * (radius + 1) and 0 <= y + dy <= max_y and 0 <= x + dx <= max_x:
            difference = plane[np.ix_(y + rows, x + columns)] - plane[np.ix_(y + dy + rows, x + dx + columns)]
            match = np.float32((difference**2).sum()).view(np.int32) >> 12, dy, dx
            bin_key = (dx + 7 * dy + 8 * radius) % BIN_COUNTS[group_size] if use_bins else (dy, dx)
            bin_minima[bin_key] = min(bin_minima.get(bin_key, match), match)
    group = [(0, 0, 0), *sorted(bin_minima.values())][:group_size]
    group = group[: 2 ** int(np.log2(len(group)))]
    median_distance = np.int32(group[len(group) // 2][0] << 12).view(np.float32) / (len(rows) * len(columns))
    return [(y + dy, x + dx) for _, dy, dx in group], float(median_distance)


def compute_thresholds(rule, group_size, distance, max_group_size):
    """Return the threshold of each coefficient, with the Haar rows ordered from coarse to fine."""
    similarity = 1 / (1 + (distance / rule.knee) ** 4)
    detail_threshold = np.interp(similarity, [0, 1], rule.detail_thresholds)
    mean_threshold = np.interp(similarity, [0, 1], rule.mean_thresholds)
    haar_levels = np.log2(np.maximum(np.arange(group_size), 1)).astype(int)
    thresholds = np.where(haar_levels == 0, mean_threshold, detail_threshold)
    thresholds *= rule.haar_level_factor ** np.maximum(haar_levels + np.log2(max_group_size / group_size) - 1, 0)
    return thresholds[:, None, None] * rule.frequency_factor ** (np.add.outer(np.arange(8), np.arange(8)) / 7)


def run_bm3d_stage(noisy, pilot, matching, sigma, threshold_factors, *, use_bins=True):
    """Apply hard thresholding, or Wiener filtering if `pilot` is given."""
    _, height, width = noisy.shape
    is_wiener = pilot is not None
    max_y, max_x = (max(-(-(length - 8) // matching.step), 1) * matching.step for length in (height, width))
    padding = [(0, 0), (BORDER, BORDER), (BORDER, BORDER)]
    noisy = np.pad(noisy.astype(float), padding, "symmetric")
    pilot = np.pad(pilot.astype(float), padding, "symmetric") if is_wiener else noisy
    basis = fft.dct(np.eye(8), axis=0, norm="ortho") if is_wiener else build_wavelet_matrix(8, BIOR15_LOW_PASS)
    inverse_basis = np.linalg.inv(basis)
    rule = WIENER_RULE if is_wiener else HARD_THRESHOLD_RULE
    window = np.outer(np.kaiser(8, 1.5), np.kaiser(8, 1.5))
    values = np.zeros_like(noisy)
    weights = np.zeros_like(noisy)
    for y, x in itertools.product(range(0, max_y + 1, matching.step), range(0, max_x + 1, matching.step)):
        group, distance = find_group(pilot[0], y, x, max_y, max_x, matching, use_bins=use_bins)
        blocks = [np.s_[BORDER + top : BORDER + top + 8, BORDER + left : BORDER + left + 8] for top, left in group]
        haar_matrix = build_wavelet_matrix(len(group), np.ones(2))
        unit_thresholds = compute_thresholds(rule, len(group), distance / sigma**2, matching.group_size)
        for plane_index, factor in enumerate(threshold_factors):
            thresholds = unit_thresholds * factor * sigma**2
            spectrum, pilot_spectrum = (
                np.tensordot(haar_matrix, [basis @ planes[plane_index][block] @ basis.T for block in blocks], 1)
                for planes in (noisy, pilot)
            )
            energy = pilot_spectrum**2
            gain = energy / (energy + thresholds) if is_wiener else 1.0 * (energy > thresholds)
            gain[0, 0, 0] = 1
            weight = (gain**2).sum() ** (-0.75 if is_wiener else -0.5)
            for block, estimate in zip(blocks, np.tensordot(haar_matrix.T, gain * spectrum, 1), strict=True):
                values[plane_index][block] += weight * window * (inverse_basis @ estimate @ inverse_basis.T)
                weights[plane_index][block] += weight * window
    interior = np.s_[:, BORDER : BORDER + height, BORDER : BORDER + width]
    return values[interior] / weights[interior]
