"""Smooth interpolation across holes of any size: the initial estimate of inpainting."""

import numpy as np
import scipy

from patchprior._utils.typing import Array, Planes
from patchprior.image.resampling import resize_planes

SMOOTHING_ITERATIONS = 8
"""At each pyramid level. The next coarser level supplies the frequencies that these do not reach."""


def interpolate_holes(planes: Planes, is_observed: Array) -> Planes:
    """Return an approximately harmonic extension of the observed pixels, from coarse to fine. An empty plane is 0."""
    observed = planes * is_observed
    height, width = planes.shape[1:]
    if height * width == 1 or is_observed.all():
        return np.asarray(observed)
    coarse_shape = (height + 1) // 2, (width + 1) // 2
    coverage = resize_planes(is_observed.astype(np.float32), coarse_shape, "bilinear")
    is_covered = coverage > 0
    coarse = resize_planes(observed, coarse_shape, "bilinear")
    coarse /= np.where(is_covered, coverage, np.float32(1))
    estimate = resize_planes(interpolate_holes(coarse, is_covered), (height, width), "bilinear")
    for _ in range(SMOOTHING_ITERATIONS):
        np.copyto(estimate, planes, where=is_observed)
        estimate = scipy.ndimage.uniform_filter(estimate, 3, axes=(1, 2))
    return np.where(is_observed, planes, estimate)
