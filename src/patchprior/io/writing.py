"""Writing image files, without losing any bit, channel or plane."""

import contextlib
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from patchprior._utils.errors import FileError, InputError, emit_warning
from patchprior._utils.paths import PathLike, quote_path
from patchprior._utils.typing import Image
from patchprior.image.arrays import as_image, as_stack
from patchprior.image.data import ImageData
from patchprior.io.atomic import write_atomically
from patchprior.io.formats import FALLBACK_FORMAT, OUTPUT_FORMATS, ImageFormat, detect_format, find_output_suffix
from patchprior.io.reading import open_image
from patchprior.io.slabs import load_series

_READER_HINTS = {"chroma_subsampling", "coded_bit_depth", "has_inferred_axes", "has_inferred_channels", "tiff_encoding"}
"""Keys of `metadata` that say how the source stored its pixels. An output loses nothing by omitting them."""


def save_image(path: PathLike, image_data: ImageData) -> None:
    """Write an `ImageData` atomically, at its own bit depth, with its axes and metadata.

    A format that cannot store the pixels is an error that names one that can. Metadata that the format cannot store
    is named in a warning.

    Parameters
    ----------
    path : path-like
        The output file. Its suffix determines the format.
    image_data : ImageData
        Everything that is written. No other file is read.

    Examples
    --------
    >>> patchprior.save_image("stack.tif", patchprior.ImageData(np.zeros((5, 2, 8, 8), np.uint16), "TCYX"))
    >>> patchprior.open_image("stack.tif").axes
    'TCYX'
    """
    if not isinstance(image_data, ImageData):
        raise InputError(f"image_data must be an ImageData, not {type(image_data).__name__}; write_image takes arrays")
    with stage_image(path, image_data):
        pass


@contextlib.contextmanager
def stage_image(path: PathLike, image_data: ImageData, staging_directory: Path | None = None) -> Iterator[None]:
    """Write a temporary file, and publish it as `save_image` does once the block has succeeded."""
    with _stage_file(path, image_data, staging_directory) as stored_properties:
        yield
    if lost_properties := sorted(list_properties(image_data) - stored_properties):
        emit_warning(f"{quote_path(path)} does not store this metadata: {', '.join(lost_properties)}")


def write_image(path: PathLike, image: ArrayLike, *, like: PathLike | None = None, zoom: float = 1.0) -> None:
    """Write an image atomically, at its own bit depth. A format that cannot store it is an error.

    Parameters
    ----------
    path : path-like
        The output file. Its suffix determines the format.
    image : array_like
        Of shape ``(H, W)`` or ``(H, W, C)``.
    like : path-like, optional
        A file whose color profile, calibration and other metadata to copy, including Exif.
    zoom : float, optional
        The pixel size of `like` divided by that of `image`.

    Examples
    --------
    >>> patchprior.write_image("image.png", np.full((4, 6), 7, np.uint8))
    >>> int(patchprior.read_image("image.png").max())
    7
    """
    plane = image if np.ma.isMaskedArray(image) else as_image(image, has_channels=True)
    _write_file(path, _wrap_stack(path, as_stack(np.expand_dims(plane, 0)), like, zoom))


def write_stack(path: PathLike, pages: ArrayLike, *, like: PathLike | None = None, zoom: float = 1.0) -> None:
    """Write a stack of planes atomically, at its own bit depth. A format that cannot store it is an error.

    Parameters
    ----------
    path : path-like
        The output file. Its suffix determines the format.
    pages : array_like
        Of shape ``(N, H, W)`` or ``(N, H, W, C)``.
    like : path-like, optional
        A file whose axes, color profile, calibration and other metadata to copy.
    zoom : float, optional
        The pixel size of `like` divided by that of `pages`.

    Examples
    --------
    >>> patchprior.write_stack("stack.tif", np.zeros((5, 4, 6), np.float32))
    >>> len(patchprior.read_stack("stack.tif"))
    5
    """
    _write_file(path, _wrap_stack(path, as_stack(pages), like, zoom))


def write_figure(path: PathLike, image: Image, metadata: Mapping[str, Any]) -> None:
    """Write a report's image with only the color space from its source's `metadata`. Exif may hold a location."""
    color_metadata = {key: metadata[key] for key in ("icc_profile", "color_space", "cicp") if key in metadata}
    _write_file(path, ImageData.from_stack(image[None], metadata=color_metadata))


def list_properties(image_data: ImageData) -> set[str]:
    """Return the names of all that an output can lose: the keys of `metadata`, and the fields that are set."""
    names: set[str] = set()
    for series in image_data.list_series():
        is_srgb = series.metadata.get("color_space", "").lower().startswith("srgb")  # As an untagged file is.
        names.update(key for key in series.metadata if not (key == "color_space" and is_srgb))
        names.update(f"{axis} spacing" for axis in series.spacing)
        names.update(name for name in ("channels", "bayer", "has_premultiplied_alpha") if getattr(series, name))
        if series.valid_mask is not None:
            names.add("valid_mask")
    return names - _READER_HINTS


def validate_output_format(path: PathLike, image_data: ImageData) -> ImageFormat:
    """Return the format that the suffix names, or raise an error if it would lose values or lacks its extra."""
    suffix = find_output_suffix(path)
    if suffix is None:
        raise FileError(f"{quote_path(path)} has no supported suffix; use one of {', '.join(OUTPUT_FORMATS)}")
    if can_store_image(path, image_data):
        OUTPUT_FORMATS[suffix].validate_installed()
        return OUTPUT_FORMATS[suffix]
    lossless_suffix = select_lossless_suffix(image_data)
    if can_store_image(lossless_suffix, image_data):
        advice = f"use {lossless_suffix}"
    elif image_data.other_series:
        advice = f"save each of its {len(image_data.list_series())} series separately"
    else:
        advice = "convert it to uint8, uint16 or float32 and use .tif"
    raise FileError(
        f"{suffix} cannot store {image_data.data.dtype.name} data of shape {image_data.data.shape} "
        f"with axes {image_data.axes}; {advice}"
    )


def select_lossless_suffix(image_data: ImageData, source_path: PathLike | None = None) -> str:
    """Return the lossless suffix that preserves the most of the format of `source_path`."""
    suffix = (detect_format(source_path) if source_path else FALLBACK_FORMAT).lossless_suffix
    return suffix if can_store_image(suffix, image_data) else ".tif"


def can_store_image(path: PathLike, image_data: ImageData) -> bool:
    """Return whether the format that a path or a suffix names can store all values."""
    suffix = find_output_suffix(path)
    limits = OUTPUT_FORMATS[suffix].output_limits if suffix else None
    return limits is not None and limits.can_store(image_data)


def _wrap_stack(path: PathLike, stack: Image, like: PathLike | None, zoom: float) -> ImageData:
    """Give `stack` the metadata of the file `like`, and its axes too if the format of `path` can store them."""
    image_data = ImageData.from_stack(stack) if like is None else _open_template(like).with_stack(stack, zoom)
    if not can_store_image(path, image_data):
        image_data = ImageData.from_stack(stack, spacing=image_data.spacing, metadata=image_data.metadata)
    # As in `read_stack`, arrays have straight alpha, except those of OpenEXR files.
    return replace(image_data, has_premultiplied_alpha=find_output_suffix(path) == ".exr")


def _open_template(path: PathLike) -> ImageData:
    """Open a file without its mask and its gain map, which describe its own pixels and would alter others."""
    template = open_image(path)
    metadata = {key: value for key, value in template.metadata.items() if key != "gain map"}
    return replace(template, valid_mask=None, metadata=metadata)


def _write_file(path: PathLike, image_data: ImageData) -> None:
    """Write atomically, without a warning of lost metadata."""
    with _stage_file(path, image_data):
        pass


@contextlib.contextmanager
def _stage_file(path: PathLike, image_data: ImageData, staging_directory: Path | None = None) -> Iterator[set[str]]:
    """Write a temporary file, yield the names of the properties that it stores, and publish it."""
    image_format = validate_output_format(path, image_data)
    if not image_format.supports_streaming:
        image_data = image_data.map_series(load_series)
    image_data = image_data.map_series(ImageData.with_native_byte_order)
    with write_atomically(path, staging_directory=staging_directory) as (temporary_path,):
        yield image_format.load_module().write_file(temporary_path, image_data)
