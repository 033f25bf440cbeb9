"""Tables of the noise in the spectrum of a cube or a tube."""

import functools
from typing import NamedTuple

import numpy as np

from patchprior._utils.dct import build_dct_matrix
from patchprior._utils.typing import Array
from patchprior.backends.cpu.bm3d.transforms import compute_transform_matrices
from patchprior.backends.cpu.bm4d.transforms import BLOCK_FREQUENCIES, BLOCK_MATRIX
from patchprior.backends.cpu.memory import aligned_zeros
from patchprior.backends.volume_protocol import CUBE_SIZE, CubeStage

_MIN_RELATIVE_VARIANCE = 1e-4  # A truncated lag table can have a negative spectrum.


class StageTables(NamedTuple):
    """A `CubeStage` for cubes of one depth. A shorter cube's missing frequencies are 0."""

    overlaps: Array
    """`[|dz|, |dy|, |dx|, coefficient]`, flattened: the correlation of white noise in two cubes. Then a row of 0."""
    inverse_scales: Array
    """The scale factor of each 2-D frequency for the inverse transform."""
    threshold_factors: Array
    """For each coefficient, of a Haar detail."""
    mean_factor: np.float32
    """The threshold of the group's mean over that of a detail."""
    depth_matrix: Array
    inverse_depth_matrix: Array
    windows: Array
    """`(CUBE_SIZE, LANES)`: the aggregation window of each block."""


def _compute_autocorrelations(matrix: Array) -> Array:
    """Return `[lag, row]`."""
    size = len(matrix)
    return np.array([(matrix[:, lag:] * matrix[:, : size - lag]).sum(axis=1) for lag in range(size)])


_BLOCK_AUTOCORRELATIONS = _compute_autocorrelations(BLOCK_MATRIX)
_TUBE_AUTOCORRELATIONS = _compute_autocorrelations(compute_transform_matrices(True)[0])


def _compute_variances(correlation: Array, autocorrelations: Array) -> Array:
    size = len(autocorrelations)
    lags = correlation[:size, :size]
    weights = autocorrelations * np.where(np.arange(size) > 0, 2, 1)[:, None]
    variances = weights[: lags.shape[0]].T @ lags @ weights[: lags.shape[1]]
    return np.asarray(np.maximum(variances, _MIN_RELATIVE_VARIANCE * variances.max()), np.float32)


def compute_cube_variances(correlation: Array) -> Array:
    """Return the variance of each coefficient of a cube's block, for noise of unit variance with this lag table."""
    return _compute_variances(correlation, _BLOCK_AUTOCORRELATIONS).ravel()


def compute_tube_variances(correlation: Array) -> Array:
    """Return the same for a pair of 8x8 blocks, in BM3D's order."""
    return np.tile(_compute_variances(correlation, _TUBE_AUTOCORRELATIONS).T, 2).ravel()


@functools.lru_cache(16)
def build_stage_tables(stage: CubeStage, depth: int) -> StageTables:
    """Tabulate `stage`."""
    depth_matrix = np.pad(build_dct_matrix(depth), (0, CUBE_SIZE - depth)).astype(np.float32)
    squared_norms = _BLOCK_AUTOCORRELATIONS[0]
    correlations = _BLOCK_AUTOCORRELATIONS / squared_norms
    overlaps = np.einsum("zd,yv,xh->zyxdvh", _compute_autocorrelations(depth_matrix), correlations, correlations)
    padded_overlaps = aligned_zeros(overlaps.size + CUBE_SIZE**3)
    padded_overlaps[: overlaps.size] = overlaps.ravel()
    window = stage.edge_weight, 1, 1, stage.edge_weight
    frequencies = np.add.outer(np.arange(CUBE_SIZE), np.add.outer(BLOCK_FREQUENCIES, BLOCK_FREQUENCIES))
    return StageTables(
        padded_overlaps,
        (1 / np.outer(squared_norms, squared_norms)).astype(np.float32).ravel(),
        (stage.detail_threshold * stage.frequency_factor ** (frequencies / (CUBE_SIZE - 1))).astype(np.float32).ravel(),
        np.float32(stage.mean_threshold / stage.detail_threshold),
        depth_matrix,
        depth_matrix.T.copy(),
        np.outer(window if depth == CUBE_SIZE else np.ones(CUBE_SIZE), np.outer(window, window)).astype(np.float32),
    )
