"""Values that carry no information: NaN, no-data fill values, and colors under zero alpha."""

import numpy as np
from numpy.typing import NDArray

from patchprior._utils.typing import Array, Image

MIN_FILL_MAGNITUDE = 9.9e19
"""Conventional fill values are at least 1e20, which is NumPy's and CMIP's. NetCDF's is 1e37, and GDAL's -3.4e38."""
FLOAT32_RESOLUTION = 2.0**-24
"""Beside a fill value, the rest of the data is smaller by at least this factor, so float32 cannot resolve it."""

_BLOCK_SIZE = 8
_MAX_BLOCKS_PER_AXIS = 32
_MIN_OPAQUE_FRACTION = 0.2
"""A channel with this many pixels at its maximum has an opaque region."""
_MAX_ROUNDING_NOISE = 0.1
"""In integer units, for a channel of at most `_MAX_SPARSE_COUNT` levels."""
_MAX_SPARSE_COUNT = 16
_MIN_NOISE_TO_RANGE_RATIO = 1e-4
"""Less is the rounding error of floats."""
_NOISY_RANGE_FRACTION = 0.02
_NOISY_COLOR_FRACTION = 0.25
"""Noise above either fraction, of the channel's range or of the other channels' noise, is that of a measurement."""
_MIN_DITHER_RANGE_FRACTION = 0.2
"""Uniform noise has a sigma of 0.29 of its range. Beside much cleaner colors, it is dithered alpha."""


def find_missing_values(values: Array) -> NDArray[np.bool]:
    """Return where float `values` are NaN, or are an extreme that dwarfs all other values, as a fill value does."""
    is_missing: NDArray[np.bool] = np.isnan(values)
    if values.dtype.itemsize < 4:
        return is_missing
    magnitudes = np.abs(values)
    is_large = magnitudes >= MIN_FILL_MAGNITUDE
    fill_values = np.unique(values[is_large])
    if 0 < len(fill_values) <= 2 and np.isfinite(fill_values).all():
        data_magnitude = magnitudes.max(where=~(is_large | is_missing), initial=0)
        if data_magnitude <= FLOAT32_RESOLUTION * np.abs(fill_values).min():
            is_missing |= is_large
    return is_missing


def find_transparent_pixels(image: Image) -> NDArray[np.bool] | None:
    """Return the `(H, W)` mask of zero alpha, or `None` unless the image has both transparent and visible pixels."""
    if image.ndim != 3 or image.shape[2] not in (2, 4):
        return None
    alpha = image[..., -1]
    if alpha.min() != 0 or alpha.max() == 0 or has_noisy_last_channel(image):
        return None
    if image.shape[2] == 2 and image.dtype.kind == "f" and alpha.max() not in (1, 255):
        return None  # A flow field, for example.
    return np.asarray(alpha == 0)


def has_noisy_last_channel(image: Image) -> bool:
    """Return whether the last of two or four channels has noise nearly everywhere, which alpha does not."""
    if image.ndim != 3 or image.shape[2] not in (2, 4) or min(image.shape[:2]) < _BLOCK_SIZE:
        return False
    windows = np.lib.stride_tricks.sliding_window_view(image, (_BLOCK_SIZE, _BLOCK_SIZE), (0, 1))
    row_step, column_step = (max(length // _MAX_BLOCKS_PER_AXIS, _BLOCK_SIZE) for length in image.shape[:2])
    blocks = windows[::row_step, ::column_step].reshape(-1, *windows.shape[2:]).astype(np.float64)
    blocks = blocks[(np.abs(blocks) < MIN_FILL_MAGNITUDE).all(axis=(1, 2, 3))]
    if len(blocks) == 0 or np.mean(blocks[:, -1] == blocks[:, -1].max()) >= _MIN_OPAQUE_FRACTION:
        return False
    # Second differences along both axes cancel smooth signals, and amplify white noise 6 times (Immerkaer 1996).
    block_sigmas = np.diff(np.diff(blocks, 2, axis=2), 2, axis=3).std(axis=(2, 3)) / 6
    *color_sigmas, sigma = np.quantile(block_sigmas, 0.25, axis=0)
    value_range = float(np.ptp(blocks[:, -1]))
    if sigma > max(_MIN_DITHER_RANGE_FRACTION * value_range, max(color_sigmas) / _NOISY_COLOR_FRACTION):
        return False
    rounding_noise = _MIN_NOISE_TO_RANGE_RATIO * value_range
    if np.array_equal(blocks[:, -1], blocks[:, -1].round()):
        rounding_noise = _MAX_ROUNDING_NOISE if value_range <= _MAX_SPARSE_COUNT else 0.5
    threshold = min(_NOISY_RANGE_FRACTION * value_range, _NOISY_COLOR_FRACTION * min(color_sigmas))
    return bool(sigma > max(rounding_noise, threshold))


def fill_from_nearest(values: Image, missing_mask: NDArray[np.bool]) -> Image:
    """Replace each missing value of `(C, H, W)` planes with the nearest valid one, or 0 if its plane has none."""
    from scipy import ndimage  # Slow to import, and seldom needed.

    filled = np.zeros_like(values)
    indices: tuple[Array, ...] = ()
    previous_mask = None
    for plane, plane_mask, filled_plane in zip(values, missing_mask, filled, strict=True):
        if not plane_mask.any():
            filled_plane[:] = plane
        elif not plane_mask.all():
            if previous_mask is None or not np.array_equal(plane_mask, previous_mask):
                indices = tuple(ndimage.distance_transform_edt(plane_mask, return_distances=False, return_indices=True))
                previous_mask = plane_mask
            filled_plane[:] = plane[indices]
    return filled
