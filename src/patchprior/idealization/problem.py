"""The inputs of an idealization, and the image that the solver works on."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from patchprior._utils.errors import InputError
from patchprior._utils.typing import Image, Planes
from patchprior._utils.validation import validate_integer, validate_number
from patchprior.image.normalization import UINT8_MAX, NormalizedImage, compute_robust_range
from patchprior.image.resampling import compute_scaled_shape, resize_planes
from patchprior.priors.base import Prior

DEFAULT_ALPHA = 200.0
"""For intensities of 0 to 255 over the robust range. Tuned."""


@dataclass(frozen=True, kw_only=True)
class IdealizationSettings:
    """The scalar parameters of `idealize` that determine its result. The field names are keys of the file format."""

    strength: float | None = None
    alpha: float = DEFAULT_ALPHA
    scale: float = 1.0
    plain: bool = False
    fresh_noise: bool = False
    seed: int = 0

    def __post_init__(self) -> None:
        if self.strength is not None:
            validate_number("strength", self.strength, positive=True)
        validate_number("alpha", self.alpha, positive=True)
        validate_number("scale", self.scale, positive=True)
        if self.scale > 1:
            raise InputError(f"scale must be at most 1; got {self.scale}. 0.5 idealizes at half the resolution")
        validate_integer("seed", self.seed, 0)

    def compute_working_size(self, image: Image) -> tuple[int, ...]:
        """Return the height and width at which `image` is idealized."""
        return compute_scaled_shape(image.shape[:2], self.scale)


class WorkingImage(NamedTuple):
    """An image at the working resolution, in normalized units."""

    planes: Planes
    intensity_unit: float
    """1/255 of the robust range, in the units of `planes`."""
    prior: Prior
    """The prior with its settings in the units of `planes`."""


@dataclass(frozen=True, eq=False)
class IdealizationProblem:
    """All that stays constant during an idealization."""

    original: Image
    prior: Prior
    settings: IdealizationSettings
    step_weights: Planes | None = None
    """`(1, h, w)` multipliers of each flow update, at the working resolution. None stands for 1."""
    workers: int | None = None

    @cached_property
    def working_image(self) -> WorkingImage:
        """The distinct planes of `original`, resized by `settings.scale`."""
        normalized = NormalizedImage(self.original)
        planes = self.prior.select_distinct_planes(normalized.planes)
        if (working_size := self.settings.compute_working_size(self.original)) != planes.shape[1:]:
            planes = resize_planes(planes, working_size)
        low, high = compute_robust_range(planes)
        # Hot pixels are clipped, since their squared residuals would dominate the objective.
        planes = np.clip(planes, 2 * low - high, 2 * high - low)
        return WorkingImage(planes, (high - low or 1.0) / UINT8_MAX, self.prior.adapt_to_image(normalized))
