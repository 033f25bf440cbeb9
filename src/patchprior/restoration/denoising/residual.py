"""The difference between a noisy image and its denoised result."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from patchprior._utils.errors import InputError
from patchprior.image.arrays import as_image
from patchprior.image.axes import convert_from_stack
from patchprior.image.data import ImageData, join_series
from patchprior.image.labeled import copy_labels, infer_labeled_axes, is_labeled_array
from patchprior.image.metadata import ChannelMode


def compute_residual(
    noisy: ArrayLike | ImageData, denoised: ArrayLike | ImageData, *, channels: ChannelMode = "auto"
) -> Any:
    """Compute what denoising removed, as floats and without alpha.

    Parameters
    ----------
    noisy, denoised : array_like or ImageData
        The input and the result of `denoise`. Arrays are ``(H, W)`` or ``(H, W, C)``.
    channels : {"auto", "colour", "independent"}, optional
        As in `denoise`.

    Returns
    -------
    ndarray or ImageData
        ``noisy - denoised``, in their units.

    Examples
    --------
    >>> patchprior.compute_residual(np.uint8([[3, 9]]), np.uint8([[5, 5]]))
    array([[-2.,  4.]], dtype=float32)
    """
    if not (isinstance(noisy, ImageData) and isinstance(denoised, ImageData)):
        return _subtract_arrays(noisy, denoised, channels)
    if len(noisy.other_series) != len(denoised.other_series):
        raise InputError(f"noisy has {len(noisy.list_series())} series, and denoised has {len(denoised.list_series())}")
    pairs = zip(noisy.list_series(), denoised.list_series(), strict=True)
    return join_series([_subtract_series(*pair, channels=channels) for pair in pairs])


def _subtract_arrays(noisy: Any, denoised: Any, channels: ChannelMode) -> Any:
    """Return the residual in the kind of container that `noisy` is."""
    if is_labeled_array(noisy) and (axes := infer_labeled_axes(noisy)):
        residual = _subtract_series(ImageData(noisy.data, axes), ImageData(denoised, axes), channels=channels)
        sizes = {"S": 1} | residual.sizes  # Gray with alpha loses its `S` axis.
        values = convert_from_stack(residual.to_stack(), axes, sizes)
        return copy_labels(
            noisy.isel({name: slice(sizes[axis]) for name, axis in zip(noisy.dims, axes, strict=True)}), values
        )
    has_channels = channels == "independent"
    images = (
        as_image(noisy, "noisy", has_channels=has_channels),
        as_image(denoised, "denoised", has_channels=has_channels),
    )
    values = _subtract_series(*(ImageData.from_stack(image[None]) for image in images), channels=channels).data
    return np.ma.masked_invalid(values) if np.ma.isMaskedArray(noisy) else values


def _subtract_series(noisy: ImageData, denoised: ImageData, *, channels: ChannelMode) -> ImageData:
    if noisy.sizes != denoised.sizes:
        raise InputError(f"noisy and denoised differ in shape: {noisy.sizes} and {denoised.sizes}")
    residual = np.subtract(noisy.to_stack(), denoised.to_stack(), dtype=np.result_type(noisy.data.dtype, np.float32))
    has_alpha = noisy.channel_count in (2, 4) and not noisy.has_independent_channels(channels)
    result = denoised.with_stack(residual[..., :-1] if has_alpha else residual)
    return replace(result, has_premultiplied_alpha=False).with_history_entry("compute_residual")
