"""GIF, through Pillow. It is read-only, since a result has more than 256 colors."""

import io
import struct
from pathlib import Path

import PIL.GifImagePlugin

from patchprior._utils.paths import PathLike
from patchprior.image.data import ImageData
from patchprior.io.animation import Animation, decode_frames, wrap_frames
from patchprior.io.decoding import make_decode_error, validate_declared_size

# Block introducers, from GIF89a.
_EXTENSION = 0x21
_IMAGE = 0x2C
_TRAILER = 0x3B


def read_file(path: PathLike) -> ImageData:
    """Read the composited frames, as RGB, or as RGBA if any pixel is transparent."""
    data = Path(path).read_bytes()
    try:
        frame_count, height, width = _measure_frames(data)
    except (IndexError, struct.error) as error:
        raise make_decode_error(path, "it is truncated") from error
    validate_declared_size(path, frame_count, height, width, len("RGBA"))
    with PIL.GifImagePlugin.GifImageFile(io.BytesIO(data)) as file:
        repeat_count = file.info.get("loop")
        frames, durations = decode_frames(path, file, frame_count, "RGBA")
    play_count = 1 if repeat_count is None else repeat_count and repeat_count + 1
    return wrap_frames(frames[..., :3] if frames[..., 3].all() else frames, Animation(durations, play_count))


def _measure_frames(data: bytes) -> tuple[int, int, int]:
    """Return the frame count and the canvas size. Pillow would accept a file that ends between two frames."""
    width, height, flags = struct.unpack_from("<HHB", data, 6)
    offset = 13 + _get_palette_size(flags)
    frame_count = 0
    while (introducer := data[offset]) != _TRAILER:
        if introducer == _IMAGE:
            left, top, frame_width, frame_height, flags = struct.unpack_from("<HHHHB", data, offset + 1)
            width = max(width, left + frame_width)
            height = max(height, top + frame_height)
            frame_count += 1
            offset += 11 + _get_palette_size(flags)
        elif introducer == _EXTENSION:
            offset += 2
        else:
            offset += 1  # Padding.
            continue
        while data[offset]:
            offset += data[offset] + 1
        offset += 1
    return frame_count, height, width


def _get_palette_size(flags: int) -> int:
    """Return the size in bytes of the color table that a descriptor's `flags` declare."""
    return 6 << (flags & 7) if flags & 0x80 else 0
