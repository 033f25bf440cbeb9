"""PNG and APNG. Libraries code the pixels; the chunks of Exif, XMP, text and frame timing are handled here."""

import struct
import zlib
from collections.abc import Iterator
from dataclasses import replace
from fractions import Fraction
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from patchprior._utils.paths import PathLike
from patchprior._utils.typing import Image
from patchprior.image.alpha import convert_to_straight_alpha
from patchprior.image.data import ImageData
from patchprior.io import openimageio
from patchprior.io.animation import Animation, wrap_frames
from patchprior.io.decoding import apply_orientation, make_decode_error, validate_declared_size
from patchprior.io.photo_metadata import build_photo_metadata, parse_cicp, parse_photo_metadata

_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_TEXT_TYPES = b"tEXt", b"zTXt", b"iTXt"
_XMP_KEYWORD = b"XML:com.adobe.xmp\0"
_EXIF_KEYWORDS = b"Raw profile type exif\0", b"Raw profile type APP1\0"
"""Of the text in which ImageMagick and GIMP store Exif: a name, a length and hexadecimal digits."""
_MAX_TEXT_BYTES = 1 << 24
_MAX_DELAY_FIELD = 2**16 - 1
_COMPRESSION_LEVEL = 3


class Chunk(NamedTuple):
    """A chunk, without its length and checksum. `metadata["png text"]` is a list of them."""

    chunk_type: bytes
    content: bytes


def read_file(path: PathLike) -> ImageData:
    """Read the image, or the composited frames of an animation."""
    data = Path(path).read_bytes()
    chunks = list(_iterate_chunks(data))
    width, height = struct.unpack_from(">II", chunks[0].content)
    validate_declared_size(path, 1, height, width)
    contents = dict(chunks)
    text_chunks = [chunk for chunk in chunks if chunk.chunk_type in _TEXT_TYPES]
    exif = contents.get(b"eXIf") or _parse_raw_profile(_find_text(text_chunks, _EXIF_KEYWORDS))
    metadata, orientation = parse_photo_metadata({"exif": exif, "xmp": _find_text(text_chunks, (_XMP_KEYWORD,))})
    if b"cICP" in contents:
        metadata |= parse_cicp(*contents[b"cICP"][:2])
    if text := [chunk for chunk in text_chunks if not chunk.content.startswith((_XMP_KEYWORD, *_EXIF_KEYWORDS))]:
        metadata["png text"] = text
    if b"cHRM" in contents and contents.keys().isdisjoint((b"sRGB", b"iCCP")):
        metadata["png chromaticities"] = contents[b"cHRM"]
    still = openimageio.read_file(path, orientation=orientation if exif else None)
    metadata = {**still.metadata, **metadata}
    if b"acTL" not in contents:
        return replace(still, metadata=metadata)
    frames, animation = _decode_animation(path, data, chunks, (height, width))
    return wrap_frames(apply_orientation(frames, orientation), animation, spacing=still.spacing, metadata=metadata)


def write_file(path: Path, image_data: ImageData) -> set[str]:
    """Write one plane, or the frames of an animation."""
    image_data = convert_to_straight_alpha(image_data)
    stored = openimageio.write_file(path, image_data) | {"has_premultiplied_alpha", "animation", "cicp", "png text"}
    blocks = build_photo_metadata(image_data)
    added_chunks = list(image_data.metadata.get("png text", ()))
    if "exif" in blocks:
        added_chunks.append(Chunk(b"eXIf", blocks["exif"]))
    if "xmp" in blocks:
        added_chunks.append(Chunk(b"iTXt", _XMP_KEYWORD + bytes(4) + blocks["xmp"]))
    if cicp := image_data.metadata.get("cicp"):
        added_chunks.append(Chunk(b"cICP", bytes([*cicp, 0, 1])))  # RGB, in full range.
    if chromaticities := image_data.metadata.get("png chromaticities"):
        added_chunks.append(Chunk(b"cHRM", chromaticities))
        stored.add("png chromaticities")
    if not added_chunks and image_data.plane_count == 1:
        return stored
    header, *chunks, end = _iterate_chunks(path.read_bytes())
    replaced_types = {chunk.chunk_type for chunk in added_chunks}
    if chromaticities:
        replaced_types |= {b"sRGB", b"cICP"}  # They would override it.
    chunks = [chunk for chunk in chunks if chunk.chunk_type not in replaced_types]
    if image_data.plane_count > 1:
        chunks = [chunk for chunk in chunks if chunk.chunk_type != b"IDAT"]
        chunks += _encode_animation(image_data.to_stack(), image_data.metadata["animation"])
    with path.open("wb") as file:
        file.write(_SIGNATURE)
        for chunk_type, content in (header, *added_chunks, *chunks, end):
            checksum = zlib.crc32(content, zlib.crc32(chunk_type))
            file.writelines([len(content).to_bytes(4), chunk_type, content, checksum.to_bytes(4)])
    return stored | blocks.keys()


def _iterate_chunks(data: bytes) -> Iterator[Chunk]:
    """Yield the complete chunks up to `IEND`. The pixel decoders detect truncation."""
    offset = len(_SIGNATURE)
    while (end := offset + 12 + int.from_bytes(data[offset : offset + 4])) <= len(data):
        chunk = Chunk(data[offset + 4 : offset + 8], data[offset + 8 : end - 4])
        yield chunk
        offset = len(data) if chunk.chunk_type == b"IEND" else end


def _find_text(text_chunks: list[Chunk], keywords: tuple[bytes, ...]) -> bytes:
    """Return the decompressed text of the first chunk with one of `keywords`. It is empty if there is none."""
    for chunk_type, content in text_chunks:
        if not content.startswith(keywords):
            continue
        fields = content.partition(b"\0")[2]
        is_compressed = chunk_type == b"zTXt"
        text = fields[is_compressed:]  # It follows zTXt's compression method.
        if chunk_type == b"iTXt":
            is_compressed = fields.startswith(b"\1")
            text = fields[2:].split(b"\0", 2)[-1]  # It follows two flags, a language and a translated keyword.
        try:
            return zlib.decompressobj().decompress(text, _MAX_TEXT_BYTES) if is_compressed else text
        except zlib.error:
            return text
    return b""


def _parse_raw_profile(text: bytes) -> bytes:
    """Return the bytes after the name and the length, or `text` if it is malformed."""
    try:
        return bytes.fromhex(b"".join(text.split()[2:]))
    except ValueError:
        return text


def _decode_animation(
    path: PathLike, data: bytes, chunks: list[Chunk], size: tuple[int, int]
) -> tuple[Image, Animation]:
    import imagecodecs

    frame_count, play_count = struct.unpack(">II", dict(chunks)[b"acTL"])
    validate_declared_size(path, frame_count, *size, len("RGBA"))
    delays = [struct.unpack_from(">HH", content, 20) for chunk_type, content in chunks if chunk_type == b"fcTL"]
    if len(delays) != frame_count:
        raise make_decode_error(path, f"it has {len(delays)} of its {frame_count} frames")
    chunk_types = [chunk.chunk_type for chunk in chunks]
    has_fallback_image = chunk_types.index(b"IDAT") < chunk_types.index(b"fcTL")
    frames = imagecodecs.apng_decode(data).reshape(frame_count + has_fallback_image, *size, -1)[-frame_count:]
    # A denominator of 0 means hundredths of a second.
    return frames, Animation([1000 * numerator / (denominator or 100) for numerator, denominator in delays], play_count)


def _encode_animation(frames: Any, animation: Animation) -> Iterator[Chunk]:
    """Yield the chunks of whole frames. Pillow's encoder has only 8 bits, and imagecodecs' has one duration."""
    import imagecodecs

    yield Chunk(b"acTL", struct.pack(">II", len(frames), animation.play_count))
    for index, (frame, duration) in enumerate(zip(frames, animation.durations, strict=True)):
        seconds = Fraction(min(duration / 1000, _MAX_DELAY_FIELD))
        delay = seconds.limit_denominator(max(_MAX_DELAY_FIELD // (int(seconds) + 1), 1)).as_integer_ratio()
        height, width = frame.shape[:2]
        yield Chunk(b"fcTL", struct.pack(">IIIIIHHBB", max(2 * index - 1, 0), width, height, 0, 0, *delay, 0, 0))
        encoded = bytes(imagecodecs.png_encode(np.ascontiguousarray(frame), _COMPRESSION_LEVEL))
        pixels = b"".join(content for chunk_type, content in _iterate_chunks(encoded) if chunk_type == b"IDAT")
        yield Chunk(b"fdAT", (2 * index).to_bytes(4) + pixels) if index else Chunk(b"IDAT", pixels)
