"""Reading rectangles of a TIFF series on demand, from only the strips or tiles that they intersect."""

import itertools
import math
from array import array
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from tifffile import TiffFrame, TiffPage, TiffPageSeries

from patchprior._utils.parallelism import map_parallel
from patchprior._utils.paths import PathLike
from patchprior._utils.tiling import TileSlices
from patchprior._utils.typing import Array
from patchprior.image.lazy_array import LazyArray
from patchprior.io.decoding import (
    apply_orientation,
    convert_decode_errors,
    is_transposed_orientation,
    locate_stored_region,
)
from patchprior.io.tiff.geotiff import parse_nodata
from patchprior.io.tiff.photometric import convert_samples, requires_libtiff


def can_read_lazily(series: TiffPageSeries) -> bool:
    """Return whether `series` has several pages, each of which is one plane that needs no other data to decode."""
    page = series.keyframe
    page_count = series.size // page.size
    has_all_pages = series.dataoffset is not None or len(series) == page_count
    is_plain = not requires_libtiff(page) and parse_nodata(page) is None and series.transform is None
    return page_count > 1 and page.imagedepth == 1 and has_all_pages and is_plain


class LazyPlanes:
    """The upright, converted `(N, H, W, S)` planes of a series. It is created while the `TiffFile` is open."""

    def __init__(self, path: PathLike, series: TiffPageSeries) -> None:
        keyframe = series.keyframe
        self._path = Path(path)
        self._absolute_path = self._path.absolute()
        self._series = series
        self._orientation = keyframe.tags.valueof("Orientation", 1)
        self._data_offset = series.dataoffset
        # Contiguous data needs no pages, but tifffile has already loaded those of an OME series.
        self._pages = list(series) if self._data_offset is None or series.kind == "ome" else []
        for page in filter(None, self._pages):
            _prepare_page(page)
        pixel = convert_samples(np.zeros((1, 1, 1, keyframe.samplesperpixel), series.dtype), series)
        plane_shape = keyframe.shaped[2:4][:: -1 if is_transposed_orientation(self._orientation) else 1]
        self.shape = (series.size // keyframe.size, *plane_shape, pixel.shape[3])
        self._dtype = pixel.dtype

    def select_planes(self, plane_indices: Array) -> LazyArray:
        """Return the planes at `plane_indices`, with its axes first. A single sample has no axis."""

        def read_region(region: TileSlices) -> Array:
            indices = plane_indices[region[: plane_indices.ndim]].ravel()
            rows, columns, *samples = region[plane_indices.ndim :]
            shape = len(indices), rows.stop - rows.start, columns.stop - columns.start, self.shape[3]
            planes = np.empty(shape, self._dtype)

            def read_plane(index: int) -> None:
                planes[index] = self._read_plane(int(indices[index]), rows, columns)

            with convert_decode_errors(self._path):
                map_parallel(read_plane, range(len(indices)))
            selection: tuple[Any, ...] = ..., *samples
            return np.asarray(planes[selection])

        pixel_shape = self.shape[1:] if self.shape[3] > 1 else self.shape[1:3]
        return LazyArray((*plane_indices.shape, *pixel_shape), self._dtype, read_region)

    def _read_plane(self, index: int, rows: slice, columns: slice) -> Array:
        keyframe = self._series.keyframe
        rows, columns = locate_stored_region((rows, columns), self.shape[1:3], self._orientation)
        with self._absolute_path.open("rb") as stream:
            if self._data_offset is not None:
                samples = _read_rows(stream, keyframe, self._data_offset + index * keyframe.nbytes, rows)[:, :, columns]
            else:
                samples = _read_page(stream, self._pages[index], keyframe, rows, columns)
        stack = np.moveaxis(samples, 0, -1).reshape(1, *samples.shape[1:3], keyframe.samplesperpixel)
        plane: Array = apply_orientation(convert_samples(stack, self._series), self._orientation)[0]
        return plane


def _prepare_page(page: Any) -> None:
    """Create the decoder, which may read the file, and compact the segment table, whose entries take 40 bytes each."""
    _ = page.keyframe.decode  # tifffile caches it.
    if page.is_frame:
        page.dataoffsets = page.dataoffsets[:1] if page.is_final else array("Q", page.dataoffsets)
        page.databytecounts = page.databytecounts[:1] if page.is_final else array("Q", page.databytecounts)


def _read_page(
    stream: BinaryIO, page: TiffPage | TiffFrame | None, series_keyframe: TiffPage, rows: slice, columns: slice
) -> Array:
    """Return a rectangle as `(separate samples, H, W, interleaved samples)`. Missing data is zero."""
    keyframe = series_keyframe if page is None or page.keyframe is None else page.keyframe
    if page is not None and keyframe.is_final and page.dataoffsets[0]:
        return _read_rows(stream, keyframe, page.dataoffsets[0], rows)[:, :, columns]
    separate_count, _, height, width, interleaved_count = keyframe.shaped
    shape = separate_count, rows.stop - rows.start, columns.stop - columns.start, interleaved_count
    samples = np.zeros(shape, keyframe.dtype)
    if page is None or keyframe.is_final:
        return samples
    segment_height = keyframe.tilelength or keyframe.rowsperstrip
    segment_width = keyframe.tilewidth or width
    grid_shape = separate_count, math.ceil(height / segment_height), math.ceil(width / segment_width)
    for position in itertools.product(
        range(separate_count),
        range(rows.start // segment_height, math.ceil(rows.stop / segment_height)),
        range(columns.start // segment_width, math.ceil(columns.stop / segment_width)),
    ):
        index = int(np.ravel_multi_index(position, grid_shape))
        if not (page.dataoffsets[index] and page.databytecounts[index]):
            continue
        stream.seek(page.dataoffsets[index])
        segment: Any
        segment, (sample, _, top, left, _), _ = keyframe.decode(
            stream.read(page.databytecounts[index]), index, jpegtables=page.jpegtables, jpegheader=keyframe.jpegheader
        )
        visible = segment[0, max(rows.start - top, 0) : rows.stop - top]
        visible = visible[:, max(columns.start - left, 0) : columns.stop - left]
        target = samples[sample, max(top - rows.start, 0) :, max(left - columns.start, 0) :]
        target[: visible.shape[0], : visible.shape[1]] = visible
    return samples


def _read_rows(stream: BinaryIO, keyframe: TiffPage, page_offset: int, rows: slice) -> Array:
    """Return whole rows of an uncompressed page, in the layout of `_read_page`."""
    separate_count, _, height, width, interleaved_count = keyframe.shaped
    dtype = np.dtype(keyframe.dtype).newbyteorder(keyframe.parent.byteorder)
    samples = np.empty((separate_count, rows.stop - rows.start, width, interleaved_count), dtype)
    for sample, plane in enumerate(samples):
        stream.seek(page_offset + (sample * height + rows.start) * plane[0].nbytes)
        if stream.readinto(plane) != plane.nbytes:  # type: ignore[attr-defined]
            raise EOFError(f"it ends within the page at byte {page_offset:,}")
    return samples
