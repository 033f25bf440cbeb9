"""HEIC, through libheif."""

import io
from pathlib import Path
from typing import Any

import numpy as np

from patchprior._utils.paths import PathLike
from patchprior.image.alpha import convert_to_straight_alpha
from patchprior.image.data import ImageData, join_series
from patchprior.io.bit_depth import convert_bit_depth, select_coded_bit_depth
from patchprior.io.decoding import make_unsupported_error, validate_declared_size
from patchprior.io.exif import EXIF_PREFIX
from patchprior.io.item_sizes import validate_item_sizes
from patchprior.io.photo_metadata import SRGB_CICP, build_photo_metadata, parse_cicp, parse_photo_metadata

QUALITY = 90
"""On libheif's scale, from 0 to 100."""

_MODES = "L", "LA", "RGB", "RGBA"  # By the channel count.
_SUBSAMPLINGS = {444: "4:4:4", 422: "4:2:2", 420: "4:2:0"}
_BT601_MATRIX = 6  # From ITU-T H.273.
_HDR_PROPERTIES = (
    "content_light_level",
    "mastering_display_colour_volume",
    "ambient_viewing_environment",
    "nominal_diffuse_white_luminance",
)


def read_file(path: PathLike) -> ImageData:
    """Read the primary image, and any other top-level images as further series. libheif applies the rotation."""
    import pillow_heif

    data = Path(path).read_bytes()
    validate_item_sizes(path, data)
    file = pillow_heif.open_heif(data, convert_hdr_to_8bit=False, hdr_to_16bit=False)
    images = sorted(file, key=lambda image: not image.info["primary"])
    for image in images:
        validate_declared_size(path, len(images), *image.size[::-1], len(_MODES[-1]))
    try:
        return join_series([_decode_image(image) for image in images])
    except (SyntaxError, RuntimeError) as error:  # The types by which pillow_heif reports a missing feature or codec.
        if "nsupported" in str(error) or "plugin" in str(error):
            raise make_unsupported_error(path, f"HEIF: {error}") from error
        raise


def write_file(path: Path, image_data: ImageData) -> set[str]:
    """Write each series as one image, with lossy compression."""
    import pillow_heif

    file = pillow_heif.HeifFile()
    stored = {"cicp", "heif hdr", "has_premultiplied_alpha"}
    for series in image_data.list_series():
        bit_depth = select_coded_bit_depth(series)
        pixels = convert_bit_depth(np.asarray(convert_to_straight_alpha(series).to_stack()[0]), 16, bit_depth)
        mode = _MODES[series.channel_count - 1] + (f";{bit_depth}" if bit_depth > 8 else "")
        image = file.add_frombytes(mode, pixels.shape[1::-1], pixels.tobytes())
        blocks = build_photo_metadata(series)
        if "exif" in blocks:
            blocks["exif"] = EXIF_PREFIX + blocks["exif"]
        primaries, transfer = series.metadata.get("cicp", SRGB_CICP)
        image.info |= blocks | series.metadata.get("heif hdr", {})
        image.info |= {
            "bit_depth": bit_depth,
            "color_primaries": primaries,
            "transfer_characteristics": transfer,
            "matrix_coefficients": _BT601_MATRIX,
            "full_range_flag": 1,
        }
        stored |= blocks.keys()
    buffer = io.BytesIO()
    file.save(buffer, quality=QUALITY, subsampling=image_data.metadata.get("chroma_subsampling", "4:4:4"))
    path.write_bytes(buffer.getvalue())
    return stored


def _decode_image(image: Any) -> ImageData:
    info = image.info
    pixels = convert_bit_depth(np.array(image), info["bit_depth"], 16)
    metadata, _ = parse_photo_metadata(info)
    if profile := info.get("nclx_profile"):
        metadata |= parse_cicp(profile["color_primaries"], profile["transfer_characteristics"])
    entries = {
        "coded_bit_depth": info["bit_depth"],
        "chroma_subsampling": _SUBSAMPLINGS.get(info.get("chroma")),
        "heif hdr": {name: info[name] for name in _HDR_PROPERTIES if name in info},
        "depth map": bool(info["depth_images"]),
        "gain map and other auxiliary images": list(info["aux"]),
    }
    metadata |= {name: value for name, value in entries.items() if value}
    return ImageData.from_stack(pixels[None], metadata=metadata, has_premultiplied_alpha=image.premultiplied_alpha)
