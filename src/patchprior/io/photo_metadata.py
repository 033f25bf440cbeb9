"""The metadata that the formats of cameras and editors share."""

from collections.abc import Mapping
from typing import Any

from patchprior.image.data import ImageData
from patchprior.io.exif import build_exif, parse_exif
from patchprior.io.xmp import build_xmp, parse_xmp

SRGB_CICP = 1, 13
"""The codes of sRGB's primaries and transfer function in ITU-T H.273. `metadata["cicp"]` is such a pair."""
_UNSPECIFIED_CICP_CODE = 2
_ICC_COLOR_SPACE_BYTES = slice(16, 20)
"""The data color space field of a profile's header (ICC.1, section 7.2)."""


def parse_photo_metadata(info: Mapping[Any, Any]) -> tuple[dict[str, Any], int]:
    """Return the ICC profile, Exif and XMP in Pillow's `info`, and the Exif orientation.

    A malformed block gets a key that no writer stores, so that its loss is reported.
    """
    metadata: dict[str, Any] = {}
    orientation = 1
    if icc_profile := info.get("icc_profile"):
        metadata["icc_profile"] = bytes(icc_profile)
    if exif := info.get("exif"):
        block, orientation = parse_exif(exif)
        metadata["exif" if block else "malformed exif"] = block or exif
    if xmp := info.get("xmp"):
        packet = parse_xmp(xmp)
        metadata["xmp" if packet else "malformed xmp"] = packet or xmp
    return metadata, orientation


def build_photo_metadata(image_data: ImageData) -> dict[str, bytes]:
    """Return the ICC profile, Exif and XMP to write. The keys are both Pillow's options and `metadata` keys."""
    blocks = {"icc_profile": get_icc_profile(image_data), "exif": build_exif(image_data), "xmp": build_xmp(image_data)}
    return {name: block for name, block in blocks.items() if block}


def parse_cicp(primaries: int, transfer: int) -> dict[str, tuple[int, int]]:
    """Return the `metadata` entry for these codes, unless they mean sRGB, as an untagged file does."""
    cicp = int(primaries), int(transfer)
    is_srgb = all(code in (srgb_code, _UNSPECIFIED_CICP_CODE) for code, srgb_code in zip(cicp, SRGB_CICP, strict=True))
    return {} if is_srgb else {"cicp": cicp}


def get_icc_profile(image_data: ImageData) -> bytes | None:
    """Return the profile if it matches the channels. A CMYK file is decoded to RGB, so its profile does not."""
    profile: bytes | None = image_data.metadata.get("icc_profile")
    color_space = b"RGB " if image_data.channel_count >= 3 else b"GRAY"
    return profile if profile and profile[_ICC_COLOR_SPACE_BYTES] == color_space else None
