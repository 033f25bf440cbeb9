"""Conversion between images in their own units and normalized float32 planes."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from patchprior._utils.buffer_pool import allocate_array
from patchprior._utils.errors import InputError
from patchprior._utils.typing import Array, Image, Planes
from patchprior.image.arrays import as_image, strip_alpha, subsample_values, to_planes
from patchprior.image.missing import MIN_FILL_MAGNITUDE, fill_from_nearest, find_missing_values, find_transparent_pixels

UINT8_MAX = 255.0
MAX_UNIT_RANGE_EXCESS = 0.25
"""How far noise-free floats may lie outside 0-1, as after sharpening or resampling, and still count as 0-1 data."""
MIN_UNIT_RANGE_MAXIMUM = 0.25
"""Floats with a lower maximum may be a dark image in 0-1, or a bright one in other units."""
MAX_NOISE_EXCESS = 6
"""In sigmas. Gaussian noise exceeds this once in 10^9 values."""
VALUES_PER_OUTLIER = 1000
"""The robust range runs from the 0.1st to the 99.9th percentile."""


@dataclass(frozen=True)
class Normalization:
    """The affine map between a data set's units and working planes: `values = offset + scale * planes`.

    uint8 is divided by 255, floats near 0-1 are unchanged, and other data is mapped from its own range to 0-1.
    """

    offset: float = 0.0
    scale: float = 1.0
    has_known_range: bool = True
    """Whether 0 and 1 in the planes are black and white, rather than the extremes of the data."""

    @classmethod
    def from_range(cls, minimum: float, maximum: float, dtype: DTypeLike, sigma: float = 0.0) -> Self:
        """Derive the normalization of data with these finite extremes, which noise of `sigma` may have widened."""
        if np.dtype(dtype) == np.uint8:
            return cls(scale=UINT8_MAX)
        max_excess = MAX_UNIT_RANGE_EXCESS + MAX_NOISE_EXCESS * sigma
        is_in_unit_range = minimum >= -max_excess and 1 / UINT8_MAX <= maximum <= 1 + max_excess and sigma <= 1
        if np.dtype(dtype).kind == "f" and is_in_unit_range:
            return cls(has_known_range=maximum >= MIN_UNIT_RANGE_MAXIMUM)
        return cls(minimum, maximum - minimum or sigma or 1.0, has_known_range=False)

    @property
    def is_identity(self) -> bool:
        """Whether the data is floats near 0-1, which stay unchanged."""
        return self.offset == 0 and self.scale == 1

    def normalize(self, values: Array) -> Planes:
        """Return `(values - offset) / scale` as a new contiguous float32 array."""
        compute_dtype = np.result_type(values.dtype, np.float32)
        shifted = np.subtract(values, self.offset, dtype=compute_dtype) if self.offset else values
        planes = allocate_array(values.shape)
        np.divide(shifted, self.scale, out=planes, dtype=compute_dtype, casting="same_kind")
        return planes

    def denormalize(self, planes: Planes, dtype: DTypeLike = np.float32) -> Array:
        """Return `offset + scale * planes` as a new array of the float type `dtype`."""
        values = allocate_array(planes.shape, dtype)
        np.multiply(planes, self.scale, dtype=dtype, out=values)
        if self.offset:
            values += self.offset
        return values


def compute_value_range(values: Array, name: str = "image") -> tuple[float, float]:
    """Return the extremes, ignoring missing values, or NaN if all are. Infinity raises `InputError`."""
    if values.size == 0:
        return math.nan, math.nan
    minimum = float(np.fmin.reduce(values, None))
    maximum = float(np.fmax.reduce(values, None))
    if math.isinf(minimum) or math.isinf(maximum):
        infinite_count = np.count_nonzero(np.isinf(values))
        raise InputError(f"{name} holds {infinite_count} infinite values; set them to NaN to mark them missing")
    if max(-minimum, maximum) >= MIN_FILL_MAGNITUDE and (is_missing := find_missing_values(values)).any():
        return compute_value_range(values[~is_missing], name)
    return minimum, maximum


def merge_value_ranges(ranges: Iterable[tuple[float, float]]) -> tuple[float, float]:
    """Return the range that contains all `ranges`, ignoring NaN, or `(0, 0)` if there is none."""
    extremes = [value for value_range in ranges for value in value_range if not math.isnan(value)]
    return min(extremes, default=0.0), max(extremes, default=0.0)


def compute_robust_range(values: Image) -> tuple[float, float]:
    """Return the minimum and maximum without outliers such as hot and dead pixels."""
    sample = np.sort(subsample_values(values))
    outlier_count = sample.size // VALUES_PER_OUTLIER
    minimum = float(sample[outlier_count])
    maximum = float(sample[-1 - outlier_count])
    return (minimum, maximum) if maximum > minimum else (float(values.min()), float(values.max()))


def saturate_to_dtype(values: Image, dtype: np.dtype[Any]) -> Image:
    """Round float `values` and clip them to the range of an integer `dtype`, in place. A float `dtype` is a no-op."""
    if dtype.kind != "f":
        minimum, maximum = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        # The largest 64-bit integers round up as floats, and would overflow.
        float_maximum = maximum if int(float(maximum)) == maximum else np.nextafter(float(maximum), 0)
        np.clip(np.rint(values, out=values), minimum, float_maximum, out=values)
    return values


class NormalizedImage:
    """An image, its working `planes`, and the `normalization` between them.

    `normalization` is that of the data set to which the image belongs; `like` takes it from another image. By default
    it is derived from the image and `sigma`. Missing values, which are NaN or a fill value, and colors under zero
    alpha take their nearest neighbor's value.
    """

    def __init__(
        self,
        image: ArrayLike,
        *,
        sigma: float = 0.0,
        with_alpha: bool = False,
        normalization: Normalization | None = None,
        like: Self | None = None,
        name: str = "image",
    ) -> None:
        self.image = as_image(image, name)
        self._with_alpha = with_alpha
        self.missing_mask: NDArray[np.bool] | None = None
        self.ignored_mask: NDArray[np.bool] | None = None
        """Where `planes` are filled in: `missing_mask`, and colors under zero alpha."""
        self.missing_value = math.nan
        values = self._get_working_view(self.image)
        value_range = (0.0, UINT8_MAX) if values.dtype == np.uint8 else (float(values.min()), float(values.max()))
        if not all(abs(extreme) < MIN_FILL_MAGNITUDE for extreme in value_range):
            compute_value_range(values, name)  # Rejects infinite values.
            if (missing_mask := find_missing_values(values)).any():
                self.missing_mask = self.ignored_mask = missing_mask
                self.missing_value = float(values[missing_mask][0])
        if (transparent_mask := find_transparent_pixels(self.image)) is not None:
            self.ignored_mask = np.zeros(values.shape, bool) if self.missing_mask is None else self.missing_mask.copy()
            self.ignored_mask[: self.image.shape[2] - 1] |= transparent_mask
        if self.ignored_mask is not None:
            value_range = merge_value_ranges([compute_value_range(values[~self.ignored_mask], name)])
            values = fill_from_nearest(values, self.ignored_mask)
        if like is not None:
            normalization = like.normalization
        self.normalization: Normalization = normalization or Normalization.from_range(*value_range, values.dtype, sigma)
        self.planes = self.normalization.normalize(values)

    @property
    def offset(self) -> float:
        """The image value that maps to 0 in `planes`."""
        return self.normalization.offset

    @property
    def scale(self) -> float:
        """The image units per unit of `planes`."""
        return self.normalization.scale

    @property
    def has_known_range(self) -> bool:
        """Whether 0 and 1 in `planes` are black and white."""
        return self.normalization.has_known_range

    def _get_working_view(self, image: Image) -> Image:
        return to_planes(image if self._with_alpha else strip_alpha(image))

    def denormalize(self, planes: Planes) -> Image:
        """Return planes of any size in the image's units, as floats that its dtype can represent."""
        values = self.normalization.denormalize(planes, np.result_type(self.image.dtype, np.float32))
        return saturate_to_dtype(values, self.image.dtype)

    def restore_image(self, planes: Planes, missing_mask: NDArray[np.bool] | None = None) -> Image:
        """Return `planes` in the image's shape, dtype and units, with its alpha and its missing values.

        `missing_mask` says where the missing values are, if they have moved.
        """
        values = self.denormalize(planes)
        result = self.image.copy()
        result_view = self._get_working_view(result)
        # Unchanged pixels keep the precision that float32 lacks.
        is_changed = planes != self.planes if result.dtype.kind == "f" or result.dtype.itemsize > 2 else True
        np.copyto(result_view, values, casting="unsafe", where=is_changed)
        if self.ignored_mask is not None:
            original = self._get_working_view(self.image)
            # A warp may make ignored pixels visible.
            has_moved = self._with_alpha or missing_mask is not None
            np.copyto(result_view, values if has_moved else original, casting="unsafe", where=self.ignored_mask)
            if has_moved and self.missing_mask is not None:
                result_view[self.missing_mask if missing_mask is None else missing_mask] = self.missing_value
        return result
