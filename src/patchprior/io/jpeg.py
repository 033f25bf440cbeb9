"""JPEG, with its Exif, XMP, IPTC, chroma subsampling and gain map."""

import io
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import PIL.JpegImagePlugin
from PIL.ExifTags import Base

from patchprior._utils.errors import FileError
from patchprior._utils.paths import PathLike
from patchprior._utils.typing import Image
from patchprior.image.data import ImageData
from patchprior.io import gain_map
from patchprior.io.animation import encode_frames
from patchprior.io.calibration import compute_resolution, convert_resolution_to_spacing
from patchprior.io.decoding import apply_orientation, make_unsupported_error, validate_declared_size
from patchprior.io.exif import EXIF_PREFIX
from patchprior.io.photo_metadata import build_photo_metadata, parse_photo_metadata
from patchprior.io.photoshop import parse_photoshop_segments
from patchprior.io.xmp import build_xmp

QUALITY = 95
"""On libjpeg's scale, from 1 to 100."""

_SUBSAMPLINGS = {0: "4:4:4", 1: "4:2:2", 2: "4:2:0"}  # By Pillow's code.
_HARMLESS_WARNINGS = "extraneous bytes", "Invalid SOS parameters"
"""From libjpeg: padding between segments, and unused fields of a scan header, which some Samsung phones zero."""
_MAX_BLOCK_BYTES = 65504  # A segment's capacity after XMP's identifier.
_MAX_DENSITY = 2**16 - 1
_JFIF_UNITS = {1: "in", 2: "cm"}
_UNITS_PER_INCH = {"in": 1, "inch": 1, "cm": 2.54, "mm": 25.4, "m": 0.0254}
_UNSTORED_SEGMENTS = {b"http://ns.adobe.com/xmp/extension/": "extended xmp", b"JP": "content credentials"}
_CONTENT_OPERATIONS = "inpaint", "idealize", "warp"
"""They remove or move objects, which a gain map would still show."""


def read_file(path: PathLike) -> ImageData:
    """Read the primary image. That of an Ultra HDR file is its standard-range base image."""
    data = Path(path).read_bytes()
    # Pillow warns of malformed Exif and multi-picture blocks, which are handled here.
    with warnings.catch_warnings(action="ignore"), _open_stream(path, data) as file:
        validate_declared_size(path, 1, file.height, file.width, len(file.mode))
        metadata, orientation = parse_photo_metadata(file.info)
        metadata |= _parse_segments(file)
        secondary_images = gain_map.list_secondary_images(file, data)
        gain_map_stream = next(filter(gain_map.is_gain_map, secondary_images), None)
        stack = _decode_pixels(path, file, is_ultra_hdr=gain_map_stream is not None)
        spacing = convert_resolution_to_spacing(*_get_resolution(file), orientation)
    stack = apply_orientation(stack, orientation)
    if gain_map_stream is not None:
        secondary_images.remove(gain_map_stream)
        upright_stream = gain_map.orient_gain_map(path, gain_map_stream, orientation)
        metadata["gain map"] = gain_map.GainMap(upright_stream, (stack.shape[1], stack.shape[2]))
    if secondary_images:
        metadata["secondary images"] = secondary_images
    if b"MotionPhoto" in file.info.get("xmp", b"") or b"MicroVideo" in file.info.get("xmp", b""):
        metadata["motion photo video"] = True
    return ImageData.from_stack(stack, spacing=spacing, metadata=metadata)


def write_file(path: Path, image_data: ImageData) -> set[str]:
    """Write one plane, with the source's chroma subsampling, or with none."""
    metadata = image_data.metadata
    gain_map_stream = _get_gain_map_stream(image_data)
    blocks = build_photo_metadata(image_data)
    if gain_map_stream:
        blocks["xmp"] = build_xmp(image_data, gain_map.describe_gain_map(gain_map_stream))
    if "exif" in blocks:
        blocks["exif"] = EXIF_PREFIX + blocks["exif"]
    blocks = {name: block for name, block in blocks.items() if name == "icc_profile" or len(block) <= _MAX_BLOCK_BYTES}
    stored = {"iptc", "jpeg comment", *blocks}
    options: dict[str, Any] = {
        "quality": QUALITY,
        "subsampling": metadata.get("chroma_subsampling", "4:4:4"),
        "comment": metadata.get("jpeg comment"),
        "extra": b"".join(gain_map.pack_segment("APP13", content) for content in metadata.get("iptc", ())),
    }
    if (resolution := compute_resolution(image_data)) and resolution[2] in _UNITS_PER_INCH:
        dpi = [pixels_per_unit * _UNITS_PER_INCH[resolution[2]] for pixels_per_unit in resolution[:2]]
        if min(dpi) >= 1 and max(dpi) <= _MAX_DENSITY:
            options["dpi"] = dpi
            stored |= {"X spacing", "Y spacing"}
    encoded = encode_frames(image_data.to_stack(), None, "JPEG", **options, **blocks)
    if gain_map_stream:
        encoded = gain_map.append_gain_map(encoded, gain_map_stream)
        stored.add("gain map")
    path.write_bytes(encoded)
    return stored


def _open_stream(path: PathLike, data: bytes) -> PIL.JpegImagePlugin.JpegImageFile:
    try:
        return PIL.JpegImagePlugin.JpegImageFile(io.BytesIO(data))
    except SyntaxError as error:
        if str(error).startswith("cannot handle"):
            raise make_unsupported_error(path, f"JPEG: {error}") from error
        raise


def _decode_pixels(path: PathLike, file: PIL.JpegImagePlugin.JpegImageFile, is_ultra_hdr: bool) -> Image:
    """Decode with OpenImageIO, which reports corrupt scan data, unless it would apply a gain map or reject a quirk."""
    if not is_ultra_hdr:
        from patchprior.io import openimageio

        try:
            stack = np.asarray(openimageio.read_file(path, orientation=1).to_stack())
            if stack.dtype == np.uint8:
                return stack
        except FileError as error:
            if not any(warning in str(error) for warning in _HARMLESS_WARNINGS):
                raise
    return np.array(file.convert("L" if file.mode == "L" else "RGB"))[None]


def _parse_segments(file: PIL.JpegImagePlugin.JpegImageFile) -> dict[str, Any]:
    """Return the `metadata` entries that only JPEG has."""
    metadata = {
        "chroma_subsampling": _SUBSAMPLINGS.get(PIL.JpegImagePlugin.get_sampling(file)),
        "jpeg comment": file.info.get("comment"),
        "iptc": parse_photoshop_segments([content for marker, content in file.applist if marker == "APP13"]),
    }
    for prefix, name in _UNSTORED_SEGMENTS.items():
        metadata[name] = [content for marker, content in file.applist if marker != "COM" and content.startswith(prefix)]
    return {name: value for name, value in metadata.items() if value}


def _get_resolution(file: PIL.JpegImagePlugin.JpegImageFile) -> tuple[float | None, float | None, str]:
    """Return the pixels per unit along X and Y, and the unit, from JFIF or else from Exif."""
    x_density, y_density = file.info.get("jfif_density", (None, None))
    if unit := _JFIF_UNITS.get(file.info.get("jfif_unit", 0)):
        return x_density, y_density, unit
    try:
        exif = file.getexif()
        unit = "cm" if exif.get(Base.ResolutionUnit) == 3 else "in"
        return float(exif[Base.XResolution]), float(exif[Base.YResolution]), unit
    except Exception:  # Absent or malformed tags raise any type.
        return x_density, y_density, ""


def _get_gain_map_stream(image_data: ImageData) -> bytes | None:
    """Return the gain map if it still shows the same area and objects as the image. Its resolution is independent."""
    if (source := image_data.metadata.get("gain map")) is None:
        return None
    if any(entry.operation in _CONTENT_OPERATIONS for entry in image_data.history):
        return None
    is_uncropped = all(
        round(length * image_data.transform.get_axis_transform(axis)[0]) == image_data.sizes[axis]
        for axis, length in zip("YX", source.image_size, strict=True)
    )
    return source.stream if is_uncropped else None
