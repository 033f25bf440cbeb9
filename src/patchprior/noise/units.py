"""Detection of a sigma that is not in the image's units."""

import math
from collections.abc import Sequence

import numpy as np

from patchprior._utils.errors import InputError, emit_warning
from patchprior._utils.typing import Image
from patchprior.image.axes import MAX_SAMPLE_COUNT
from patchprior.noise.estimation import estimate_sigma

MAX_SIGMA_TO_RANGE_RATIO = 10
MIN_SIGMA_TO_ESTIMATE_RATIO = 1 / 50
"""Confusing 0-1 with 0-255 is a factor of 255, so this leaves a factor of 5 for the error of the estimate."""
_SAMPLED_ROW_COUNT = 16


def validate_sigma_units(stacks: Sequence[Image], sigma: float) -> None:
    """Raise `InputError` if `sigma` is far above the range of `stacks`, and warn if it is far below their noise.

    `stacks` are `(N, H, W)` or `(N, H, W, C)` parts of one array. The noise is estimated in the first image.
    """
    if sigma == 0:
        return
    minimum = np.fmin.reduce([float(np.fmin.reduce(stack, None)) for stack in stacks])
    maximum = np.fmax.reduce([float(np.fmax.reduce(stack, None)) for stack in stacks])
    value_range = float(maximum) - float(minimum)
    if not 0 < value_range < math.inf:
        return
    image = stacks[0][0]
    if image.ndim == 3 and image.shape[2] > MAX_SAMPLE_COUNT:
        image = image[..., 0]
    if sigma > MAX_SIGMA_TO_RANGE_RATIO * value_range:
        is_unit_range = 0.1 < value_range < 4
        suggestion = f"{sigma:g} / 255 = {sigma / 255:.4g}" if is_unit_range else f"{estimate_sigma(image):.4g}"
        raise InputError(
            f"sigma is {sigma:g}, but the image spans only {value_range:.4g}; "
            f"give it in the image's units: {suggestion}"
        )
    noise_limit = sigma / MIN_SIGMA_TO_ESTIMATE_RATIO
    # Two cheap upper bounds on the noise avoid the estimate for any plausible sigma.
    if value_range <= noise_limit or _compute_max_difference(image) <= noise_limit:
        return
    if (estimated_sigma := estimate_sigma(image)) > noise_limit:
        emit_warning(
            f"sigma is {sigma:g}, but the estimated noise is {estimated_sigma:.4g}; give sigma in the image's units"
        )


def _compute_max_difference(image: Image) -> float:
    """Return the largest mean absolute difference of adjacent pixels in a sample of rows, or NaN if there is none."""
    rows = image[:: max(len(image) // _SAMPLED_ROW_COUNT, 1)].astype(np.float64)
    if rows.shape[1] == 1:
        return math.nan
    return float(np.abs(np.diff(rows, axis=1)).mean(axis=1).max())
