"""Animations: frames lie on the `T` axis, and `metadata["animation"]` has their timing."""

import io
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import PIL.Image

from patchprior._utils.paths import PathLike
from patchprior._utils.typing import Image
from patchprior.image.data import ImageData
from patchprior.io.decoding import validate_declared_size


class Animation(NamedTuple):
    """The timing of an animation."""

    durations: Sequence[float]
    """Of each frame, in milliseconds."""
    play_count: int
    """0 repeats without end."""


def wrap_frames(frames: Image, animation: Animation, **fields: Any) -> ImageData:
    """Wrap a stack of composited frames. A single frame is a still image."""
    image_data = ImageData.from_stack(frames, **fields)
    if len(frames) == 1:
        return image_data
    metadata = {**image_data.metadata, "animation": animation}
    return replace(image_data, axes=image_data.axes.replace("Z", "T"), metadata=metadata)


def decode_frames(path: PathLike, file: PIL.Image.Image, frame_count: int, mode: str) -> tuple[Image, list[float]]:
    """Return the composited frames of a Pillow image in `mode`, and their durations."""
    validate_declared_size(path, frame_count, file.height, file.width, len(mode))
    frames = []
    durations = []
    for index in range(frame_count):
        file.seek(index)
        frames.append(np.asarray(file.convert(mode)))
        durations.append(float(file.info.get("duration", 0)))
    return np.stack(frames), durations


def encode_frames(frames: Image, animation: Animation | None, format_name: str, **options: Any) -> bytes:
    """Encode uint8 frames in memory, with Pillow."""
    first, *others = (PIL.Image.fromarray(np.ascontiguousarray(frame)) for frame in frames)
    if animation and others:
        durations = [round(duration) for duration in animation.durations]
        options |= {"save_all": True, "append_images": others, "duration": durations, "loop": animation.play_count}
    buffer = io.BytesIO()
    first.save(buffer, format_name, **options)
    return buffer.getvalue()
