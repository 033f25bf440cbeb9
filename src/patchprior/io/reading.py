"""Reading image files. A file's signature determines its format, not its name."""

from dataclasses import replace
from typing import cast

import numpy as np

from patchprior._utils.errors import FileError
from patchprior._utils.paths import PathLike, quote_path
from patchprior._utils.typing import Image
from patchprior._utils.validation import validate_integer
from patchprior.image.alpha import convert_to_straight_alpha
from patchprior.image.data import ImageData
from patchprior.io.decoding import convert_decode_errors
from patchprior.io.formats import StreamingFormatModule, detect_format

MIN_STREAMING_BYTES = 1 << 26
"""64 MiB of decoded pixels. Denoising a smaller stack in memory takes well under 1 GB."""


def open_image(path: PathLike, *, series: int | None = None) -> ImageData:
    """Read an image file with its axes and metadata.

    Parameters
    ----------
    path : path-like
        The file. Its contents determine the format.
    series : int, optional
        The index of the only series to return. By default the first is returned, with the rest in `other_series`.

    Returns
    -------
    ImageData
        Upright, in the file's dtype. From 256 MiB, ``.npy`` and contiguous TIFF data is a read-only memory map.

    Examples
    --------
    >>> patchprior.write_image("image.png", np.zeros((4, 6, 3), np.uint8))
    >>> patchprior.open_image("image.png").sizes
    {'Y': 4, 'X': 6, 'S': 3}
    """
    module = detect_format(path).load_module()
    with convert_decode_errors(path):
        image_data = module.read_file(path).map_series(_standardize_dtype)
    if series is None:
        return image_data
    validate_integer("series", series, 0, len(image_data.other_series))
    return image_data.list_series()[series]


def open_image_lazily(path: PathLike) -> ImageData:
    """Return `open_image(path)`, but with `LazyArray` data if the format allows and the file is large."""
    image_format = detect_format(path)
    if not image_format.supports_streaming:
        return open_image(path)
    module = cast(StreamingFormatModule, image_format.load_module())
    with convert_decode_errors(path):
        return module.read_file(path, MIN_STREAMING_BYTES).map_series(_standardize_dtype)


def is_large_stack(image_data: ImageData) -> bool:
    """Return whether all series together have several planes, and `MIN_STREAMING_BYTES`."""
    all_series = image_data.list_series()
    has_several_planes = sum(series.plane_count for series in all_series) > 1
    return has_several_planes and sum(series.data.nbytes for series in all_series) >= MIN_STREAMING_BYTES


def read_image(path: PathLike) -> Image:
    """Read the pixels of a file that holds one image.

    Parameters
    ----------
    path : path-like
        The file. Its contents determine the format.

    Returns
    -------
    ndarray
        ``(H, W)`` or ``(H, W, C)``, upright, in the file's dtype, with straight alpha. OpenEXR's colors stay
        premultiplied.

    Examples
    --------
    >>> patchprior.write_image("image.png", np.zeros((4, 6), np.uint16))
    >>> patchprior.read_image("image.png").dtype
    dtype('uint16')
    """
    stack = read_stack(path)
    if len(stack) > 1:
        raise FileError(f"{quote_path(path)} holds {len(stack)} pages; use read_stack or open_image")
    image: Image = stack[0]
    return image


def read_stack(path: PathLike) -> Image:
    """Read all planes of a file. Time and depth merge into the first axis.

    Parameters
    ----------
    path : path-like
        The file. Its contents determine the format.

    Returns
    -------
    ndarray
        ``(N, H, W)`` or ``(N, H, W, C)``, upright, in the file's dtype.

    Examples
    --------
    >>> patchprior.write_stack("stack.tif", np.zeros((5, 4, 6), np.uint16))
    >>> patchprior.read_stack("stack.tif").shape
    (5, 4, 6)
    """
    stacks = [
        np.asarray((series if "exr" in series.metadata else convert_to_straight_alpha(series)).to_stack())
        for series in map(_merge_inferred_channels, open_image(path).list_series())
    ]
    if len({(stack.shape[1:], stack.dtype) for stack in stacks}) > 1:
        raise FileError(f"{quote_path(path)} holds series of different shapes or dtypes; use open_image")
    return np.require(stacks[0] if len(stacks) == 1 else np.concatenate(stacks), requirements=["C", "W"])


def _merge_inferred_channels(series: ImageData) -> ImageData:
    """Return the three unlabeled planes of a FITS cube as planes."""
    return replace(series, axes="ZYX") if "has_inferred_channels" in series.metadata else series


def _standardize_dtype(image_data: ImageData) -> ImageData:
    """Convert bilevel data to uint8, and any data to native byte order."""
    if image_data.data.dtype == np.bool:
        return replace(image_data, data=image_data.data * np.uint8(255))
    return image_data.with_native_byte_order()
