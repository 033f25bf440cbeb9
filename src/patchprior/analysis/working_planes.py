"""The normalized planes and the prior on which an analysis operates."""

import numpy as np
from numpy.typing import ArrayLike

from patchprior._utils.typing import Array, Planes
from patchprior.image.arrays import strip_alpha, to_planes
from patchprior.image.normalization import NormalizedImage
from patchprior.priors.adapters.model import Model
from patchprior.priors.base import Prior


def disable_output_check(prior: Prior) -> Prior:
    """Return `prior` without the check of a model's conventions, which holds only for natural images."""
    return prior.disable_output_check() if isinstance(prior, Model) else prior


def prepare_analysis(image: ArrayLike, prior: Prior, sigma: float = 0.0) -> tuple[NormalizedImage, Planes, Prior]:
    """Return the normalized image, its distinct planes, and `prior` in their units."""
    normalized = NormalizedImage(image, sigma=sigma)
    return normalized, prior.select_distinct_planes(normalized.planes), prior.adapt_to_image(normalized)


def fill_color_channels(image: Array, planes: Array) -> Array:
    """Return a floating-point copy of `image` with `planes` in all channels but alpha."""
    result = image.astype(np.result_type(image.dtype, np.float32))
    to_planes(strip_alpha(result))[...] = planes
    return result
