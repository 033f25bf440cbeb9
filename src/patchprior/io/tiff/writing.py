"""Writing plain, ImageJ and OME TIFF files."""

import itertools
import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
from tifffile import COMPRESSION, DATATYPE, EXTRASAMPLE, FILETYPE, PHOTOMETRIC, TiffWriter

from patchprior._utils.parallelism import get_worker_count
from patchprior.image.data import ImageData
from patchprior.image.lazy_array import MAX_SLAB_BYTES
from patchprior.io.calibration import convert_length, get_unit_symbol
from patchprior.io.dimensions import arrange_axes, get_plane_sizes
from patchprior.io.exif import embed_tiff_exif
from patchprior.io.history import format_history
from patchprior.io.ome.document import ROI_PROPERTY
from patchprior.io.ome.serialization import (
    PIXEL_TYPES,
    get_plane_order,
    get_storable_spacing,
    keeps_rois,
    serialize_document,
)
from patchprior.io.photo_metadata import get_icc_profile
from patchprior.io.slabs import iterate_slabs
from patchprior.io.tiff.geotiff import NODATA_TAG, fill_nodata, get_storable_nodata, transform_geotiff_tags
from patchprior.io.tiff.imagej import build_imagej_fields, can_store_as_imagej, list_imagej_properties
from patchprior.io.tiff.photometric import is_linear_ramp
from patchprior.io.tiff.tags import DESCRIPTION_TAG, HISTORY_TAG, SOFTWARE_TAG, XMP_TAG, TiffEncoding

type TiffKind = Literal["generic", "imagej", "ome", "shaped"]

_MAX_CLASSIC_BYTES = 2**32 - 2**28
"""The most pixel data in a file with 32-bit offsets, with a margin for metadata and incompressible data."""
_MAX_RATIONAL = 2**32 - 1
_PREDICTOR_COMPRESSIONS = COMPRESSION.LZW, COMPRESSION.ADOBE_DEFLATE, COMPRESSION.LZMA, COMPRESSION.ZSTD
_TILE_ALIGNMENT = 16
"""In pixels (TIFF 6.0, section 15)."""


class _PageLayout(NamedTuple):
    """The order in which a series is stored."""

    plane_axes: str
    page_axes: str
    """With `plane_axes`, the letters of `ImageData` in the stored order."""
    shape: tuple[int, ...]
    axes: str
    """tifffile's name for each axis of `shape`."""


def write_file(path: Path, image_data: ImageData) -> set[str]:
    """Write the source's kind of TIFF if it can store the series, and otherwise the kind that keeps the most."""
    all_series = image_data.list_series()
    kind = _select_kind(path, all_series)
    is_large = sum(series.data.nbytes for series in all_series) > _MAX_CLASSIC_BYTES
    stored_properties = []
    with TiffWriter(path, bigtiff=is_large and kind != "imagej", kind="generic" if kind == "ome" else kind) as writer:
        for index, series in enumerate(all_series):
            options: dict[str, Any] = {"truncate": is_large and kind == "imagej", "metadata": None}
            if kind == "ome":
                options["description"] = None if index else serialize_document(all_series)
            elif kind == "shaped" and (series.name or len(all_series) > 1):
                options["metadata"] = {"name": series.name or f"Series {index + 1}"}
            stored_properties.append(_write_series(writer, series, kind, options))
    if kind == "ome" and keeps_rois(all_series):
        stored_properties.append({ROI_PROPERTY})
    return set.union(*stored_properties) | embed_tiff_exif(path, image_data)


def _select_kind(path: Path, all_series: Sequence[ImageData]) -> TiffKind:
    first_series = all_series[0]
    if path.name.lower().endswith((".ome.tif", ".ome.tiff")):
        return "ome"
    if len(all_series) == 1 and "imagej" in first_series.metadata and can_store_as_imagej(first_series):
        return "imagej"
    if all(series.data.dtype.name in PIXEL_TYPES for series in all_series) and any(map(_needs_ome, all_series)):
        return "ome"
    is_single_page = first_series.plane_count == 1 and first_series.axes in ("YX", "YXS", "YXC")
    is_described_by_tags = set(first_series.spacing) <= set("YX") and _get_resolution(first_series, "generic")[1]
    has_names = any(channel.name and not channel.is_auxiliary for channel in first_series.channels)
    return "generic" if len(all_series) == 1 and is_single_page and is_described_by_tags and not has_names else "shaped"


def _needs_ome(series: ImageData) -> bool:
    """Return whether `series` has microscopy metadata, and no layout that only a plain TIFF keeps."""
    if "ome" in series.metadata:
        return True
    if series.metadata.keys() & {"geotiff", "tiff_axes"} or any(channel.is_auxiliary for channel in series.channels):
        return False
    storable_axes = get_storable_spacing(series).keys()
    return storable_axes == series.spacing.keys() and bool(series.channels or storable_axes & {"T", "Z"})


def _write_series(writer: TiffWriter, series: ImageData, kind: TiffKind, options: dict[str, Any]) -> set[str]:
    """Write the pages of `series`, and return the names of the properties that were stored."""
    nodata = get_storable_nodata(series)
    layout = _select_page_layout(series, kind)
    axes = layout.axes
    resolution_options, is_resolution_stored = _get_resolution(series, kind)
    options |= resolution_options | _get_sample_options(series, layout, kind) | _get_encoding_options(series, kind)
    if not layout.page_axes.startswith("Y"):
        options["planarconfig"] = "separate"
    stored = {"icc_profile", "xmp", "geotiff", "tiff_tags", "has_premultiplied_alpha"}
    if not any(channel.is_auxiliary for channel in series.channels) or any(options.get("extrasamples", ())):
        stored.add("channels")
    if "bitspersample" in options:
        stored.add("bit_depth")
    if "colormap" in options:
        stored.add("colormap")
    stored_axes = set("YX" if is_resolution_stored else "")
    if kind == "ome":
        stored.add("ome")
        stored_axes |= get_storable_spacing(series).keys()
    elif kind == "imagej":
        options["metadata"] = build_imagej_fields(series) | {"axes": axes}
        stored |= {"imagej", *list_imagej_properties(options["metadata"])}
        stored_axes |= {"T", "Z"}
    elif kind == "shaped":
        fields = {"axis_spacing": dict(series.spacing), "channel_names": [channel.name for channel in series.channels]}
        fields = {key: value for key, value in fields.items() if value}
        options["metadata"] = (options["metadata"] or {}) | fields | {"axes": axes}
        stored.add("tiff_axes")
        stored_axes |= series.spacing.keys()
    tags = _build_tags(series, nodata)
    if SOFTWARE_TAG in tags:
        options["software"] = tags.pop(SOFTWARE_TAG)[2]
    if (description := tags.pop(DESCRIPTION_TAG, None)) and kind in ("generic", "shaped"):
        options["description"] = description[2]
    elif description:
        stored.remove("tiff_tags")
    extra_tags = [(code, data_type, count, value, True) for code, (data_type, count, value) in tags.items()]
    writer.write(
        _iterate_tiles(series, layout, options["tile"]) if "tile" in options else _iterate_pages(series, layout),
        shape=layout.shape,
        dtype=series.data.dtype,
        iccprofile=get_icc_profile(series),
        extratags=extra_tags,
        maxworkers=get_worker_count(),
        buffersize=MAX_SLAB_BYTES,
        **options,
    )
    if nodata is not None:
        stored |= {"nodata", "valid_mask"}
    elif series.valid_mask is not None and kind == "generic" and _write_mask(writer, series):
        stored.add("valid_mask")
    return stored | {f"{axis} spacing" for axis in stored_axes}


def _select_page_layout(series: ImageData, kind: TiffKind) -> _PageLayout:
    """Return an order of axes that this kind can store."""
    plane_sizes = get_plane_sizes(series)
    order = {"imagej": "TZC", "ome": get_plane_order(series)}.get(kind, series.axes)
    plane_axes = "".join(axis for axis in order if axis in plane_sizes)
    sample_axis = "S" if series.sizes.get("S", 1) > 1 else ""
    if kind in ("generic", "shaped") and series.axes.endswith("C") and "C" in plane_sizes and not sample_axis:
        plane_axes = plane_axes.removesuffix("C")
        sample_axis = "C"
    is_planar = series.metadata.get("tiff_encoding", TiffEncoding()).is_planar and kind in ("generic", "shaped")
    page_axes = f"{sample_axis}YX" if is_planar else f"YX{sample_axis}"
    named_sizes = [(axis, plane_sizes[axis]) for axis in plane_axes]
    source_axes = series.metadata.get("tiff_axes", ())
    if kind == "shaped" and plane_axes == "Z" and math.prod(size for _, size in source_axes) == plane_sizes["Z"]:
        named_sizes = list(source_axes)
    named_sizes += [("S" if axis == sample_axis else axis, series.sizes[axis]) for axis in page_axes]
    names, shape = zip(*named_sizes, strict=True)
    return _PageLayout(plane_axes, page_axes, shape, "".join(names))


def _iterate_pages(series: ImageData, layout: _PageLayout) -> Iterator[Any]:
    """Yield each page, holding one slab of `series` in memory."""
    page_shape = layout.shape[-len(layout.page_axes) :]
    for region, values in iterate_slabs(series, layout.plane_axes):
        slab = arrange_axes(fill_nodata(series, region, values), series.axes, layout.plane_axes + layout.page_axes)
        yield from np.ascontiguousarray(slab).reshape(-1, *page_shape)


def _iterate_tiles(series: ImageData, layout: _PageLayout, tile_shape: tuple[int, int]) -> Iterator[Any]:
    """Yield each `(H, W, interleaved samples)` tile, padded with zeros."""
    height = series.sizes["Y"]
    width = series.sizes["X"]
    tile_height, tile_width = tile_shape
    for page in _iterate_pages(series, layout):
        for plane in page.reshape(-1, height, width, 1) if layout.page_axes.endswith("X") else page[None]:
            for top, left in itertools.product(range(0, height, tile_height), range(0, width, tile_width)):
                tile = plane[top : top + tile_height, left : left + tile_width]
                yield np.pad(tile, [(0, tile_height - tile.shape[0]), (0, tile_width - tile.shape[1]), (0, 0)])


def _get_sample_options(series: ImageData, layout: _PageLayout, kind: TiffKind) -> dict[str, Any]:
    """Return the photometric interpretation, the meaning of extra samples, and the display color map."""
    encoding: TiffEncoding = series.metadata.get("tiff_encoding", TiffEncoding())
    if layout.page_axes == "YX":
        return _get_grayscale_options(series, encoding, kind)
    sample_count = series.channel_count
    is_rgb = sample_count >= 3
    extra_samples: Sequence[int] = ()
    if series.has_independent_channels():
        is_rgb = encoding.photometric == PHOTOMETRIC.RGB and encoding.sample_count == sample_count > 3
        extra_samples = [EXTRASAMPLE.UNSPECIFIED] * (sample_count - (3 if is_rgb else 1))
        if encoding.sample_count == sample_count and len(encoding.extra_samples) == len(extra_samples):
            extra_samples = encoding.extra_samples
    elif sample_count in (2, 4):
        extra_samples = [EXTRASAMPLE.ASSOCALPHA if series.has_premultiplied_alpha else EXTRASAMPLE.UNASSALPHA]
    return {"photometric": "rgb" if is_rgb else "minisblack", "planarconfig": "contig", "extrasamples": extra_samples}


def _get_grayscale_options(series: ImageData, encoding: TiffEncoding, kind: TiffKind) -> dict[str, Any]:
    """Return the source's display settings, where reading the output does not apply them to the values."""
    is_read_as_stored = kind == "imagej" or series.data.dtype.kind != "u"
    is_min_is_white = encoding.photometric == PHOTOMETRIC.MINISWHITE and is_read_as_stored
    options = {"photometric": "miniswhite" if is_min_is_white else "minisblack"}
    colormap = series.metadata.get("colormap")
    if colormap is None or colormap.shape != (3, 256):
        return options
    if series.data.dtype.name == "uint8" and (kind in ("imagej", "ome") or is_linear_ramp(colormap)):
        return {"photometric": "palette", "colormap": colormap}
    return options | {"colormap": colormap} if kind == "imagej" else options


def _get_encoding_options(series: ImageData, kind: TiffKind) -> dict[str, Any]:
    """Return the source's bit depth, or else its tiling and compression. Deflate replaces the image codecs."""
    data = series.data
    bit_depth = series.metadata.get("bit_depth", 0)
    is_packable = kind in ("generic", "shaped") and data.dtype.name == "uint16" and bit_depth
    fill_value = None if series.valid_mask is None else get_storable_nodata(series)
    if is_packable and max(data.max(), fill_value or 0) < 2**bit_depth:
        return {"bitspersample": bit_depth}  # tifffile does not compress packed samples.
    encoding: TiffEncoding = series.metadata.get("tiff_encoding", TiffEncoding())
    options: dict[str, Any] = {}
    if encoding.tile_shape and kind != "imagej" and not any(size % _TILE_ALIGNMENT for size in encoding.tile_shape):
        options["tile"] = encoding.tile_shape
    if encoding.compression == COMPRESSION.PACKBITS:
        options["compression"] = encoding.compression
    elif encoding.compression != COMPRESSION.NONE and not (kind == "imagej" and data.nbytes > _MAX_CLASSIC_BYTES):
        is_general = encoding.compression in _PREDICTOR_COMPRESSIONS
        options["compression"] = encoding.compression if is_general else COMPRESSION.ADOBE_DEFLATE
        has_predictor = data.dtype.itemsize <= 4 if data.dtype.kind != "f" else kind != "imagej"
        options["predictor"] = has_predictor and (encoding.has_predictor or not is_general)
    return options


def _get_resolution(series: ImageData, kind: TiffKind) -> tuple[dict[str, Any], bool]:
    """Return the options for the resolution tags, and whether they store all the spacing of X and Y."""
    spacings = [series.spacing[axis] for axis in "XY" if axis in series.spacing]
    if len(spacings) < 2:
        return {}, not spacings
    steps: list[Any] = [spacing.step for spacing in spacings]
    symbols = {get_unit_symbol(spacing.unit) or spacing.unit for spacing in spacings}
    if symbols == {"in"}:
        unit = "inch"
    elif symbols == {""} or (kind == "imagej" and symbols != {"cm"}):
        unit = "none"
    else:
        unit = "centimeter"
        steps = [convert_length(spacing, "cm") for spacing in spacings]
    if not all(step and 1 / _MAX_RATIONAL < step < _MAX_RATIONAL for step in steps):
        return {}, False
    return {"resolution": (1 / steps[0], 1 / steps[1]), "resolutionunit": unit}, True


def _build_tags(series: ImageData, nodata: float | None) -> dict[int, Any]:
    """Return the source's descriptive tags, with the georeference, no-data value and history."""
    tags = dict(series.metadata.get("tiff_tags", {}))
    tags |= transform_geotiff_tags(series.metadata.get("geotiff", {}), series.transform)
    if nodata is not None:
        tags[NODATA_TAG] = DATATYPE.ASCII, 0, str(nodata)
    if xmp := series.metadata.get("xmp"):
        tags[XMP_TAG] = DATATYPE.BYTE, len(xmp), xmp
    if lines := [line.encode() for line in format_history(series)]:
        earlier_lines = [tags[HISTORY_TAG][2]] if HISTORY_TAG in tags else []
        tags[HISTORY_TAG] = DATATYPE.ASCII, 0, b"\n".join(earlier_lines + lines)
    return tags


def _write_mask(writer: TiffWriter, series: ImageData) -> bool:
    """Write a transparency mask page, which GDAL reads, if all samples of each pixel have the same validity."""
    valid_mask = np.atleast_3d(series.valid_mask)
    if not (valid_mask == valid_mask[..., :1]).all():
        return False
    writer.write(valid_mask[..., 0], photometric="mask", subfiletype=FILETYPE.MASK, metadata=None, software=False)
    return True
