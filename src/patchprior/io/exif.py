"""Exif blocks: `metadata["exif"]` is a TIFF structure, without JPEG's prefix.

A block is edited in place, because maker notes hold absolute offsets that serializing it again would invalidate.
"""

import struct
import warnings
from fractions import Fraction
from pathlib import Path
from typing import Literal, NamedTuple

import PIL.Image
from PIL.ExifTags import IFD, Base

from patchprior._utils.paths import PathLike
from patchprior.image.data import ImageData
from patchprior.image.metadata import IDENTITY_TRANSFORM
from patchprior.io.decoding import is_transposed_orientation

EXIF_PREFIX = b"Exif\0\0"
"""Precedes the block in JPEG and HEIF files."""

_BYTE_ORDERS: dict[bytes, Literal["<", ">"]] = {b"II*\0": "<", b"MM\0*": ">"}
# Field types and the entry size, from TIFF 6.0, section 2.
_SHORT = 3
_LONG = 4
_RATIONAL = 5
_ENTRY_BYTES = 12
_MAX_LONG = 2**32 - 1
_RESOLUTION_TAG_PAIRS: tuple[tuple[int, int], ...] = (
    (Base.XResolution, Base.YResolution),
    (Base.FocalPlaneXResolution, Base.FocalPlaneYResolution),
)
_DESCRIPTIVE_TAGS = Base.Make, Base.Model, Base.DateTime, Base.Artist, Base.Copyright
"""The tags of a TIFF file's first directory that describe the photograph, and not its encoding."""
_MALFORMED_BLOCK_ERRORS = struct.error, ValueError, TypeError, SyntaxError, ArithmeticError, LookupError, AttributeError


class _Entry(NamedTuple):
    tag: int
    field_type: int
    value_count: int
    value: bytes
    """The four bytes that hold the value, or its offset."""


class _Directory:
    """One image file directory of a buffer. Offsets outside the buffer raise `struct.error`."""

    def __init__(self, buffer: bytearray, byte_order: str, offset: int) -> None:
        self._buffer = buffer
        self._byte_order = byte_order
        self._offset = offset
        (entry_count,) = struct.unpack_from(f"{byte_order}H", buffer, offset)
        end = offset + 2 + entry_count * _ENTRY_BYTES
        (self.next_offset,) = struct.unpack_from(f"{byte_order}I", buffer, end)
        entries = map(_Entry._make, struct.iter_unpack(f"{byte_order}HHI4s", buffer[offset + 2 : end]))
        self.entries = {entry.tag: entry for entry in entries}

    def get_integer(self, tag: int) -> int:
        """Return a value or an offset, or 0 if the tag is absent."""
        entry = self.entries.get(tag, _Entry(tag, _LONG, 1, bytes(4)))
        return int(struct.unpack_from(self._byte_order + ("H" if entry.field_type == _SHORT else "I"), entry.value)[0])

    def replace_integer(self, tag: int, value: int) -> None:
        """Set a tag's value, if the tag is present."""
        if tag in self.entries:
            is_short = self.entries[tag].field_type == _SHORT and value < 2**16
            packed = struct.pack(self._byte_order + ("Hxx" if is_short else "I"), value)
            self.entries[tag] = _Entry(tag, _SHORT if is_short else _LONG, 1, packed)

    def scale_rational(self, tag: int, factor: float) -> None:
        """Multiply a rational tag's value, if the tag is present."""
        if tag in self.entries and self.entries[tag].field_type == _RATIONAL:
            offset = self.get_integer(tag)
            numerator, denominator = struct.unpack_from(f"{self._byte_order}II", self._buffer, offset)
            value = Fraction(numerator, denominator or 1) * Fraction(factor)
            value = value.limit_denominator(max(_MAX_LONG // (int(value) + 1), 1))
            struct.pack_into(f"{self._byte_order}II", self._buffer, offset, *value.as_integer_ratio())

    def serialize(self) -> bytes:
        """Return the entry count, the sorted entries and the next directory's offset."""
        entries = (struct.pack(f"{self._byte_order}HHI4s", *entry) for entry in sorted(self.entries.values()))
        entry_count = struct.pack(f"{self._byte_order}H", len(self.entries))
        return entry_count + b"".join(entries) + struct.pack(f"{self._byte_order}I", self.next_offset)

    def store(self) -> None:
        """Write the directory back to the buffer. It must not have grown."""
        serialized = self.serialize()
        self._buffer[self._offset : self._offset + len(serialized)] = serialized


def _list_directories(buffer: bytearray) -> list[_Directory]:
    """Return the first directory, and the Exif directory if there is one."""
    byte_order = _BYTE_ORDERS[bytes(buffer[:4])]
    root = _Directory(buffer, byte_order, *struct.unpack_from(f"{byte_order}I", buffer, 4))
    return [root, *([_Directory(buffer, byte_order, offset)] if (offset := root.get_integer(IFD.Exif)) else [])]


def parse_exif(block: bytes) -> tuple[bytes, int]:
    """Return the block of the upright image, without its thumbnail, and the orientation that was removed from it.

    The result for a malformed block is empty.
    """
    buffer = bytearray(block.removeprefix(EXIF_PREFIX))
    try:
        directories = _list_directories(buffer)
    except struct.error, KeyError:
        return b"", 1
    root = directories[0]
    orientation = root.get_integer(Base.Orientation)
    root.replace_integer(Base.Orientation, 1)
    thumbnail = _locate_thumbnail(buffer, root)
    root.next_offset = 0
    buffer[thumbnail] = bytes(len(buffer[thumbnail]))  # It would show what a crop removes.
    for directory in directories:
        if orientation > 1:
            _remove_subject_position(directory)
        if is_transposed_orientation(orientation):
            swapped_tags = dict(_RESOLUTION_TAG_PAIRS) | {y_tag: x_tag for x_tag, y_tag in _RESOLUTION_TAG_PAIRS}
            entries = (entry._replace(tag=swapped_tags.get(tag, tag)) for tag, entry in directory.entries.items())
            directory.entries = {entry.tag: entry for entry in entries}
        directory.store()
    return bytes(buffer), orientation if 1 <= orientation <= 8 else 1


def _locate_thumbnail(buffer: bytearray, root: _Directory) -> slice:
    """Return the bytes of the JPEG stream that the second directory references, or an empty slice."""
    try:
        directory = _Directory(buffer, _BYTE_ORDERS[bytes(buffer[:4])], root.next_offset or len(buffer))
    except struct.error:
        return slice(0)
    start = directory.get_integer(Base.JpegIFOffset)
    is_jpeg = buffer.startswith(b"\xff\xd8", start)
    return slice(start, start + is_jpeg * directory.get_integer(Base.JpegIFByteCount))


def _remove_subject_position(directory: _Directory) -> None:
    for tag in (Base.SubjectLocation, 0x9214):  # The second is SubjectArea, which Pillow does not name.
        directory.entries.pop(tag, None)


def build_exif(image_data: ImageData) -> bytes:
    """Return the block with the current dimensions and resolution. It is empty if there is no valid one."""
    buffer = bytearray(image_data.metadata.get("exif", b""))
    try:
        for directory in _list_directories(buffer):
            for axis, tags in (
                ("X", (Base.ImageWidth, Base.ExifImageWidth)),
                ("Y", (Base.ImageLength, Base.ExifImageHeight)),
            ):
                for tag in tags:
                    directory.replace_integer(tag, image_data.sizes[axis])
            if image_data.transform != IDENTITY_TRANSFORM:
                _remove_subject_position(directory)
                for resolution_tag in sum(_RESOLUTION_TAG_PAIRS, ()):
                    directory.scale_rational(resolution_tag, image_data.transform.zoom)
            directory.store()
    except struct.error, KeyError:
        return b""
    return bytes(buffer)


def _copy_descriptive_tags(source: PIL.Image.Exif, byte_order: str) -> PIL.Image.Exif:
    """Return the tags that remain valid at any offset in a TIFF file."""
    exif = PIL.Image.Exif()
    exif.endian = byte_order
    exif.update({tag: source[tag] for tag in _DESCRIPTIVE_TAGS if tag in source})
    for group in (IFD.Exif, IFD.GPSInfo):
        if tags := {
            tag: value for tag, value in source.get_ifd(group).items() if tag not in (IFD.MakerNote, IFD.Interop)
        }:
            exif[group] = tags
    return exif


def extract_tiff_exif(path: PathLike) -> bytes:
    """Return the camera's tags in a TIFF-based file, without maker notes. It is empty if there are no valid ones."""
    with Path(path).open("rb") as file, warnings.catch_warnings(action="ignore"):
        header = file.read(8)
        source = PIL.Image.Exif()
        try:
            file.seek(0)
            if header[:4] in _BYTE_ORDERS:
                source.load_from_fp(file)
            exif = _copy_descriptive_tags(source, "<")
            return exif.tobytes().removeprefix(EXIF_PREFIX) if exif else b""
        except _MALFORMED_BLOCK_ERRORS:
            return b""


def embed_tiff_exif(path: Path, image_data: ImageData) -> set[str]:
    """Add the camera's tags to a classic TIFF file, and return `{"exif"}` if there were any.

    The tags are appended, followed by a copy of the first directory that includes them, so nothing else moves.
    """
    if not (block := build_exif(image_data)):
        return set()
    with path.open("r+b") as file, warnings.catch_warnings(action="ignore"):
        header = file.read(8)
        offset = (file.seek(0, 2) + 1) // 2 * 2
        if (byte_order := _BYTE_ORDERS.get(header[:4])) is None or offset > _MAX_LONG // 2:
            return set()
        source = PIL.Image.Exif()
        try:
            source.load(block)
            tags = _copy_descriptive_tags(source, byte_order).tobytes(offset)[len(EXIF_PREFIX) + len(header) :]
        except _MALFORMED_BLOCK_ERRORS:
            return set()
        tags += bytes(len(tags) % 2)
        file.seek(*struct.unpack_from(f"{byte_order}I", header, 4))
        root = _Directory(bytearray(file.read(6 + 2**16 * _ENTRY_BYTES)), byte_order, 0)
        root.entries = _Directory(bytearray(tags), byte_order, 0).entries | root.entries
        file.seek(offset)
        file.write(tags + root.serialize())
        file.seek(4)
        file.write(struct.pack(f"{byte_order}I", offset + len(tags)))
    return {"exif"}
