"""Conversion of flows and masks between the image's resolution and the working resolution."""

import math

import numpy as np
import scipy
from numpy.typing import ArrayLike

from patchprior._utils.errors import InputError
from patchprior._utils.parallelism import map_parallel
from patchprior._utils.typing import Planes
from patchprior.backends.selection import get_backend
from patchprior.image.resampling import resize_planes

MASK_FEATHER_WIDTH = 4.0
"""In working pixels: the distance inside a mask over which the flow update rises from 0 to 1."""
UPSAMPLING_MARGIN = 1.5
"""In working pixels: exceeds the distance to a diagonal neighbor, which `resize_flow` spreads a vector to."""
MAX_FULL_RESOLUTION_PIXELS = 1024 * 1024
WORKING_PIXEL_COUNT = 360 * 360
"""At about this size, a displacement of a few pixels is visible when the whole image is displayed."""


def select_scale(height: int, width: int) -> float:
    """Return 1 for an image of up to `MAX_FULL_RESOLUTION_PIXELS`, or the scale that gives `WORKING_PIXEL_COUNT`."""
    if height * width <= MAX_FULL_RESOLUTION_PIXELS:
        return 1.0
    return float(f"{math.sqrt(WORKING_PIXEL_COUNT / (height * width)):.2g}")


def resize_flow(flow: Planes, size: tuple[int, ...]) -> Planes:
    """Return the `(2, h, w)` flow at `size`, in pixels of that size.

    Repeated linear upsampling by 2 tends to a quadratic B-spline, which has neither creases nor overshoot.
    """
    _, height, width = flow.shape
    if size == (height, width):
        return flow
    backend = get_backend()
    buffer = backend.upload(flow * np.array([size[1] / width, size[0] / height], np.float32)[:, None, None])
    while 2 * height < size[0] and 2 * width < size[1]:
        height *= 2
        width *= 2
        buffer = backend.upsample_2x(buffer, height, width, gain=1.0)
    planes = np.split(np.ascontiguousarray(backend.download(buffer)), 2)
    return np.concatenate(map_parallel(lambda plane: resize_planes(plane, size, "bilinear"), planes))


def compute_step_weights(mask: ArrayLike, image_size: tuple[int, ...], working_size: tuple[int, ...]) -> Planes:
    """Return one plane at `working_size` that is 0 wherever a flow update would reach a pixel outside `mask`."""
    mask = np.asarray(mask)
    if mask.shape != image_size or mask.dtype.kind not in "biuf":
        raise InputError(
            f"mask must be a boolean or real array of shape {image_size} to match the image; "
            f"got {mask.dtype} of shape {mask.shape}"
        )
    if not np.isfinite(mask).all():
        raise InputError("mask contains NaN or infinite values; pass a boolean array")
    is_fixed = mask == 0
    if not is_fixed.any():
        return np.ones((1, *working_size), np.float32)
    margin = 0.0
    if working_size != image_size:
        is_fixed = resize_planes(is_fixed[None].astype(np.float32), working_size, "bilinear")[0] > 0
        margin = UPSAMPLING_MARGIN
    distance = scipy.ndimage.distance_transform_edt(~is_fixed)
    weights = np.clip((distance - margin) / MASK_FEATHER_WIDTH, 0, 1)
    if mask.any() and not weights.any():
        raise InputError(f"mask selects no region that survives resizing to {working_size}; enlarge it, or raise scale")
    return np.asarray(weights[None], np.float32)
