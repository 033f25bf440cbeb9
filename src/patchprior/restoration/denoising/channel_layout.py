"""The grouping of an image's values for denoising: colors, independent channels, or the sites of a Bayer mosaic."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from patchprior._utils.errors import InputError
from patchprior._utils.typing import Image
from patchprior._utils.validation import validate_choice
from patchprior.image.alpha import has_alpha, validate_alpha_channel
from patchprior.image.axes import MAX_SAMPLE_COUNT
from patchprior.image.data import ImageData
from patchprior.image.metadata import BAYER_PATTERNS, CHANNEL_MODES, BayerPattern, ChannelMode


@dataclass(frozen=True)
class ChannelLayout:
    """The `channels` and `bayer` arguments of `denoise`."""

    channels: ChannelMode = "auto"
    bayer: BayerPattern | None = None

    def __post_init__(self) -> None:
        validate_choice("channels", self.channels, CHANNEL_MODES)
        if self.bayer is not None:
            validate_choice("Bayer pattern", self.bayer, BAYER_PATTERNS)

    @property
    def mosaic_period(self) -> int:
        """The distance in pixels between the values of one channel."""
        return 2 if self.bayer else 1

    def resolve(self, series: ImageData) -> ChannelLayout:
        """Complete the defaults from what `series` says."""
        channels = self.channels
        if series.has_independent_channels(channels):
            channels = "independent"
        elif channels == "auto" and has_alpha(series) and not series.metadata.get("has_inferred_axes"):
            channels = "colour"
        return ChannelLayout(channels, self.bayer or series.bayer)

    def has_independent_channels(self, image: Image) -> bool:
        """Return whether each channel of `image` is denoised separately."""
        exceeds_rgba = image.ndim == 3 and image.shape[2] > MAX_SAMPLE_COUNT
        if exceeds_rgba and self.channels == "colour":
            raise InputError(f"channels='colour' allows at most {MAX_SAMPLE_COUNT} channels; got {image.shape[2]}")
        return exceeds_rgba or self.channels == "independent" or self.bayer is not None

    def has_color_group(self, shape: Sequence[int]) -> bool:
        """Return whether three channels of an image of `shape` are denoised together."""
        return tuple(shape[2:]) in ((3,), (4,)) and self.channels != "independent"

    def unpack(self, image: Image) -> Image:
        """Return a mosaic as four channels, in the order of its pattern, and any other image unchanged."""
        if self.bayer is None:
            return image
        if image.shape[2:] not in ((), (1,)) or min(image.shape[:2]) < 2:
            raise InputError(f"a Bayer mosaic has one channel and at least 2x2 pixels; got the shape {image.shape}")
        padded = np.pad(image.reshape(image.shape[:2]), [(0, length % 2) for length in image.shape[:2]], "reflect")
        return np.dstack([padded[y::2, x::2] for y in range(2) for x in range(2)])

    def pack(self, unpacked: Image, shape: tuple[int, ...]) -> Image:
        """Invert `unpack`, for an image of `shape`."""
        if self.bayer is None:
            return unpacked
        height, width, _ = unpacked.shape
        mosaic = unpacked.reshape(height, width, 2, 2).swapaxes(1, 2).reshape(2 * height, 2 * width)
        return np.ascontiguousarray(mosaic[: shape[0], : shape[1]]).reshape(shape)

    def split_groups(self, image: Image) -> list[Image]:
        """Return each group of channels that is denoised separately."""
        unpacked = self.unpack(image)
        return [unpacked[index] for index in self.get_channel_slices(unpacked)]

    def validate_alpha(self, images: Iterable[Image]) -> None:
        """Raise `InputError` if nothing says whether the last channel is alpha, and it is noisy."""
        if self.channels == "auto":
            for image in images:
                validate_alpha_channel(image)

    def get_channel_slices(self, unpacked: Image) -> list[tuple[slice, ...]]:
        """Return the index of each group of channels that is denoised separately."""
        if unpacked.ndim == 2 or not self.has_independent_channels(unpacked):
            return [np.s_[:, :]]
        return [np.s_[:, :, channel : channel + 1] for channel in range(unpacked.shape[2])]
