"""The public inpainting function."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from patchprior._utils.errors import InputError
from patchprior._utils.parallelism import limit_workers
from patchprior._utils.progress import ProgressCallback, ignore_progress
from patchprior._utils.typing import Array, Image, Planes
from patchprior.image.arrays import as_image, strip_alpha, to_planes
from patchprior.image.data import ImageData
from patchprior.image.metadata import ChannelMode
from patchprior.image.missing import fill_from_nearest
from patchprior.image.normalization import NormalizedImage
from patchprior.priors.base import Prior
from patchprior.priors.registry import PriorLike, resolve_prior
from patchprior.restoration.inpainting.filling import fill_planes
from patchprior.restoration.inpainting.masks import broadcast_mask, convert_mask, find_missing_mask
from patchprior.restoration.inverse.containers import map_container, restore_series


def inpaint(
    image: ArrayLike | ImageData,
    mask: ArrayLike | None = None,
    prior: PriorLike = "auto",
    *,
    axes: str | None = None,
    channels: ChannelMode = "auto",
    data_range: float | None = None,
    device: str | None = None,
    workers: int | None = None,
    progress_callback: ProgressCallback = ignore_progress,
) -> Any:
    """Fill the masked pixels of an image, or of each plane of a stack.

    It suits scattered pixels, scratches and text. A hole much wider than a patch gets a smooth fill.

    Parameters
    ----------
    image : array_like or ImageData
        Any image that `denoise` accepts, except a raw mosaic. Its values under `mask` have no effect.
    mask : array_like, optional
        True or nonzero at the pixels to fill. Its shape is ``(H, W)``, for all planes and channels, or that of
        `image`, with or without its color axis. By default, the missing values: NaN, masked values and fill values.
    prior : str, Prior or callable, optional
        A name, a configured prior, or any denoiser.
    axes, channels, data_range, device, workers, progress_callback : optional
        As in `denoise`.

    Returns
    -------
    ndarray, tensor, DataArray or ImageData
        The same kind as `image`, with its shape, dtype and units. A Dask array is computed. Pixels outside `mask`
        are unchanged. So is alpha, except that a transparent pixel in `mask` gets the nearest alpha outside it.

    Examples
    --------
    >>> ramp = np.tile(np.linspace(0, 1, 32), (32, 1))
    >>> mask = np.eye(32, dtype=bool)
    >>> filled = patchprior.inpaint(np.where(mask, 0, ramp), mask, "tv")
    >>> bool(np.abs(filled - ramp).max() < 0.1)
    True
    """
    resolved_prior = resolve_prior(prior, data_range, device, image)
    boolean_mask = None if mask is None else convert_mask(mask, image)

    def inpaint_series(series: ImageData) -> ImageData:
        series_mask = find_missing_mask(series) if boolean_mask is None else broadcast_mask(boolean_mask, series)
        plane_masks = list(ImageData(series_mask, series.axes).split_images(channels).values())
        if series.valid_mask is not None:
            series = replace(series, valid_mask=np.asarray(series.valid_mask) | series_mask)

        def inpaint_plane(plane: Image, index: int) -> Image:
            return _inpaint_image(plane, plane_masks[index], resolved_prior)

        restored = restore_series(inpaint_plane, series, channels, "Inpainting", progress_callback)
        return restored.with_history_entry("inpaint", prior=type(resolved_prior).__name__)

    with limit_workers(workers):
        return map_container(inpaint_series, image, axes, channels)


def _inpaint_image(image: Image, mask: Array, prior: Prior) -> Image:
    """Fill one image. `mask` has its shape, and may also have the alpha that premultiplied colors were split from."""
    result = as_image(image, has_channels=True).copy()
    colors = to_planes(strip_alpha(result))
    color_mask = to_planes(mask)[: len(colors)]
    if not color_mask.any():
        return result
    for channel, channel_mask in zip(colors, color_mask, strict=True):
        channel[channel_mask] = channel.flat[channel_mask.argmin()]  # Keeps the masked values out of the range.
    if len(colors) < len(to_planes(result)):
        _fill_transparent_alpha(result[..., -1], color_mask.any(axis=0))
    normalized = NormalizedImage(result)
    is_observed = ~color_mask if normalized.ignored_mask is None else ~(color_mask | normalized.ignored_mask)
    if not is_observed.any(axis=(1, 2)).all():
        raise InputError("mask covers every valid pixel of a plane or channel; it must be true only where to fill")
    planes = _select_planes(normalized.planes, is_observed, prior)
    filled = fill_planes(planes, is_observed[: len(planes)], color_mask.any(axis=0), prior.adapt_to_image(normalized))
    np.copyto(colors, normalized.denormalize(filled), casting="unsafe", where=color_mask)
    return result


def _fill_transparent_alpha(alpha: Image, mask: Array) -> None:
    """Give masked pixels with zero or NaN alpha, whose fill would be invisible, the nearest alpha outside `mask`."""
    is_transparent = mask & ~(alpha > 0)
    if is_transparent.any():
        np.copyto(alpha, fill_from_nearest(alpha[None], mask[None])[0], where=is_transparent)


def _select_planes(planes: Planes, is_observed: Array, prior: Prior) -> Planes:
    """Return the distinct planes, or all of them if their masks differ."""
    return prior.select_distinct_planes(planes) if (is_observed == is_observed[0]).all() else planes
