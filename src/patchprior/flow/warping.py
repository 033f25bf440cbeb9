"""Warping an image by a flow field."""

import numpy as np
from numpy.typing import ArrayLike

from patchprior._utils.errors import InputError
from patchprior._utils.parallelism import limit_workers
from patchprior._utils.typing import Array, Image, Planes
from patchprior.backends.selection import get_backend
from patchprior.image.arrays import to_planes
from patchprior.image.containers import map_images
from patchprior.image.metadata import HistoryEntry
from patchprior.image.normalization import NormalizedImage


def warp(image: ArrayLike, flow: ArrayLike, *, workers: int | None = None) -> Image:
    """Sample `image` at ``(x + dx, y + dy)`` by cubic interpolation.

    Parameters
    ----------
    image : array_like or ImageData
        ``(H, W)`` or ``(H, W, C)``. Alpha and NaN pixels are warped too. Colors under zero alpha have no effect.
    flow : array_like
        ``(H, W, 2)``: ``(dx, dy)`` in pixels. Positions are clamped to the image.
    workers : int, optional
        The maximum thread count. The result does not depend on it.

    Returns
    -------
    ndarray
        The warped image, with the kind, shape and dtype of `image`.

    Examples
    --------
    >>> image = np.array([[10, 20, 30]], np.uint8)
    >>> patchprior.warp(image, np.broadcast_to([1, 0], (1, 3, 2))).tolist()
    [[20, 30, 30]]
    """
    warped: Image = map_images(
        lambda plane: _warp_image(plane, flow, workers), image, history_entry=HistoryEntry("warp", {})
    )
    return warped


def _warp_image(image: ArrayLike, flow: ArrayLike, workers: int | None) -> Image:
    normalized = NormalizedImage(image, with_alpha=True)
    backend = get_backend()
    flow_buffer = backend.upload(convert_flow_to_planes("flow", flow, normalized.planes.shape[1:]))

    def warp_planes(planes: Array) -> Planes:
        return backend.download(backend.warp(backend.upload_warp_source(planes), flow_buffer))

    with limit_workers(workers):
        missing_mask = normalized.missing_mask
        if missing_mask is not None:
            missing_mask = warp_planes(missing_mask.astype(np.float32)) >= 0.5
        return normalized.restore_image(warp_planes(normalized.planes), missing_mask)


def convert_flow_to_planes(name: str, flow: ArrayLike, image_size: tuple[int, ...]) -> Planes:
    """Validate the `(H, W, 2)` parameter `name`, and return it as float32 `(2, H, W)` planes."""
    vectors = np.asarray(flow)
    expected_shape = *image_size, 2
    if vectors.shape != expected_shape or vectors.dtype.kind not in "iuf":
        raise InputError(
            f"{name} must be a real array of shape {expected_shape} to match the image; "
            f"got {vectors.dtype} of shape {vectors.shape}"
        )
    if not np.isfinite(vectors).all():
        raise InputError(f"{name} contains NaN or infinite values; replace them, for example with np.nan_to_num")
    return to_planes(vectors).astype(np.float32, copy=False)
