"""The interpretation of a TIFF page's samples as intensities, RGB or independent channels."""

from pathlib import Path
from typing import Any

import imagecodecs
import numpy as np
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC, TiffPage, TiffPageSeries

from patchprior.io.decoding import apply_orientation, is_transposed_orientation

_MICROSCOPY_KINDS = "imagej", "ome", "mmstack", "lsm", "stk", "nih", "fluoview"
"""The kinds of series in which a color map is only a display setting."""
_IMAGE_CODECS = COMPRESSION.JPEG, COMPRESSION.APERIO_JP2000_YCBC
"""Their decoders convert YCbCr to RGB."""
_COLORMAP_STEP = 257
"""One 8-bit level in a 16-bit color map."""
_INK_COUNT = 4


def requires_libtiff(page: TiffPage) -> bool:
    """Return whether the page is YCbCr or CIELAB that tifffile does not convert to RGB."""
    is_ycbcr = page.photometric == PHOTOMETRIC.YCBCR and page.compression not in _IMAGE_CODECS
    return is_ycbcr or page.photometric == PHOTOMETRIC.CIELAB or page.compression == COMPRESSION.OJPEG


def decode_with_libtiff(path: Path, series: TiffPageSeries) -> Any:
    """Return 8-bit RGB planes in the stored orientation. libtiff applies its flips, but not its transposition."""
    encoded_file = path.read_bytes()
    planes = [imagecodecs.tiff_decode(encoded_file, page.index, asrgb=True) for page in series if page is not None]
    orientation = series.keyframe.tags.valueof("Orientation", 1)
    flip_orientation = orientation - 4 if is_transposed_orientation(orientation) else orientation
    return apply_orientation(np.stack(planes)[..., :3], flip_orientation)


def has_display_colormap(series: TiffPageSeries) -> bool:
    """Return whether the color map is a lookup table for intensities, as opposed to a palette of colors."""
    page = series.keyframe
    if page.colormap is None:
        return False
    if series.kind in _MICROSCOPY_KINDS or page.photometric != PHOTOMETRIC.PALETTE:
        return True
    return page.bitspersample >= 8 and is_linear_ramp(page.colormap)


def is_linear_ramp(colormap: Any) -> bool:
    """Return whether a color map rises linearly from black, to within one 8-bit level."""
    ramp = np.linspace(0, colormap[:, -1], colormap.shape[1], axis=1)
    return bool(ramp.any() and np.abs(colormap - ramp).max() <= _COLORMAP_STEP)


def is_inverted_on_reading(series: TiffPageSeries) -> bool:
    """Return whether min-is-white values are inverted. To ImageJ they are intensities with an inverting LUT."""
    page = series.keyframe
    return page.photometric == PHOTOMETRIC.MINISWHITE and series.dtype.kind in "bu" and series.kind != "imagej"


def is_cmyk(page: TiffPage) -> bool:
    """Return whether the page holds unsigned CMYK samples."""
    has_four_inks = page.samplesperpixel - len(page.extrasamples) == _INK_COUNT
    is_unsigned = page.dtype is not None and page.dtype.kind == "u"
    return page.photometric == PHOTOMETRIC.SEPARATED and has_four_inks and is_unsigned


def has_color_samples(series: TiffPageSeries) -> bool:
    """Return whether the result of `convert_samples` is gray or RGB, with at most one extra sample, which is alpha."""
    page = series.keyframe
    if series.kind == "imagej" and page.bitspersample > 8:
        return (page.parent.imagej_metadata or {}).get("channels") != page.samplesperpixel
    if series.kind == "lsm":
        return False  # It labels fluorescence channels as RGB.
    if len(page.extrasamples) > 1 or EXTRASAMPLE.UNSPECIFIED in page.extrasamples:
        return False
    if page.photometric in (PHOTOMETRIC.RGB, PHOTOMETRIC.YCBCR, PHOTOMETRIC.CIELAB):
        return page.samplesperpixel <= 4
    return is_cmyk(page) or page.samplesperpixel == 1 + len(page.extrasamples)


def convert_samples(stack: Any, series: TiffPageSeries) -> Any:
    """Convert `(N, H, W, S)` palette indices and CMYK to RGB, and min-is-white to min-is-black."""
    page = series.keyframe
    if stack.dtype == np.bool:
        stack = stack.view(np.uint8) & 1
    max_value = 2**page.bitspersample - 1
    if page.photometric == PHOTOMETRIC.PALETTE and page.colormap is not None and not has_display_colormap(series):
        return np.concatenate([_get_palette(page.colormap)[stack[..., 0]], stack[..., 1:]], -1)
    if is_cmyk(page):
        transmittance = 1 - stack[..., :_INK_COUNT] / np.float32(max_value)
        rgb = np.rint(transmittance[..., :3] * transmittance[..., 3:] * max_value).astype(stack.dtype)
        stack = np.concatenate([rgb, stack[..., _INK_COUNT:]], -1)
    elif is_inverted_on_reading(series):
        stack = np.concatenate([max_value - stack[..., :1], stack[..., 1:]], -1)
    if page.bitspersample < 8:
        return np.rint(stack * np.float32(255 / max_value)).astype(np.uint8)
    return stack


def _get_palette(colormap: Any) -> Any:
    """Return rows of RGB, as uint8 if the 16-bit entries encode 8-bit colors in one of the three usual ways."""
    for step in (_COLORMAP_STEP, 256, 1):
        if not (colormap % step).any() and colormap.max() // step <= 255:
            return (colormap.T // step).astype(np.uint8)
    return colormap.T
