"""GeoTIFF's georeference, and GDAL's no-data value and mask."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from tifffile import DATATYPE, TiffPage, TiffTag

from patchprior._utils.tiling import TileSlices
from patchprior.image.data import ImageData
from patchprior.image.metadata import IDENTITY_TRANSFORM, PixelTransform

NODATA_TAG = 42113
_PIXEL_SCALE_TAG = 33550
_TIEPOINT_TAG = 33922
_TRANSFORMATION_TAG = 34264
_KEY_DIRECTORY_TAG = 34735
_GDAL_METADATA_TAG = 42112
_RPC_TAG = 50844
_GEOTIFF_TAGS = {
    *(_PIXEL_SCALE_TAG, _TIEPOINT_TAG, _TRANSFORMATION_TAG, _KEY_DIRECTORY_TAG, _GDAL_METADATA_TAG, _RPC_TAG),
    *(34736, 34737),  # The keys' floating-point and text parameters.
}
_RECORD_LENGTHS = {_PIXEL_SCALE_TAG: 3, _TIEPOINT_TAG: 6, _TRANSFORMATION_TAG: 16, _RPC_TAG: 92}
"""The tags that depend on the pixel grid, and the number of doubles in one record of each."""
_PIXEL_IS_POINT_KEY = 1025, 0, 1, 2
"""The entry of the key directory that puts raster coordinate 0 at the first pixel's center (OGC 19-008r4, B.2.2)."""
_RPC_INDICES = {"Y": (2, 7), "X": (3, 8)}
"""Of each axis's offset and scale in the RPC coefficients."""
_STATISTICS_ITEM = re.compile(rb'<Item name="STATISTICS_[^<]*</Item>')


def is_geotiff_tag(tag: TiffTag) -> bool:
    """Return whether a tag is a well-formed part of the georeference or of GDAL's metadata."""
    if tag.code in _RECORD_LENGTHS:
        return tag.dtype == DATATYPE.DOUBLE and tag.count > 0 and tag.count % _RECORD_LENGTHS[tag.code] == 0
    return tag.code in _GEOTIFF_TAGS


def parse_nodata(page: TiffPage) -> float | None:
    """Return the no-data value. An integer stays exact."""
    text = str(page.tags.valueof(NODATA_TAG)).strip()
    try:
        return int(text) if text.removeprefix("-").isdecimal() else float(text.replace(",", "."))
    except ValueError:
        return None


def read_valid_mask(stack: Any, page: TiffPage, skipped_pages: Sequence[TiffPage]) -> Any:
    """Return which values of `(N, H, W, S)` samples are valid, in a shape that broadcasts, or `None` if all are."""
    for mask_page in skipped_pages:
        if mask_page.is_mask and (len(stack), *mask_page.shape) == (1, *stack.shape[1:3]):
            return mask_page.asarray()[None, ..., None] != 0
    nodata = _cast_nodata(parse_nodata(page), stack.dtype)
    if nodata is None or (valid_mask := np.asarray(stack != nodata)).all():
        return None
    return valid_mask


def get_storable_nodata(series: ImageData) -> float | None:
    """Return the no-data value, if there is one and the dtype has it."""
    nodata: float | None = series.metadata.get("nodata")
    return None if _cast_nodata(nodata, series.data.dtype) is None else nodata


def fill_nodata(series: ImageData, region: TileSlices, values: Any) -> Any:
    """Return the `values` of `region` with any storable no-data value at exactly the invalid ones."""
    nodata = _cast_nodata(series.metadata.get("nodata"), series.data.dtype)
    if nodata is None:
        return values
    data = np.array(values)
    if series.valid_mask is not None or series.history:
        # A valid result that equals the no-data value becomes the adjacent value.
        direction = -1 if nodata > 0 else 1
        is_float = data.dtype.kind == "f"
        data[data == nodata] = np.nextafter(nodata, direction * np.inf) if is_float else int(nodata) + direction
    if series.valid_mask is not None:
        data[~np.asarray(series.valid_mask[region])] = nodata
    return data


def _cast_nodata(nodata: float | None, dtype: np.dtype[Any]) -> Any:
    """Return `nodata` as a scalar of `dtype`, or `None` if it is out of range."""
    if nodata is None or dtype.kind == "b":
        return None
    if dtype.kind == "f":
        with np.errstate(over="ignore"):
            value = dtype.type(nodata)
        return value if np.isfinite(value) == np.isfinite(float(nodata)) else None
    limits = np.iinfo(dtype)
    return dtype.type(nodata) if limits.min <= nodata <= limits.max and nodata == int(nodata) else None


def transform_geotiff_tags(tags: Mapping[int, Any], transform: PixelTransform) -> dict[int, Any]:
    """Return the tags for the cropped and zoomed grid, without GDAL's statistics of the old values."""
    values = {code: value for code, (_, _, value) in tags.items()}
    if isinstance(values.get(_GDAL_METADATA_TAG), bytes):
        values[_GDAL_METADATA_TAG] = _STATISTICS_ITEM.sub(b"", values[_GDAL_METADATA_TAG])
    if transform != IDENTITY_TRANSFORM:
        keys = np.ravel(values.get(_KEY_DIRECTORY_TAG, ())).tolist()
        is_point = any(tuple(keys[index : index + 4]) == _PIXEL_IS_POINT_KEY for index in range(4, len(keys), 4))
        for code in values.keys() & _RECORD_LENGTHS.keys():
            values[code] = _transform_numbers(code, values[code], transform, 0.0 if is_point else 0.5)
    return {code: (data_type, count, values[code]) for code, (data_type, count, _) in tags.items()}


def _transform_numbers(code: int, values: Any, transform: PixelTransform, first_center: float) -> tuple[float, ...]:
    numbers = np.array(values, float).ravel()
    for index, axis in enumerate("XY"):
        zoom, _ = transform.get_axis_transform(axis)
        if code == _PIXEL_SCALE_TAG:
            numbers[index] /= zoom
        elif code == _TIEPOINT_TAG:
            numbers[index::6] = [transform.map_coordinate(axis, value, first_center) for value in numbers[index::6]]
        elif code == _TRANSFORMATION_TAG:  # A row-major 4x4 matrix.
            numbers[index::4] /= zoom
            numbers[3::4] -= numbers[index::4] * transform.map_coordinate(axis, 0, first_center)
        else:
            offset_index, scale_index = _RPC_INDICES[axis]
            numbers[offset_index] = transform.map_coordinate(axis, numbers[offset_index])
            numbers[scale_index] *= zoom
    return tuple(numbers.tolist())
