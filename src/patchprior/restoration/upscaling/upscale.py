"""Upscaling of images in any dtype and units."""

import math
from collections.abc import Iterable, Iterator
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from patchprior._utils.errors import InputError
from patchprior._utils.parallelism import limit_workers
from patchprior._utils.paths import PathLike, quote_path
from patchprior._utils.typing import Array, Image
from patchprior._utils.validation import validate_choice, validate_number
from patchprior.backends.onnx.network import load_network
from patchprior.backends.torch.devices import require_available_device
from patchprior.image.arrays import as_image_list, from_planes, strip_alpha
from patchprior.image.color import to_gray
from patchprior.image.containers import map_images
from patchprior.image.metadata import HistoryEntry
from patchprior.image.normalization import NormalizedImage
from patchprior.image.resampling import compute_scaled_shape, resize_planes
from patchprior.restoration.upscaling.automatic import upscale_automatically
from patchprior.restoration.upscaling.guided import upscale_guided
from patchprior.restoration.upscaling.progressive import (
    collect_internal_examples,
    select_example_tiles,
    upscale_progressively,
)

type Examples = Literal["auto", "internal"] | ArrayLike | Iterable[ArrayLike]

MAX_SCALE = 8
MAX_OUTPUT_PIXELS = 1 << 30


class UpscalingResult(NamedTuple):
    """An upscaled image and its per-pixel uncertainty."""

    image: Image
    uncertainty: NDArray[np.float32]
    """`(H, W)`: the estimated standard deviation of the error, in the image's units."""


def upscale(
    image: ArrayLike,
    scale: float,
    examples: Examples = "auto",
    *,
    weights: PathLike | None = None,
    device: str | None = None,
    workers: int | None = None,
) -> Image:
    """Upscale an image with a network, or by example-based super-resolution.

    Parameters
    ----------
    image : array_like
        Shape ``(H, W)`` or ``(H, W, C)``, in any dtype and units. NaN marks missing pixels.
    scale : float
        Scale factor of the height and the width, from 1 to 8.
    examples : {"auto", "internal"}, array_like or iterable of array_like
        ``"internal"`` uses downscaled and rotated copies of `image`. ``"auto"`` uses a network, which such copies
        correct where structure recurs. Otherwise, one or more high-resolution images.
    weights : path-like, optional
        A file from ``patchprior train upscale`` that replaces the default network. Requires ``examples="auto"``.
    device : str, optional
        The device that runs the network. The default is ``"cpu"``.
    workers : int, optional
        Maximum number of threads. The default is the CPU count.

    Returns
    -------
    ndarray
        The upscaled image, in the dtype and units of `image`.

    References
    ----------
    M. Zontak and M. Irani, "Internal Statistics of a Single Natural Image", CVPR 2011.

    Examples
    --------
    >>> patchprior.upscale(np.eye(16), 1.5, "internal").shape
    (24, 24)
    """
    if isinstance(examples, Iterator):  # Each plane of a stack reads all of them.
        examples = list(examples)

    def upscale_plane(plane: ArrayLike) -> Image:
        return upscale_with_uncertainty(plane, scale, examples, weights=weights, device=device, workers=workers).image

    upscaled: Image = map_images(upscale_plane, image, history_entry=HistoryEntry("upscale", {"scale": scale}))
    return upscaled


def upscale_with_uncertainty(
    image: ArrayLike,
    scale: float,
    examples: Examples = "auto",
    *,
    weights: PathLike | None = None,
    device: str | None = None,
    workers: int | None = None,
) -> UpscalingResult:
    """Upscale an image, and estimate the uncertainty of each pixel.

    Parameters
    ----------
    image, scale, examples, weights, device, workers
        As for `upscale`.

    Returns
    -------
    image : ndarray
        The result of `upscale`.
    uncertainty : ndarray
        Shape ``(H, W)``: the network's predicted error, or the standard deviation of the examples' predictions, in
        the units of `image`.

    Examples
    --------
    >>> upscaled, uncertainty = patchprior.upscale_with_uncertainty(np.eye(16), 2, "internal")
    >>> uncertainty.shape
    (32, 32)
    """
    validate_number("scale", scale)
    if not 1 <= scale <= MAX_SCALE:
        raise InputError(f"scale must be from 1 to {MAX_SCALE}; got {scale}. Use rescale to downscale")
    if isinstance(examples, str):
        validate_choice("examples", examples, ("auto", "internal"))
    validate_network_options(isinstance(examples, str) and examples == "auto", weights, device)
    device = device or "cpu"
    require_available_device(device)
    normalized = NormalizedImage(image)
    output_shape = compute_scaled_shape(normalized.image.shape[:2], scale)
    if math.prod(output_shape) > MAX_OUTPUT_PIXELS:
        raise InputError(
            f"scale={scale} gives an output of shape {output_shape}, which exceeds 2^30 pixels; crop the image"
        )
    if output_shape == normalized.image.shape[:2]:
        return UpscalingResult(normalized.image.copy(), np.zeros(output_shape, np.float32))
    with limit_workers(workers):
        if not isinstance(examples, str):
            planes, variance = upscale_progressively(
                normalized.planes, float(scale), _collect_external_examples(examples)
            )
        elif examples == "internal":
            planes, variance = upscale_progressively(
                normalized.planes, float(scale), collect_internal_examples(normalized.planes)
            )
        else:
            network = load_network("upscale", weights, device)
            apply_network = upscale_guided if network.format_version == 1 else upscale_automatically
            planes, variance = apply_network(normalized.planes, float(scale), network)
    values = normalized.denormalize(planes)
    if normalized.missing_mask is not None:
        is_missing = resize_planes(normalized.missing_mask.astype(np.float32), output_shape, "bilinear") >= 0.5
        values[is_missing] = normalized.missing_value
    if strip_alpha(normalized.image).shape != normalized.image.shape:
        alpha = NormalizedImage(normalized.image[..., -1])
        values = np.concatenate([values, alpha.denormalize(resize_planes(alpha.planes, output_shape, "bilinear"))])
    upscaled = (
        from_planes(values)
        .reshape(*output_shape, *normalized.image.shape[2:])
        .astype(normalized.image.dtype, order="C")
    )
    return UpscalingResult(upscaled, np.sqrt(variance) * np.float32(normalized.scale))


def validate_network_options(uses_network: bool, weights: PathLike | None, device: str | None) -> None:
    """Raise `InputError` if `weights` or `device` would have no effect."""
    if uses_network:
        return
    if weights is not None:
        raise InputError(f"weights={quote_path(weights)} applies only to examples='auto'; omit weights or examples")
    if device not in (None, "cpu"):
        raise InputError(f"device={device!r} applies only to examples='auto'; omit device or examples")


def _collect_external_examples(examples: ArrayLike | Iterable[ArrayLike]) -> list[Array]:
    """Return the normalized luma tiles of `examples`."""
    images = [NormalizedImage(image, name=f"example {index}") for index, image in enumerate(as_image_list(examples))]
    if not images:
        raise InputError("examples is empty; pass at least one image")
    return [tile for image in images for tile in select_example_tiles(to_gray(image.planes))]
