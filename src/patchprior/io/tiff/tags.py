"""The tags of a TIFF page that describe its contents and its encoding."""

import itertools
import struct
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import tifffile
from tifffile import COMPRESSION, DATATYPE, EXTRASAMPLE, PHOTOMETRIC, TiffPage, TiffPageSeries, TiffTag

from patchprior.image.data import ImageData
from patchprior.image.metadata import Channel
from patchprior.io.calibration import convert_resolution_to_spacing
from patchprior.io.tiff.geotiff import NODATA_TAG, is_geotiff_tag, parse_nodata
from patchprior.io.tiff.photometric import has_display_colormap, is_cmyk, is_inverted_on_reading, requires_libtiff
from patchprior.io.xmp import parse_xmp

DESCRIPTION_TAG = 270
SOFTWARE_TAG = 305
XMP_TAG = 700
_IPTC_TAG = 33723
HISTORY_TAG = 37395
"""ImageHistory, from TIFF/EP."""
_DESCRIPTIVE_TAGS = {
    tifffile.TIFF.TAGS[name]
    for name in (
        *("DocumentName", "Make", "Model", "PageName", "Software", "DateTime", "Artist", "HostComputer", "Copyright"),
        *("WhitePoint", "PrimaryChromaticities", "TransferFunction", "IPTCNAA", "ImageHistory"),
    )
}
_INTERPRETED_TAGS = {
    *tifffile.TIFF.TAG_FILTERED,
    *(254, 255, 263, 270, 274, 280, 281, 282, 283, 292, 293, 296, 297, 320, 332, 340, 341, 347),
    *(512, 515, 519, 520, 521, 529, 530, 531, 532, XMP_TAG, 34675, 50674, 50838, 50839, NODATA_TAG),
}
"""Those that describe the layout, the encoding, or fields of `ImageData`. The writer derives new ones."""
_DESCRIBED_KINDS = "uniform", "generic", "geotiff", "shaped"
"""The kinds of series whose ImageDescription is free text."""
_RESOLUTION_UNITS: dict[int, str] = {tifffile.RESUNIT.INCH: "inch", tifffile.RESUNIT.CENTIMETER: "cm"}

type TagValue = tuple[int, int, Any]
"""A tag's data type, count and value, in the form that tifffile writes."""


class TiffEncoding(NamedTuple):
    """The type of `metadata["tiff_encoding"]`."""

    compression: int = COMPRESSION.NONE
    has_predictor: bool = False
    tile_shape: tuple[int, int] | None = None
    photometric: int = PHOTOMETRIC.MINISBLACK
    extra_samples: tuple[int, ...] = ()
    sample_count: int = 1
    is_planar: bool = False


def attach_tags(result: ImageData, series: TiffPageSeries, skipped_pages: Sequence[TiffPage]) -> ImageData:
    """Return `result` with the resolution, alpha mode and metadata of the first page of `series`."""
    page = series.keyframe
    tags = {tag.code: tag for tag in reversed(page.tags.values())}
    descriptive_tags = {
        code: _get_tag_value(tags[code])
        for code in _DESCRIPTIVE_TAGS & tags.keys()
        if code not in (SOFTWARE_TAG, HISTORY_TAG) or tags[code].dtype == DATATYPE.ASCII
    }
    geotiff_tags = {code: _get_tag_value(tag) for code, tag in tags.items() if is_geotiff_tag(tag)}
    unknown_codes = tags.keys() - descriptive_tags.keys() - _INTERPRETED_TAGS - geotiff_tags.keys()
    if descriptive_tags.get(SOFTWARE_TAG, (0, 0, b""))[2] == b"tifffile.py":
        del descriptive_tags[SOFTWARE_TAG]
    has_free_text = page.description not in ("", page.shaped_description) and not (page.is_ome or page.is_imagej)
    if has_free_text and series.kind in _DESCRIBED_KINDS:
        descriptive_tags[DESCRIPTION_TAG] = _get_tag_value(tags[DESCRIPTION_TAG])
    metadata: dict[str, Any] = {
        "tiff_encoding": _get_encoding(series),
        "tiff_tags": descriptive_tags,
        "icc_profile": page.iccprofile,
        "xmp": XMP_TAG in tags and parse_xmp(_get_tag_value(tags[XMP_TAG])[2]),
        "geotiff": geotiff_tags,
        "bit_depth": page.bitspersample if 8 < page.bitspersample < 16 else None,
        # No writer stores the remaining entries, so that `save_image` names them.
        "CMYK separation": is_cmyk(page),
        "reduced-resolution images": any(not skipped_page.is_mask for skipped_page in skipped_pages),
        f"{series.kind} description": has_free_text and series.kind not in _DESCRIBED_KINDS,
        **{f"TIFF tag {tags[code].name}": True for code in unknown_codes},
    }
    metadata = {key: value for key, value in metadata.items() if value}
    if has_display_colormap(series):
        metadata["colormap"] = page.colormap
    if (nodata := parse_nodata(page)) is not None:
        metadata["nodata"] = nodata
    unit = _RESOLUTION_UNITS.get(page.resolutionunit, "") if "XResolution" in page.tags else ""
    return replace(
        result,
        spacing=convert_resolution_to_spacing(*page.resolution, unit, page.tags.valueof("Orientation", 1)),
        channels=_get_channels(result, page),
        has_premultiplied_alpha="S" in result.axes and page.extrasamples == (EXTRASAMPLE.ASSOCALPHA,),
        metadata={**result.metadata, **metadata},
    )


def _get_tag_value(tag: TiffTag) -> TagValue:
    """Return the value as it is stored, since tifffile parses some tags and guesses the encoding of text."""
    handle = tag.parent.filehandle
    handle.seek(tag.valueoffset)
    value = handle.read(tag.valuebytecount)
    if tag.dtype == DATATYPE.ASCII:
        return tag.dtype, 0, value.rstrip(b"\0")
    if tag.dtype in (DATATYPE.BYTE, DATATYPE.UNDEFINED):
        return tag.dtype, len(value), value
    if tag.code in (XMP_TAG, _IPTC_TAG):  # Some programs declare these bytes as integers.
        return DATATYPE.UNDEFINED, len(value), value
    records = struct.iter_unpack(tag.parent.tiff.byteorder + tag.dataformat, value)
    return tag.dtype, tag.count, tuple(itertools.chain.from_iterable(records))


def _get_encoding(series: TiffPageSeries) -> TiffEncoding:
    page = series.keyframe
    is_converted = is_inverted_on_reading(series) or is_cmyk(page) or requires_libtiff(page)
    return TiffEncoding(
        page.compression,
        page.predictor != tifffile.PREDICTOR.NONE,
        (page.tilelength, page.tilewidth) if page.is_tiled else None,
        PHOTOMETRIC.MINISBLACK if is_converted else page.photometric,
        page.extrasamples,
        page.samplesperpixel,
        page.shaped[0] > 1,
    )


def _get_channels(result: ImageData, page: TiffPage) -> tuple[Channel, ...]:
    """Mark alpha among independent samples as auxiliary."""
    if not result.axes.endswith("C") or not any(page.extrasamples):
        return ()
    sample_types = (0,) * (result.sizes["C"] - len(page.extrasamples)) + page.extrasamples
    return tuple(Channel("alpha", is_auxiliary=True) if sample_type else Channel() for sample_type in sample_types)
