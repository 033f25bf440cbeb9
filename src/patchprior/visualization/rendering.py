"""Conversion of images and flows to 8-bit images, montages and animations."""

import io
import math
from collections.abc import Collection, Iterable, Mapping
from typing import Any

import numpy as np
import PIL.Image
import PIL.ImageDraw
from numpy.typing import NDArray

from patchprior._utils.paths import PathLike
from patchprior._utils.typing import Image
from patchprior.image.arrays import from_planes
from patchprior.image.normalization import NormalizedImage, compute_robust_range
from patchprior.visualization.report import make_data_uri

MAX_DISPLAY_SIZE = 2048  # Pixels.
_ENCODER_OPTIONS: dict[str, dict[str, Any]] = {"png": {"compress_level": 2}, "webp": {"quality": 85, "method": 0}}
# The Middlebury color wheel (Baker et al. 2011): red, yellow, green, cyan, blue and magenta, over 55 steps.
_WHEEL_STEPS = np.cumsum([0, 15, 6, 4, 11, 13, 6])
_WHEEL_COLORS = np.array([[1, 1, 0, 0, 0, 1, 1], [0, 1, 1, 1, 0, 0, 0], [0, 0, 0, 1, 1, 1, 0]])
_PANEL_SPACING = 8  # Pixels.
_CAPTION_HEIGHT = 24  # Pixels.
_MAX_ANIMATION_SIZE = 720  # Pixels.
_FIRST_FRAME_DURATION_MS = 700
_FRAME_DURATION_MS = 100
_LAST_FRAME_DURATION_MS = 1200


class DisplayMapper:
    """Maps images to 8 bits with the display range of `original`: 0-255 for uint8, else its robust range."""

    def __init__(self, original: Image) -> None:
        normalized = NormalizedImage(original)
        low, high = (0.0, 1.0) if original.dtype == np.uint8 else compute_robust_range(normalized.planes)
        self._black_level = normalized.offset + low * normalized.scale
        self._display_range = (high - low or 1.0) * normalized.scale

    def __call__(self, image: Image) -> PIL.Image.Image:
        """Return `image` as 8-bit grayscale or RGB."""
        normalized = NormalizedImage(image)
        above_black = normalized.planes[:3] * normalized.scale + (normalized.offset - self._black_level)
        intensities = above_black / self._display_range * 255
        return PIL.Image.fromarray(from_planes(np.rint(intensities.clip(0, 255)).astype(np.uint8)))


def compute_max_displacement(flow: NDArray[np.float32]) -> float:
    """Return the length of the longest vector of `flow`."""
    return float(np.hypot(flow[..., 0], flow[..., 1]).max())


def colorize_flow(flow: NDArray[np.float32], max_displacement: float | None = None) -> NDArray[np.uint8]:
    """Return the Middlebury color coding of `flow`, saturated at `max_displacement` or else at its own maximum."""
    dx, dy = np.moveaxis(flow, -1, 0)
    magnitude = np.hypot(dx, dy)
    wheel_position = (np.arctan2(-dy, -dx) / np.pi + 1) / 2 * _WHEEL_STEPS[-1]
    hue = np.stack([np.interp(wheel_position, _WHEEL_STEPS, channel) for channel in _WHEEL_COLORS], axis=-1)
    saturation = np.minimum(magnitude / (max_displacement or magnitude.max() or 1), 1)
    return np.asarray(np.rint(255 * (1 - saturation[..., None] * (1 - hue))), np.uint8)


def encode_data_uri(image: PIL.Image.Image, lossless: bool = True) -> str:
    """Return `image` as a PNG or lossy WebP data URI, downsampled to at most `MAX_DISPLAY_SIZE`."""
    image_format = "png" if lossless else "webp"
    buffer = io.BytesIO()
    image.reduce(compute_downsampling_factor(*image.size)).save(buffer, image_format, **_ENCODER_OPTIONS[image_format])
    return make_data_uri(buffer.getvalue(), image_format)


def compute_downsampling_factor(*dimensions: int) -> int:
    """Return the smallest integer that reduces `dimensions` to at most `MAX_DISPLAY_SIZE`."""
    return math.ceil(max(dimensions) / MAX_DISPLAY_SIZE)


def disambiguate_prior_label(label: str, reserved_labels: Collection[str]) -> str:
    """Return a prior's `label`, with a suffix if it is one of `reserved_labels`."""
    while label in reserved_labels:
        label += " (prior)"
    return label


def compose_side_by_side(panels: Mapping[str, PIL.Image.Image]) -> PIL.Image.Image:
    """Return a horizontal montage of equally sized `panels`, unscaled, with each key as a caption."""
    width, height = next(iter(panels.values())).size
    panel_stride = width + _PANEL_SPACING
    montage = PIL.Image.new("RGB", (len(panels) * panel_stride - _PANEL_SPACING, height + _CAPTION_HEIGHT), "white")
    for index, (caption, panel) in enumerate(panels.items()):
        left = index * panel_stride
        montage.paste(panel, (left, _CAPTION_HEIGHT))
        caption_center = left + width / 2, _CAPTION_HEIGHT / 2
        PIL.ImageDraw.Draw(montage).text(caption_center, caption, "black", anchor="mm", font_size=14)
    return montage


def make_animation_frame(image: PIL.Image.Image) -> PIL.Image.Image:
    """Return a copy of `image`, downscaled to at most `_MAX_ANIMATION_SIZE` pixels in each dimension."""
    frame = image.copy()
    frame.thumbnail((_MAX_ANIMATION_SIZE, _MAX_ANIMATION_SIZE))
    return frame


def write_animation(path: PathLike, images: Iterable[PIL.Image.Image]) -> None:
    """Write a looping GIF whose first and last frames have longer durations."""
    frames = list(images)
    if frames[0].mode == "RGB":
        palette = frames[0].quantize()  # Per-frame palettes would flicker.
        frames = [frame.quantize(palette=palette, dither=PIL.Image.Dither.NONE) for frame in frames]
    durations = [_FIRST_FRAME_DURATION_MS, *[_FRAME_DURATION_MS] * (len(frames) - 2), _LAST_FRAME_DURATION_MS]
    frames[0].save(path, save_all=True, append_images=frames[1:], duration=durations, loop=0, optimize=False)
