"""Reading a TIFF file's series and their axes."""

import contextlib
import copy
import json
import logging
import math
import threading
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element, ParseError, tostring

import numpy as np
import tifffile
from tifffile import TiffFile, TiffPage, TiffPageSeries

from patchprior._utils.parallelism import get_worker_count
from patchprior._utils.paths import PathLike
from patchprior.image.data import ImageData, join_series
from patchprior.image.metadata import Channel, Spacing
from patchprior.io.calibration import parse_spacing
from patchprior.io.decoding import (
    MIN_LAZY_BYTES,
    apply_orientation,
    is_transposed_orientation,
    make_decode_error,
    make_unsupported_error,
    validate_real_dtype,
)
from patchprior.io.dimensions import format_series_name, split_positions, validate_axis_sizes
from patchprior.io.exif import extract_tiff_exif
from patchprior.io.ome.document import (
    add_comment,
    add_image,
    attach_ome_metadata,
    parse_document,
    select_local_planes,
)
from patchprior.io.tiff.geotiff import read_valid_mask
from patchprior.io.tiff.imagej import attach_imagej_metadata
from patchprior.io.tiff.lazy_planes import LazyPlanes, can_read_lazily
from patchprior.io.tiff.photometric import convert_samples, decode_with_libtiff, has_color_samples, requires_libtiff
from patchprior.io.tiff.tags import attach_tags

_POSITION_AXES = "RM"
"""tifffile's names for stage positions and mosaic tiles."""
_UNSTRUCTURED_KINDS = "generic", "geotiff"
_DEFAULT_UNITS = {"X": "µm", "Y": "µm", "Z": "µm", "T": "ms"}
"""Those of Micro-Manager's summary."""


def read_file(path: PathLike, min_lazy_bytes: float = math.inf) -> ImageData:
    """Read each series and each stage position, at full resolution."""
    with _open_tiff(path) as file:
        document = _read_ome_document(file)
        _validate_declared_counts(path, file)
        if document is not None and not file.is_mmstack:
            select_local_planes(path, document, Path(path).name, len(file.pages))
            if images := document.findall("Image"):
                return _read_ome_series(path, document, images, min_lazy_bytes)
        all_series, skipped_pages = _select_series(file)
        lazy_flags = _select_lazy_series(all_series, min_lazy_bytes)
        _validate_series(path, all_series, lazy_flags)
        results = []
        for series, is_lazy in zip(all_series, lazy_flags, strict=True):
            for index, result in enumerate(_read_series(path, file, series, skipped_pages, is_lazy)):
                if series.kind == "imagej":
                    result = attach_imagej_metadata(result, file, series)
                elif series.kind == "mmstack":
                    document = document if index else _create_micro_manager_document(file, series, document)
                    assert document is not None
                    result = attach_ome_metadata(result, document, document.findall("Image")[index])
                elif file.is_ome:
                    result = replace(result, metadata={**result.metadata, "OME-XML without these planes": True})
                results.append(result)
        if any(name in file.pages.first.tags for name in ("ExifTag", "GPSTag")):
            exif = extract_tiff_exif(path)
            key = "exif" if exif else "malformed exif"
            results[0] = replace(results[0], metadata={**results[0].metadata, key: exif})
        return join_series(results)


def _read_ome_document(file: TiffFile) -> Element | None:
    try:
        return parse_document(file.ome_metadata or "")
    except ParseError:
        return None


def _validate_declared_counts(path: PathLike, file: TiffFile) -> None:
    """Apply the size limits to the counts for which tifffile allocates lists while it builds a series."""
    if fields := file.imagej_metadata:
        validate_axis_sizes(path, {"Z": fields.get("images", 1)})
        validate_axis_sizes(path, {key: fields.get(key, 1) for key in ("frames", "slices", "channels")})
    if file.is_mmstack and "IndexMap" in (metadata := file.micromanager_metadata or {}):
        validate_axis_sizes(path, {"Z": math.prod(int(span) + 1 for span in np.ptp(metadata["IndexMap"][:, :4], 0))})


def _select_lazy_series(all_series: Sequence[TiffPageSeries], min_lazy_bytes: float) -> list[bool]:
    """Return whether to read each series lazily."""
    is_large = sum(series.nbytes for series in all_series) >= min_lazy_bytes
    return [is_large and can_read_lazily(series) and not _has_trailing_axis(series) for series in all_series]


def _validate_series(path: PathLike, all_series: Sequence[TiffPageSeries], lazy_flags: Sequence[bool]) -> None:
    if not all_series:
        raise make_decode_error(path, "it holds no image")
    value_count = 0
    for series, is_lazy in zip(all_series, lazy_flags, strict=True):
        page = series.keyframe
        if page.compression not in tifffile.TIFF.DECOMPRESSORS and not requires_libtiff(page):
            raise make_unsupported_error(path, f"TIFF with compression {page.compression!r}")
        page_sizes = {"Y": page.imagelength, "X": page.imagewidth, "S": page.samplesperpixel}
        validate_axis_sizes(path, page_sizes)
        if page.is_tiled:
            validate_axis_sizes(path, {**page_sizes, "Z": page.tiledepth, "Y": page.tilelength, "X": page.tilewidth})
        plane_count = math.prod(series.shape) // math.prod(page_sizes.values())
        value_count = validate_axis_sizes(path, {**({} if is_lazy else page_sizes), "Z": plane_count}, value_count)
        validate_real_dtype(path, np.empty(0, series.dtype))
        declared_count = (page.parent.imagej_metadata or {}).get("images", 1)
        if len(all_series) == 1 and series.kind != "ome" and declared_count > plane_count * page.samplesperpixel:
            raise make_decode_error(path, f"it declares {declared_count} planes and holds {plane_count}")


def _read_ome_series(path: PathLike, document: Element, images: Sequence[Element], min_lazy_bytes: float) -> ImageData:
    """Read the planes of `images`. tifffile gets no annotations, so it does not split modulo dimensions."""
    layout = Element("OME")
    layout.extend(images)
    with _open_tiff(path, omexml=tostring(layout, encoding="unicode")) as file:
        all_series = list(file.series(kind="ome"))
        if len(all_series) != len(images):
            raise make_decode_error(path, f"only {len(all_series)} of its {len(images)} OME images match its pages")
        lazy_flags = _select_lazy_series(all_series, min_lazy_bytes)
        _validate_series(path, all_series, lazy_flags)
        results = []
        for series, image, is_lazy in zip(all_series, images, lazy_flags, strict=True):
            (result,) = _read_series(path, file, series, [level.keyframe for level in series.levels[1:]], is_lazy)
            results.append(attach_ome_metadata(replace(result, name=""), document, image))
        return join_series(results)


def _create_micro_manager_document(file: TiffFile, series: TiffPageSeries, source: Element | None) -> Element:
    """Return a document with one `Image` for each position, and the acquisition's summary as an annotation."""
    position_count = series.sizes.get("R", 1)
    document = Element("OME") if source is None else copy.deepcopy(source)
    if len(document.findall("Image")) != position_count:  # It describes a set of files.
        document = Element("OME")
        for _ in range(position_count):
            add_image(document, [])
    summary = json.dumps((file.micromanager_metadata or {})["Summary"])
    add_comment(document, document.findall("Image"), "patchprior/micro-manager", summary)
    return document


def _select_series(file: TiffFile) -> tuple[list[TiffPageSeries], list[TiffPage]]:
    """Return the series, and the pages that are flagged as masks or as reduced-resolution copies.

    Where no metadata describes the series, pages of one shape and type form a stack, however each is compressed.
    """
    all_series = list(file.series)
    is_appended = all(series.kind == "shaped" and series.ndim == series.keyframe.ndim for series in all_series)
    is_appended = is_appended and len(all_series) > 1 and not any(series.name for series in all_series)
    if not is_appended and not any(series.kind in _UNSTRUCTURED_KINDS for series in all_series):
        reduced_pages = [level.keyframe for series in all_series for level in series.levels[1:]]
        selected_series = [series for series in all_series if not _is_derived_page(series.keyframe)] or all_series
        return selected_series, reduced_pages + [item.keyframe for item in all_series if item not in selected_series]
    pages = [page.aspage() for series in all_series for level in series.levels for page in level if page is not None]
    pages.sort(key=lambda page: page.treeindex)
    groups: dict[object, list[TiffPage]] = {}
    for page in [page for page in pages if not _is_derived_page(page)] or pages:
        colormap = None if page.colormap is None else page.colormap.tobytes()
        key = (
            page.shape,
            page.dtype,
            page.bitspersample,
            page.photometric,
            colormap,
            page.tags.valueof("Orientation", 1),
        )
        groups.setdefault(key, []).append(page)
    stacks = [
        TiffPageSeries(group, (len(group), *group[0].shape), group[0].dtype, "I" + group[0].axes, kind="generic")
        for group in groups.values()
    ]
    return stacks, [page for page in pages if _is_derived_page(page)]


def _is_derived_page(page: TiffPage) -> bool:
    return page.is_reduced or page.is_mask


def _read_series(
    path: PathLike, file: TiffFile, series: TiffPageSeries, skipped_pages: Sequence[TiffPage], is_lazy: bool
) -> Iterator[ImageData]:
    """Yield one `ImageData` for each stage position."""
    if _has_trailing_axis(series):
        result = ImageData(_decode_stack(path, file, series).reshape(series.shape), series.axes, name=series.name)
        yield _attach_calibration(attach_tags(result, series, skipped_pages), series)
        return
    stack, valid_mask = (LazyPlanes(path, series), None) if is_lazy else _read_planes(path, file, series, skipped_pages)
    sample_axis = "" if stack.shape[3] == 1 else "S" if has_color_samples(series) else "C"
    plane_axes = _get_plane_axes(series, stack.shape[0])
    positions = [(axis, size) for axis, size in plane_axes if axis in _POSITION_AXES and series.kind != "shaped"]
    dimensions = [axis if (axis, size) in positions else "Z" for axis, size in plane_axes]
    plane_indices = np.arange(stack.shape[0]).reshape([size for _, size in plane_axes])
    plane_axes = [item for item in plane_axes if item not in positions]
    plane_sizes, metadata = _name_plane_axes(plane_axes, sample_axis)
    for position, indices, _ in split_positions(plane_indices[..., None, None], [*dimensions, "Y", "X"]):
        position_indices = indices.reshape(list(plane_sizes.values()))
        result = ImageData(
            _select_planes(stack, position_indices),
            f"{''.join(plane_sizes)}YX{sample_axis}",
            valid_mask=None if valid_mask is None else _select_planes(valid_mask, position_indices),
            metadata=metadata,
            name=format_series_name(series.name, position),
        )
        yield _attach_calibration(attach_tags(result, series, skipped_pages), series)


def _read_planes(
    path: PathLike, file: TiffFile, series: TiffPageSeries, skipped_pages: Sequence[TiffPage]
) -> tuple[Any, Any]:
    """Return the upright, converted `(N, H, W, S)` planes, and their valid mask or `None`."""
    orientation = series.keyframe.tags.valueof("Orientation", 1)
    stack = _decode_stack(path, file, series)
    valid_mask = read_valid_mask(stack, series.keyframe, skipped_pages)
    stack = apply_orientation(convert_samples(stack, series), orientation)
    if valid_mask is not None:
        valid_mask = np.broadcast_to(apply_orientation(valid_mask, orientation), stack.shape)
    return stack, valid_mask


def _select_planes(stack: Any, plane_indices: Any) -> Any:
    """Return the planes at ascending `plane_indices`, with its axes first. A single sample has no axis."""
    if isinstance(stack, LazyPlanes):
        return stack.select_planes(plane_indices)
    planes = stack if plane_indices.size == len(stack) else stack[plane_indices.ravel()]
    return planes.reshape(*plane_indices.shape, *stack.shape[1 : 4 if stack.shape[3] > 1 else 3])


def _has_trailing_axis(series: TiffPageSeries) -> bool:
    """Return whether tifffile's description puts T, Z or C after Y, so that a page is not a plane of the image."""
    axes = series.axes
    has_known_axes = {"Y", "X"} <= set(axes) <= set("TZCYX") and len(set(axes)) == len(axes)
    return series.kind == "shaped" and has_known_axes and not axes.endswith("YX") and series.keyframe.shaped[0] == 1


def _decode_stack(path: PathLike, file: TiffFile, series: TiffPageSeries) -> Any:
    """Return the stored samples as `(N, H, W, S)`."""
    page = series.keyframe
    if requires_libtiff(page):
        return decode_with_libtiff(Path(path), series)
    if series.nbytes >= MIN_LAZY_BYTES and series.dataoffset is not None:
        array: Any = np.memmap(path, series.dtype.newbyteorder(file.byteorder), "r", series.dataoffset, series.shape)
    elif series.kind == "generic" and len(series) > 1:
        array = np.stack([item.asarray(maxworkers=get_worker_count()) for item in series if item is not None])
    else:
        array = series.asarray(maxworkers=get_worker_count())
    separate_count, depth, height, width, interleaved_count = page.shaped
    array = array.reshape(-1, separate_count, depth, height, width, interleaved_count)
    return np.moveaxis(array, 1, -1).reshape(-1, height, width, page.samplesperpixel)


def _get_plane_axes(series: TiffPageSeries, plane_count: int) -> list[tuple[str, int]]:
    """Return the names and lengths of the leading axes, over which the planes are distributed."""
    plane_axes: list[tuple[str, int]] = []
    is_planar = series.keyframe.shaped[0] > 1
    for axis, size in zip(series.axes, series.shape, strict=True):
        if size > 1 and not (is_planar and axis == "S") and math.prod(size for _, size in plane_axes) < plane_count:
            plane_axes.append((axis, size))
    return plane_axes if math.prod(size for _, size in plane_axes) == plane_count else [("I", plane_count)]


def _name_plane_axes(plane_axes: Sequence[tuple[str, int]], sample_axis: str) -> tuple[dict[str, int], dict[str, Any]]:
    """Return the sizes of the leading axes, and metadata. Axes that `ImageData` lacks merge into Z, as `tiff_axes`."""
    names = [axis for axis, _ in plane_axes]
    unknown_indices = [index for index, axis in enumerate(names) if axis not in "TZC" or axis == sample_axis]
    if len(unknown_indices) == 1 and "Z" not in names:
        names[unknown_indices.pop()] = "Z"
    if unknown_indices or len(set(names)) < len(names):
        return {"Z": math.prod(size for _, size in plane_axes)}, {"tiff_axes": plane_axes}
    return {name: size for name, (_, size) in zip(names, plane_axes, strict=True)}, {}


def _attach_calibration(result: ImageData, series: TiffPageSeries) -> ImageData:
    """Add the spacing and channel names that tifffile reads from vendors' metadata, or that our description holds."""
    if series.kind in ("ome", "imagej", "uniform", *_UNSTRUCTURED_KINDS):
        return result
    spacing: dict[str, Spacing] = {}
    if series.kind == "shaped":
        names = series.attrs.get("channel_names")
        with contextlib.suppress(AttributeError, TypeError, ValueError):  # Another program's key of the same name.
            for axis, (step, unit) in series.attrs.get("axis_spacing", {}).items():
                spacing |= parse_spacing(axis, step, unit)
    else:
        names = series.coords["C"].tolist() if "C" in series.coords and series.coords["C"].dtype.kind == "U" else None
        units = (_DEFAULT_UNITS if series.kind == "mmstack" else {}) | series.coord_units
        for axis, step in series.coord_scales.items():
            if axis in units and (series.kind != "mmstack" or axis in "TZ" or "PixelSize_um" in series.attrs):
                spacing |= parse_spacing(axis, step, units[axis])
    if is_transposed_orientation(series.keyframe.tags.valueof("Orientation", 1)):
        spacing = {{"X": "Y", "Y": "X"}.get(axis, axis): value for axis, value in spacing.items()}
    if isinstance(names, list) and len(names) == result.sizes.get("C", 1):
        result = replace(result, channels=tuple(Channel(str(name)) for name in names))
    return replace(result, spacing={**result.spacing, **{axis: spacing[axis] for axis in "TZYX" if axis in spacing}})


class _ErrorCollector(logging.Handler):
    """Collects this thread's errors. tifffile logs corruption, and continues with the pages that it found."""

    def __init__(self) -> None:
        super().__init__(logging.ERROR)
        self._thread_id = threading.get_ident()
        self.messages: list[str] = []

    def emit(self, record: logging.LogRecord) -> None:
        message = record.getMessage()
        if record.thread == self._thread_id and "TiffTag" not in message:  # An invalid tag does not affect pixels.
            self.messages.append(message)


@contextlib.contextmanager
def _open_tiff(path: PathLike, omexml: str | None = None) -> Iterator[TiffFile]:
    """Open only this file. tifffile would open those that OME-XML references, and the siblings of an MMStack name."""
    tifffile.logger().addHandler(collector := _ErrorCollector())
    try:
        with (
            Path(path).open("rb") as stream,
            TiffFile(stream, name="input.tif", omexml=omexml, _multifile=False) as file,
        ):
            yield file
    finally:
        tifffile.logger().removeHandler(collector)
    if collector.messages:
        raise make_decode_error(path, collector.messages[0])
