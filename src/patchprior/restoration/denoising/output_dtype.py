"""Checks that the result's dtype can represent an image in the image's own units."""

import math
from typing import Any

import numpy as np

from patchprior._utils.errors import InputError
from patchprior._utils.typing import Image
from patchprior.image.normalization import MAX_NOISE_EXCESS, Normalization
from patchprior.noise.model import NoiseModel

MAX_MEAN_EXCESS = 0.5
"""In sigmas. Noise around a signal that is exactly at the dtype's limit has a mean excess of 0.4."""


def validate_integer_resolution(stack: Image, dtype: np.dtype[Any], noise: NoiseModel) -> None:
    """Raise `InputError` if the floats in `stack` are near 0-1, so that the integer `dtype` would hold 0 or 1."""
    minimum = float(np.fmin.reduce(stack, None))
    maximum = float(np.fmax.reduce(stack, None))
    sigma = max(float(channel.sigma(maximum)) for channel in noise.channels)
    if (
        0 < maximum - minimum < math.inf
        and sigma < 0.5
        and Normalization.from_range(minimum, maximum, stack.dtype, sigma).is_identity
    ):
        raise InputError(
            f"dtype {dtype} would round the image, which ranges from {minimum:.6g} to {maximum:.6g}, to 0 or 1; "
            "dtype does not rescale, so choose a float type or rescale the image"
        )


def validate_output_dtype(image: Image, dtype: np.dtype[Any], noise: NoiseModel) -> None:
    """Raise `InputError` if `image` exceeds the range of `dtype` by more than `noise` explains."""
    if np.can_cast(image.dtype, dtype):
        return
    limits = np.finfo(dtype) if dtype.kind == "f" else np.iinfo(dtype)
    lower_limit = float(limits.min)
    upper_limit = float(limits.max)
    minimum = float(np.fmin.reduce(image, None))
    maximum = float(np.fmax.reduce(image, None))
    peak_excess = max(lower_limit - minimum, maximum - upper_limit)
    if not 0.5 < peak_excess < math.inf:  # Smaller values round into the range; infinite ones are rejected later.
        return
    extremes = np.clip([minimum, maximum], lower_limit, upper_limit)
    sigma = max(float(channel.sigma(extremes).max()) for channel in noise.channels)
    if peak_excess <= MAX_NOISE_EXCESS * sigma:
        values = image.astype(np.float64)
        if np.nanmean(np.abs(values - values.clip(lower_limit, upper_limit))) <= MAX_MEAN_EXCESS * sigma:
            return
    raise InputError(
        f"dtype {dtype} holds {lower_limit:.10g} to {upper_limit:.10g}, but the image ranges from {minimum:.6g} to "
        f"{maximum:.6g}; dtype does not rescale, so choose a wider type or rescale the image"
    )
