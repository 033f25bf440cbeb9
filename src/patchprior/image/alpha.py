"""Alpha, which is the last of two or four color samples."""

from dataclasses import replace

import numpy as np

from patchprior._utils.errors import InputError
from patchprior._utils.typing import Image
from patchprior.image.data import ImageData
from patchprior.image.missing import has_noisy_last_channel
from patchprior.image.normalization import saturate_to_dtype


def has_alpha(image_data: ImageData) -> bool:
    """Return whether the last color sample is alpha."""
    return image_data.sizes.get("S") in (2, 4)


def validate_alpha_channel(image: Image) -> None:
    """Raise `InputError` if the channel that an array without named axes implies to be alpha is noisy data."""
    if has_noisy_last_channel(image):
        raise InputError(
            f"the last of the {image.shape[2]} channels is noisy, but would pass through as alpha; give denoise "
            "channels='independent' (--channels) to denoise it, or channels='colour' to keep it"
        )


def convert_to_straight_alpha(image_data: ImageData) -> ImageData:
    """Return a series whose colors are not multiplied by alpha."""
    return _convert_alpha(image_data, is_premultiplied=False)


def convert_to_premultiplied_alpha(image_data: ImageData) -> ImageData:
    """Return a series whose colors are multiplied by alpha."""
    return _convert_alpha(image_data, is_premultiplied=True)


def _convert_alpha(image_data: ImageData, is_premultiplied: bool) -> ImageData:
    if not has_alpha(image_data) or image_data.has_premultiplied_alpha == is_premultiplied:
        return image_data
    dtype = image_data.data.dtype
    stack = np.array(image_data.to_stack(), np.result_type(dtype, np.float32))
    colors = stack[..., :-1]
    opacity = stack[..., -1:] / (np.iinfo(dtype).max if dtype.kind in "iu" else 1)
    if is_premultiplied:
        colors *= opacity
    else:
        np.divide(colors, opacity, out=colors, where=opacity > 0)
    converted = image_data.with_stack(saturate_to_dtype(stack, dtype).astype(dtype))
    return replace(converted, has_premultiplied_alpha=is_premultiplied)
