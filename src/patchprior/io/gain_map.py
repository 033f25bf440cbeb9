"""The gain map of an Ultra HDR JPEG: a second JPEG stream, indexed by the Multi-Picture Format (CIPA DC-007)."""

import io
import struct
from typing import NamedTuple

import numpy as np
import PIL.Image
import PIL.JpegImagePlugin

from patchprior._utils.paths import PathLike
from patchprior.io.decoding import apply_orientation, validate_declared_size

ISO_IDENTIFIER = b"urn:iso:std:iso:ts:21496:-1\0"
"""Starts the APP2 segment of ISO 21496-1, in both streams."""
_ADOBE_NAMESPACE = "http://ns.adobe.com/hdr-gain-map/1.0/"
_APPLE_NAMESPACE = "http://ns.apple.com/HDRGainMap/1.0/"
_CONTAINER_NAMESPACE = "http://ns.google.com/photos/1.0/container/"
_QUALITY = 95
# From CIPA DC-007, section 5.2.3.
_VERSION_TAG = 0xB000
_IMAGE_COUNT_TAG = 0xB001
_ENTRIES_TAG = 0xB002
_PRIMARY_IMAGE_TYPE = 0x030000
_INDEX_HEADER_BYTES = 8  # The marker, the length and "MPF\0". Offsets count from their end.


class GainMap(NamedTuple):
    """`metadata["gain map"]`: a JPEG stream, which holds its own parameters, and the size of the image it covers."""

    stream: bytes
    image_size: tuple[int, int]
    """The upright height and width."""


def pack_segment(marker: str, content: bytes) -> bytes:
    """Return a JPEG application segment. `marker` is Pillow's name, such as `"APP2"`."""
    return struct.pack(">BBH", 0xFF, 0xE0 + int(marker.removeprefix("APP")), len(content) + 2) + content


def list_secondary_images(file: PIL.JpegImagePlugin.JpegImageFile, data: bytes) -> list[bytes]:
    """Return the further JPEG streams that the file's index names. Editors often remove them and leave the index."""
    try:
        entries = (file._getmp() or {}).get(_ENTRIES_TAG, ())
    except SyntaxError, TypeError, IndexError, KeyError, struct.error:
        return []
    starts = (file.info["mpoffset"] + entry["DataOffset"] for entry in entries[1:])
    streams = (data[start : start + entry["Size"]] for start, entry in zip(starts, entries[1:], strict=True))
    return [stream for stream in streams if stream.startswith(b"\xff\xd8")]


def is_gain_map(stream: bytes) -> bool:
    """Return whether a secondary image has the parameters of a gain map."""
    return any(name in stream for name in (ISO_IDENTIFIER, _ADOBE_NAMESPACE.encode(), _APPLE_NAMESPACE.encode()))


def orient_gain_map(path: PathLike, stream: bytes, orientation: int) -> bytes:
    """Apply the primary image's Exif orientation to a gain map, and keep its parameters."""
    if orientation == 1:
        return stream
    with PIL.JpegImagePlugin.JpegImageFile(io.BytesIO(stream)) as file:
        validate_declared_size(path, 1, file.height, file.width)
        pixels = apply_orientation(np.asarray(file)[None], orientation)[0]
        segments = [pack_segment(*segment) for segment in file.applist if segment[0] in ("APP1", "APP2")]
    buffer = io.BytesIO()
    PIL.Image.fromarray(pixels).save(buffer, "JPEG", quality=_QUALITY, subsampling="4:4:4", extra=b"".join(segments))
    return buffer.getvalue()


def describe_gain_map(stream: bytes) -> tuple[str, str] | None:
    """Return the content and attributes of the primary image's XMP description, if the gain map uses XMP."""
    if _ADOBE_NAMESPACE.encode() not in stream:
        return None
    items = "".join(
        f'<rdf:li rdf:parseType="Resource"><Container:Item Item:Mime="image/jpeg" {attributes}/></rdf:li>'
        for attributes in ('Item:Semantic="Primary"', f'Item:Semantic="GainMap" Item:Length="{len(stream)}"')
    )
    return (
        f"<Container:Directory><rdf:Seq>{items}</rdf:Seq></Container:Directory>",
        f'xmlns:Container="{_CONTAINER_NAMESPACE}" xmlns:Item="{_CONTAINER_NAMESPACE}item/" '
        f'xmlns:hdrgm="{_ADOBE_NAMESPACE}" hdrgm:Version="1.0"',
    )


def append_gain_map(primary: bytes, stream: bytes) -> bytes:
    """Return both streams as one file, with an index after the primary image's application segments."""
    offset = 2
    while 0xE0 <= primary[offset + 1] <= 0xEF:
        offset += 2 + int.from_bytes(primary[offset + 2 : offset + 4])
    if ISO_IDENTIFIER in stream:
        version_segment = pack_segment("APP2", ISO_IDENTIFIER + bytes(4))
        primary = primary[:offset] + version_segment + primary[offset:]
        offset += len(version_segment)
    primary_size = len(primary) + len(_pack_index(0, 0, 0))
    index = _pack_index(primary_size, len(stream), primary_size - offset - _INDEX_HEADER_BYTES)
    return primary[:offset] + index + primary[offset:] + stream


def _pack_index(primary_size: int, secondary_size: int, secondary_offset: int) -> bytes:
    entries = struct.pack(">3I4x3I4x", _PRIMARY_IMAGE_TYPE, primary_size, 0, 0, secondary_size, secondary_offset)
    entries_offset = 8 + 2 + 3 * 12 + 4  # After the TIFF header and a directory of three tags.
    directory = (
        struct.pack(">H", 3),
        struct.pack(">HHI4s", _VERSION_TAG, 7, 4, b"0100"),
        struct.pack(">HHII", _IMAGE_COUNT_TAG, 4, 1, 2),
        struct.pack(">HHII", _ENTRIES_TAG, 7, len(entries), entries_offset),
        bytes(4),
    )
    return pack_segment("APP2", b"MPF\0MM\0*\0\0\0\x08" + b"".join(directory) + entries)
