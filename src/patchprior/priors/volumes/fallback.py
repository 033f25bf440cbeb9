"""Where a plane is better denoised on its own: the weight of that result against BM4D's, from 0 to 1."""

from typing import NamedTuple, Self

import numpy as np

from patchprior._utils.typing import Array
from patchprior.backends.cpu.filters import blur_planes
from patchprior.backends.noise_map import CELL_SIZE
from patchprior.backends.volume_protocol import CUBE_SIZE, MEAN_RISK_WEIGHT, SequencePlane
from patchprior.noise.cells import compute_cell_means
from patchprior.priors.volumes.stages import FilteredPlane

RISK_SIGMA = 5.0
"""In cells of `CUBE_SIZE` pixels: the window over which the risks are compared."""
RISK_RATIO_RANGE = 0.9, 1.25
"""Of BM4D's predicted error to that of a single plane, for the weights 0 and 1. Fitted on synthetic stacks."""
MIN_MEAN_WEIGHT = 0.25
"""A lower mean over a plane, weighted by the error, gains too little to pay for denoising that plane."""
FEATURELESS_RISK_RANGE = 1.4, 1.25
"""Of a plane's risk to that of its blocks' means alone, from a plane with detail to one without."""
FEATURELESS_WEIGHT = 0.35
"""Without detail, the error lies at scales larger than a cube, where a plane's own result helps."""
COARSE_CHANGE_RANGE = 1.2, 2.0
"""Of the change between two planes' cell means to that of their noise, in energy, for the weights 0 and 1."""
THICK_PLANE_COUNT = 8
"""From this many related planes on, their own results add nothing to BM4D's."""
NOISE_CORRELATION_RANGE = 0.2, 0.4
"""The correlation of adjacent planes' noise, for the weights 0 and 1. BM4D would keep what they share."""


def apply_ramp(values: Array | float, limits: tuple[float, float]) -> Array:
    """Map `limits` linearly to 0 and 1, and clip."""
    return np.asarray(np.clip((values - limits[0]) / (limits[1] - limits[0]), 0, 1), np.float32)


def compute_risk_weights(plane: FilteredPlane) -> Array:
    """Return the weight in each cell of `CUBE_SIZE` pixels. It is 1 where the neighboring planes are unrelated."""
    cube_risk, block_risk = blur_planes(plane.risks, RISK_SIGMA)
    weights = apply_ramp(cube_risk / block_risk, RISK_RATIO_RANGE)
    return weights if (weights * cube_risk).sum() > MIN_MEAN_WEIGHT * cube_risk.sum() else np.zeros_like(weights)


def measure_featurelessness(plane: FilteredPlane) -> float:
    """Return 1 for a plane that has no detail above its noise, and 0 for one that has."""
    mean_risk = MEAN_RISK_WEIGHT * plane.source.variance.mean(axis=(1, 2)).sum() / CUBE_SIZE**2
    return float(apply_ramp(plane.risks[1].mean() / mean_risk, FEATURELESS_RISK_RANGE))


def compute_coarse_change_weight(plane: SequencePlane, previous: SequencePlane) -> float:
    """Return the weight of two featureless planes. Their cubes cannot show that they are unrelated, but cells can."""
    noise_energy = 0.0
    for source in plane, previous:
        lags = source.correlation[0]
        row_counts, column_counts = (np.where(np.arange(length), 2, 1) for length in lags.shape)
        noise_energy += float(source.variance[0].mean()) * max(row_counts @ lags @ column_counts, 1) / CELL_SIZE**2
    change_energy = np.square(compute_cell_means(plane.noisy[0] - previous.noisy[0])).mean()
    return float(apply_ramp(change_energy / noise_energy, COARSE_CHANGE_RANGE))


def compute_thin_sequence_weight(plane_count: int) -> float:
    """Return the least weight in a short sequence. It is 0.5 for two planes, where both results are equally good."""
    return max(THICK_PLANE_COUNT - plane_count, 0) / (THICK_PLANE_COUNT - 2) / 2


class NoiseDetail(NamedTuple):
    """The finest diagonal details of a plane's first channel."""

    values: Array
    noise_energy: float
    """The mean square that the noise model predicts."""

    @classmethod
    def from_plane(cls, plane: SequencePlane) -> Self:
        """Measure `plane`."""
        row_differences = plane.noisy[0, 1:] - plane.noisy[0, :-1]
        lags = plane.correlation[0][:2, :2]
        signed_lags = lags * np.array([[1, -1], [-1, 1]])[: lags.shape[0], : lags.shape[1]]
        noise_energy = 4 * float(plane.variance[0].mean() * signed_lags.sum())
        return cls(row_differences[:, 1:] - row_differences[:, :-1], noise_energy)


def compute_shared_noise_weight(detail: NoiseDetail, previous: NoiseDetail, motion: Array) -> float:
    """Return the weight of two planes whose noise is correlated: a fixed pattern, or a repeated or interpolated plane.

    The finest details of their difference are then weaker than both the noise and the details of their sum.
    """
    shifts = {(0, 0), tuple(np.rint(np.median(motion, axis=(1, 2))).astype(int))} if motion.any() else {(0, 0)}
    correlation = 0.0
    for dy, dx in shifts:
        current = _crop_overlap(detail.values, dy, dx)
        earlier = _crop_overlap(previous.values, -dy, -dx)
        noise_energy = (detail.noise_energy + previous.noise_energy) * current.size
        if (limit := min(noise_energy, np.square(current + earlier).sum())) > 0:
            correlation = max(correlation, 1 - np.square(current - earlier).sum() / limit)
    return float(apply_ramp(correlation, NOISE_CORRELATION_RANGE))


def _crop_overlap(values: Array, dy: int, dx: int) -> Array:
    """Return the part of `values` that was within the plane before it moved by `(dy, dx)`."""
    return values[max(dy, 0) : min(dy, 0) or None, max(dx, 0) : min(dx, 0) or None]
