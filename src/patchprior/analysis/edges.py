"""Histograms of the orientation and curvature of an image's edges."""

from typing import NamedTuple

import numpy as np
import scipy

from patchprior._utils.typing import Array, Image
from patchprior.image.color import to_gray
from patchprior.image.normalization import NormalizedImage

ORIENTATION_BINS = np.arange(0, 180, 15)
"""In degrees: 0 is a horizontal edge, and angles increase counterclockwise."""
CURVATURE_BINS = 2.0 ** np.arange(-7, 1)
"""In 1 / pixels. Values outside the range are clipped to it."""
DERIVATIVE_SIGMA = 1.2
"""In pixels: wide enough for sampled Gaussian derivatives to be isotropic."""


class EdgeHistograms(NamedTuple):
    """Percentages of an image's pixels, weighted by gradient magnitude."""

    orientation_histogram: Array
    curvature_histogram: Array


def compute_edge_histograms(image: Image) -> EdgeHistograms:
    """Return the histograms of the orientation and curvature of the isophotes of `image`."""
    gray = to_gray(NormalizedImage(image).planes)
    dy, dx, dyy, dxx, dxy = (
        scipy.ndimage.gaussian_filter(gray - gray.mean(), DERIVATIVE_SIGMA, order, truncate=5).ravel()
        for order in ((1, 0), (0, 1), (2, 0), (0, 2), (1, 1))
    )
    magnitude = np.hypot(dy, dx) + 1e-9
    curvature = np.abs(dxx * dy * dy - 2 * dxy * dx * dy + dyy * dx * dx) / magnitude**3
    orientation_positions = np.arctan2(dx, dy) % np.pi * len(ORIENTATION_BINS) / np.pi
    curvature_positions = np.log2(curvature.clip(CURVATURE_BINS[0], CURVATURE_BINS[-1]) / CURVATURE_BINS[0])
    return EdgeHistograms(
        _compute_soft_histogram(orientation_positions, magnitude, len(ORIENTATION_BINS)),
        _compute_soft_histogram(curvature_positions, magnitude, len(CURVATURE_BINS)),
    )


def _compute_soft_histogram(positions: Array, weights: Array, bin_count: int) -> Array:
    """Return percentages, with each weight split linearly between its two nearest bins, which wrap around."""
    lower_bins, fractions = np.divmod(positions, 1)
    lower_bins = lower_bins.astype(int)
    histogram = np.bincount(lower_bins % bin_count, weights * (1 - fractions), bin_count)
    histogram += np.bincount((lower_bins + 1) % bin_count, weights * fractions, bin_count)
    return np.asarray(100 * histogram / weights.sum(dtype=float))


def compute_axis_preference(orientation_histogram: Array) -> Array:
    """Return the percentage of edges near the axes minus that near the diagonals, weighted by `cos(4 * angle)`."""
    return np.asarray(orientation_histogram @ np.cos(4 * np.radians(ORIENTATION_BINS)))
