"""Camera raw files: LibRaw decodes the sensor's values, without any processing, and they are written as DNG."""

import io
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import PIL.JpegImagePlugin

from patchprior._utils.paths import PathLike
from patchprior.image.data import ImageData
from patchprior.image.metadata import BAYER_PATTERNS
from patchprior.io import dng
from patchprior.io.decoding import make_decode_error, make_unsupported_error, validate_declared_size
from patchprior.io.exif import extract_tiff_exif, parse_exif
from patchprior.io.photo_metadata import parse_photo_metadata

_MIN_CLIPPED_COUNT = 16
"""Noise makes an unclipped maximum nearly unique."""


def read_file(path: PathLike) -> ImageData:
    """Read the visible area, in the sensor's units and orientation. Saturated values are marked as invalid."""
    import rawpy

    source = dng.read_source(path)
    try:
        with rawpy.RawPy() as raw, Path(path).open("rb") as stream:
            raw.open_buffer(stream)
            validate_declared_size(path, 1, raw.sizes.raw_height, raw.sizes.raw_width)
            return _wrap_sensor(path, raw, source)
    except rawpy.LibRawFileUnsupportedError as error:
        raise make_unsupported_error(path, "camera raw that LibRaw does not recognize") from error
    except rawpy.LibRawTooBigError as error:
        raise make_unsupported_error(path, "camera raw over LibRaw's size limit") from error
    except rawpy.LibRawError as error:
        raise make_decode_error(path, f"camera raw: {type(error).__name__}") from error


def write_file(path: Path, image_data: ImageData) -> set[str]:
    """Write a DNG."""
    return dng.write_dng(path, image_data)


def _wrap_sensor(path: PathLike, raw: Any, source: dng.DngSource | None) -> ImageData:
    sensor = raw.raw_image.copy()
    bayer: Any = None
    if sensor.ndim == 3:
        if source is None:
            raise make_unsupported_error(path, "camera raw that is already demosaiced")
        sensor = sensor[..., :3] if raw.num_colors == 3 else sensor[..., 0]
    elif raw.num_colors > 1:
        bayer = "".join(raw.color_desc.decode()[index] for index in raw.raw_colors_visible[:2, :2].flat)
        if raw.raw_pattern.shape != (2, 2) or bayer not in BAYER_PATTERNS:
            raise make_unsupported_error(path, "camera raw without an RGB Bayer pattern, such as X-Trans")
    sizes = raw.sizes
    visible_area = np.s_[
        sizes.top_margin : sizes.top_margin + sizes.height, sizes.left_margin : sizes.left_margin + sizes.width
    ]
    pixels = sensor[visible_area].copy()
    exif = extract_tiff_exif(path) or _extract_preview_exif(raw)
    if source is None:
        source = dng.DngSource(dng.derive_tags(raw, bayer), "<", pixels.copy())
    else:
        source = replace(source, sensor=sensor, visible_area=visible_area)
    # Denoising must not lower a saturated value, which a raw converter would then render as a false color.
    is_unsaturated = pixels < _find_saturation_level(pixels, raw.white_level)
    return ImageData(
        pixels,
        "YXS"[: pixels.ndim],
        bayer=bayer,
        valid_mask=None if is_unsaturated.all() else is_unsaturated,
        metadata={"camera raw": source, **parse_photo_metadata({"exif": exif, "xmp": source.xmp})[0]},
    )


def _find_saturation_level(pixels: Any, white_level: int) -> int:
    """Return `white_level`, or the maximum if many values share it, since some sensors saturate earlier."""
    minimum = int(pixels.min())
    maximum = int(pixels.max())
    is_clipped = minimum < maximum and np.count_nonzero(pixels == maximum) >= _MIN_CLIPPED_COUNT
    return min(maximum, white_level) if is_clipped else white_level


def _extract_preview_exif(raw: Any) -> bytes:
    """Return the Exif block of the embedded JPEG, which is where formats that are not TIFF-based hold it."""
    import rawpy

    try:
        thumbnail = raw.extract_thumb()
        if thumbnail.format != rawpy.ThumbFormat.JPEG:
            return b""
        with PIL.JpegImagePlugin.JpegImageFile(io.BytesIO(thumbnail.data)) as file:
            return parse_exif(file.info.get("exif", b""))[0]
    except rawpy.LibRawError, SyntaxError, OSError:
        return b""
