"""WebP, still or animated, through Pillow."""

from pathlib import Path

import PIL.Image
import PIL.WebPImagePlugin

from patchprior._utils.paths import PathLike
from patchprior.image.alpha import convert_to_straight_alpha
from patchprior.image.data import ImageData
from patchprior.io.animation import Animation, decode_frames, encode_frames, wrap_frames
from patchprior.io.decoding import apply_orientation, validate_declared_size
from patchprior.io.photo_metadata import build_photo_metadata, parse_photo_metadata

_COMPRESSION_EFFORT = 70  # From 0 to 100.


def read_file(path: PathLike) -> ImageData:
    """Read the composited frames."""
    with Path(path).open("rb") as stream:
        header = stream.read(30)
        if header[12:16] == b"VP8X":  # Other files are at most 16383 pixels on a side.
            width, height = (int.from_bytes(header[offset : offset + 3], "little") + 1 for offset in (24, 27))
            validate_declared_size(path, 1, height, width)
        stream.seek(0)
        with PIL.WebPImagePlugin.WebPImageFile(stream) as file:
            metadata, orientation = parse_photo_metadata(file.info)
            frames, durations = decode_frames(path, file, file.n_frames, file.mode)
            animation = Animation(durations, file.info.get("loop", 0))
    return wrap_frames(apply_orientation(frames, orientation), animation, metadata=metadata)


def write_file(path: Path, image_data: ImageData) -> set[str]:
    """Write losslessly. The encoder merges identical consecutive frames into one of their total duration."""
    blocks = build_photo_metadata(image_data)
    frames = convert_to_straight_alpha(image_data).to_stack()
    animation = image_data.metadata.get("animation")
    path.write_bytes(
        encode_frames(frames, animation, "WEBP", lossless=True, quality=_COMPRESSION_EFFORT, exact=True, **blocks)
    )
    return {"animation", "has_premultiplied_alpha", *blocks}
