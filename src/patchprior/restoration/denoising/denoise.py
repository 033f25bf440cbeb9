"""The public denoising functions."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from patchprior._utils.errors import InputError
from patchprior._utils.progress import ProgressCallback, ignore_progress
from patchprior._utils.typing import Image
from patchprior.image.arrays import (
    apply_mask,
    as_image,
    as_plane_stack,
    as_stack,
    convert_to_array,
    is_dask_array,
    is_masked_array,
    make_ambiguous_shape_error,
    split_mask,
)
from patchprior.image.data import ImageData
from patchprior.image.labeled import copy_labels, infer_labeled_axes, is_labeled_array
from patchprior.image.metadata import BayerPattern, ChannelMode
from patchprior.image.tensors import TensorLayout, is_tensor
from patchprior.noise.model import NoiseModel
from patchprior.priors.registry import PriorLike, resolve_prior
from patchprior.restoration.denoising.series import denoise_series
from patchprior.restoration.denoising.stacks import DenoisingSettings, denoise_planes


def denoise(
    image: ArrayLike | ImageData,
    sigma: float | None = None,
    prior: PriorLike = "auto",
    *,
    axes: str | None = None,
    noise: NoiseModel | None = None,
    channels: ChannelMode = "auto",
    bayer: BayerPattern | None = None,
    amount: float = 1.0,
    dtype: DTypeLike | None = None,
    per_plane: bool = False,
    data_range: float | None = None,
    device: str | None = None,
    workers: int | None = None,
    progress_callback: ProgressCallback = ignore_progress,
) -> Any:
    """Remove noise from an image, a volume or a time series.

    Parameters
    ----------
    image : array_like or ImageData
        An array without `axes` is ``(H, W)`` or ``(H, W, C)``. The dimension names of an xarray ``DataArray`` give
        its axes. A Dask array gives a lazy result. NaN, a mask or a fill value such as -3.4e38 marks missing pixels.
        A PyTorch tensor is ``(H, W)``, ``(C, H, W)`` or ``(N, C, H, W)``.
    sigma : float, optional
        The standard deviation of white Gaussian noise, in the units of `image`: 25 for uint8, and 25 / 255 for the
        same image as floats in 0-1. By default the noise is estimated, whatever its kind.
    prior : str, Prior or callable, optional
        A name, a configured prior, or any denoiser.
    axes : str, optional
        One letter of ``"TZCYXS"`` for each axis of an array.
    noise : NoiseModel, optional
        A model from `fit_noise`, or your own, in place of `sigma`.
    channels : {"auto", "colour", "independent"}, optional
        Whether the channels are colors and alpha. With ``"auto"`` they are, unless they lie on a ``C`` axis or there
        are more than four. A noisy last channel of two or four is then an error, unless an ``S`` axis says that it
        is alpha.
    bayer : {"RGGB", "BGGR", "GRBG", "GBRG"}, optional
        The pattern of a raw mosaic. By default, that of an `ImageData`.
    amount : float, optional
        The fraction of the noise to remove, from 0 to 1.
    dtype : dtype, optional
        The result's type, in the same units. Floats keep low counts from being rounded. A type that cannot represent
        the range of `image` is an error.
    per_plane : bool, optional
        Denoise each plane on its own. By default, ``"auto"`` and ``"bm4d"`` use the neighboring planes along ``Z`` or
        ``T``.
    data_range : float, optional
        The distance from black to white. Only ``"nlm-adaptive"`` needs it, and only for data that is neither uint8
        nor floats near 0-1.
    device : str, optional
        A PyTorch device, such as ``"cuda"``, for ``"auto"``, ``"bm3d"``, ``"nlm"``, ``"tv"`` or a PyTorch module. By
        default, that of a tensor `image`. Any other prior warns, and runs on the CPU. So does the filter that uses
        neighboring planes.
    workers : int, optional
        The maximum number of threads.
    progress_callback : callable, optional
        Called as ``progress_callback(description, completed, total)`` before the first plane and after each, unless
        the result is lazy. It may raise an exception to cancel.

    Returns
    -------
    ndarray, tensor, Dask array, DataArray or ImageData
        The same kind as `image`, with its shape and units. The last `history` entry of an `ImageData` has the noise
        model, as ``parameters["noise"]``.

    Examples
    --------
    >>> noisy = np.random.default_rng(0).normal(100, 10, (3, 32, 32))
    >>> denoised = patchprior.denoise(noisy, 10, "tv", axes="ZYX")
    >>> denoised.shape, bool(denoised.std() < 5)
    ((3, 32, 32), True)
    """
    resolved_prior = resolve_prior(prior, data_range, device, image)
    settings = DenoisingSettings.from_arguments(
        sigma, resolved_prior, noise, channels, bayer, amount, dtype, per_plane, workers, progress_callback
    )
    if isinstance(image, ImageData):
        if axes not in (None, image.axes):
            raise InputError(f"axes={axes!r} contradicts image.axes={image.axes!r}; omit axes")
        return image.map_series(lambda series: denoise_series(series, settings))
    if is_tensor(image):
        return _denoise_tensor(image, axes, settings)
    if not is_labeled_array(image):
        return _denoise_array(image, axes, settings)
    labeled: Any = image
    has_inferred_axes = axes is None and "S" not in labeled.dims
    axes = axes or infer_labeled_axes(labeled)
    return copy_labels(labeled, _denoise_array(labeled.data, axes, settings, has_inferred_axes))


def _denoise_array(image: Any, axes: str | None, settings: DenoisingSettings, has_inferred_axes: bool = False) -> Any:
    """Denoise a NumPy, Dask or masked array, or a Pillow image."""
    array = image if is_dask_array(image) else convert_to_array(image)
    if axes is not None:
        series = ImageData(array, axes, metadata={"has_inferred_axes": has_inferred_axes})
        return _restore_mask(denoise_series(series, settings).data, array)
    has_channels = settings.layout.channels == "independent"
    if not is_dask_array(array):
        as_image(np.asarray(array), has_channels=has_channels)  # Validates the dtype and the shape.
        return _denoise_stack_array(array[None], settings)[0]
    stack = as_plane_stack(array)
    if stack is array and array.ndim == 3 and array.shape[2] <= min(array.shape[:2]):
        if not has_channels:
            raise make_ambiguous_shape_error(array.shape, "image")
        stack = array[None]
    if settings.sigma is None and settings.noise is None:
        raise InputError("a Dask array needs sigma or noise, so that all chunks use one model; try fit_noise on one")
    denoised = _denoise_stack_array(stack, replace(settings, per_plane=True))  # Nothing names a Z or T axis.
    return denoised if denoised.ndim == array.ndim else denoised[0]


def _denoise_tensor(tensor: Any, axes: str | None, settings: DenoisingSettings) -> Any:
    """Denoise a tensor with these `axes`, or each image of a channels-first tensor."""
    if axes is None:
        layout = TensorLayout.from_tensor(tensor)
    else:
        layout = TensorLayout(tensor.ndim, False, tensor.dtype, tensor.device)
    layout = layout if settings.dtype is None else replace(layout, dtype=None)
    if axes is not None:
        return layout.convert_array(_denoise_array(tensor, axes, settings))
    return layout.join_images([_denoise_array(image, None, settings) for image in layout.split_images(tensor)])


def _denoise_stack_array(stack: Any, settings: DenoisingSettings) -> Any:
    if not is_masked_array(stack):
        return denoise_planes(stack, settings, dict(zip("ZYXC", stack.shape, strict=False))).image
    series = ImageData.from_stack(stack, metadata={"has_inferred_axes": True})
    return _restore_mask(denoise_series(series, settings).to_stack().reshape(stack.shape), stack)


def _restore_mask(denoised: Any, source: Any) -> Any:
    """Give `denoised` the mask of `source`, if it has one."""
    if not is_masked_array(source):
        return denoised
    fill_value = getattr(source, "fill_value", None) if denoised.dtype == source.dtype else None
    return apply_mask(denoised, split_mask(source)[1].copy(), fill_value=fill_value)


def denoise_stack(
    pages: ArrayLike,
    sigma: float | None = None,
    prior: PriorLike = "auto",
    *,
    noise: NoiseModel | None = None,
    channels: ChannelMode = "auto",
    bayer: BayerPattern | None = None,
    amount: float = 1.0,
    dtype: DTypeLike | None = None,
    per_plane: bool = False,
    data_range: float | None = None,
    device: str | None = None,
    workers: int | None = None,
    progress_callback: ProgressCallback = ignore_progress,
) -> Image:
    """Remove noise from a stack, as `read_stack` returns it. Its first axis is taken as ``Z``.

    Parameters
    ----------
    pages : array_like
        Of shape ``(N, H, W)`` or ``(N, H, W, C)``.
    sigma, prior, noise, channels, bayer, amount, dtype, per_plane, data_range, device, workers, progress_callback
        As in `denoise`.

    Returns
    -------
    ndarray
        With the shape and units of `pages`.

    Examples
    --------
    >>> noisy = np.random.default_rng(0).normal(100, 10, (3, 32, 32))
    >>> bool(patchprior.denoise_stack(noisy, 10, "tv").std() < 5)
    True
    """
    resolved_prior = resolve_prior(prior, data_range, device, pages)
    settings = DenoisingSettings.from_arguments(
        sigma, resolved_prior, noise, channels, bayer, amount, dtype, per_plane, workers, progress_callback
    )
    denoised = _denoise_stack_array(as_stack(pages), settings)
    result: Image = copy_labels(pages, denoised) if is_labeled_array(pages) else denoised
    return result
