"""Writing FITS files, with the source's headers and other extensions."""

import gzip
import io
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from astropy.io import fits

from patchprior._utils.errors import emit_warning
from patchprior.image.data import ImageData
from patchprior.image.metadata import IDENTITY_TRANSFORM
from patchprior.io.dimensions import arrange_axes
from patchprior.io.fits.extensions import get_property_name, is_image_hdu, is_uncertainty_hdu
from patchprior.io.fits.keywords import set_card_value, transform_coordinates, write_bayer_pattern
from patchprior.io.fits.reading import AXES_KEYWORD, GRID_KEYWORDS_PROPERTY, FitsMetadata, open_hdus
from patchprior.io.history import format_history

_DATA_DEPENDENT_KEYWORDS = "BZERO", "BSCALE", "BLANK", "DATAMIN", "DATAMAX", "CHECKSUM", "DATASUM"
_STALE_NAME_PREFIX = "INPUT_"


def write_file(path: Path, image_data: ImageData) -> set[str]:
    """Write one image HDU for each series. `.gz` compresses the file, and `.fz` each image, both without loss."""
    all_series = image_data.list_series()
    source: FitsMetadata | None = image_data.metadata.get("fits")
    other_hdus = source.other_hdus if source else {}
    empty_primary = b"" if 0 in other_hdus else fits.PrimaryHDU().header.tostring().encode()
    stored = {"fits", "bayer"}
    # Scaled and compressed extensions are copied as they are encoded.
    options = {"do_not_scale_image_data": True, "disable_image_compression": True}
    with open_hdus(io.BytesIO(empty_primary + b"".join(other_hdus.values())), **options) as source_hdus:
        indexed_hdus: list[tuple[Any, Any]] = list(
            zip(other_hdus, list(source_hdus)[bool(empty_primary) :], strict=True)
        )
        indexed_hdus = _select_other_hdus(indexed_hdus, all_series, stored)
        is_processed = any(series.history for series in all_series)
        renamed_names = _rename_uncertainty_hdus([hdu for _, hdu in indexed_hdus]) if is_processed else []
        for series in all_series:
            metadata = series.metadata.get("fits")
            index = metadata.hdu_index if metadata and metadata.other_hdus is other_hdus else math.inf
            indexed_hdus.append((index, _build_hdu(series, stored)))
        hdus = [hdu for _, hdu in sorted(indexed_hdus, key=lambda item: item[0])]
        _write_hdus(path, hdus, science_hdus=[hdu for _, hdu in indexed_hdus[-len(all_series) :]])
    if renamed_names:
        emit_warning(f"the input's uncertainties no longer apply, and are saved as {', '.join(renamed_names)}")
    return stored


def _select_other_hdus(
    indexed_hdus: Sequence[tuple[Any, Any]], all_series: Sequence[ImageData], stored: set[str]
) -> list[tuple[Any, Any]]:
    """Drop the images of a grid that has changed, and add the others to `stored`."""
    has_same_grid = all(
        series.transform == IDENTITY_TRANSFORM
        and series.metadata["fits"].shape[-2:] == (series.sizes["Y"], series.sizes["X"])
        for series in all_series
        if "fits" in series.metadata
    )
    if has_same_grid:
        stored.update(get_property_name(hdu, index) for index, hdu in indexed_hdus)
        return list(indexed_hdus)
    return [
        (index, fits.PrimaryHDU(header=hdu.header) if is_image_hdu(hdu) else hdu)
        for index, hdu in indexed_hdus
        if index == 0 or not is_image_hdu(hdu)
    ]


def _rename_uncertainty_hdus(hdus: Sequence[Any]) -> list[str]:
    """Rename the error, variance and weight maps, so that no pipeline applies them. Return the new names."""
    names = []
    for hdu in hdus:
        if is_image_hdu(hdu) and is_uncertainty_hdu(hdu) and not hdu.name.startswith(_STALE_NAME_PREFIX):
            set_card_value(hdu.header, "EXTNAME", _STALE_NAME_PREFIX + hdu.name)
            hdu.header.add_history("patchprior: describes the input; not valid for the processed values")
            hdu.header.remove("CHECKSUM", ignore_missing=True)
            names.append(hdu.name)
    return list(dict.fromkeys(names))


def _build_hdu(series: ImageData, stored: set[str]) -> Any:
    """Return an image extension, and add to `stored`."""
    source: FitsMetadata | None = series.metadata.get("fits")
    header = source.header.copy() if source else fits.Header()
    axes = "".join(axis for axis in series.axes if axis not in "YX" and series.sizes[axis] > 1) + "YX"
    data = np.array(arrange_axes(series.data, series.axes, axes))
    for keyword in (*_DATA_DEPENDENT_KEYWORDS, AXES_KEYWORD):
        header.remove(keyword, ignore_missing=True, remove_all=True)
    if series.valid_mask is not None and data.dtype.kind == "f":
        data[~arrange_axes(series.valid_mask, series.axes, axes)] = np.nan
        stored.add("valid_mask")
    has_source_axes = source is not None and AXES_KEYWORD not in source.header
    if source and has_source_axes and math.prod(source.shape[:-2]) == math.prod(data.shape[:-2]):
        data = data.reshape(*source.shape[:-2], *data.shape[-2:])
    elif len(axes) > 2:
        header[AXES_KEYWORD] = axes, "Time, Z, Channel, color Sample; slowest first"
    if axes == "SYX" and len(data) == 3:
        header.setdefault("CTYPE3", "RGB")
    if series.transform != IDENTITY_TRANSFORM:
        transform_coordinates(header, series.transform)
    else:
        stored.add(GRID_KEYWORDS_PROPERTY)
    if series.bayer or not {"C", "S"} & set(axes):
        write_bayer_pattern(header, series.bayer, series.sizes["Y"])
    if series.name and "EXTNAME" not in header:
        header["EXTNAME"] = "".join(filter(str.isprintable, series.name)).encode("ascii", "replace").decode()
    for line in format_history(series):
        header.add_history(line)
    return fits.ImageHDU(data, header)


def _write_hdus(path: Path, hdus: list[Any], science_hdus: Sequence[Any]) -> None:
    suffix = path.suffix.lower()
    if suffix == ".fz":
        hdus = [_compress_hdu(hdu) if hdu in science_hdus else hdu for hdu in hdus]
    if isinstance(hdus[0], fits.ImageHDU) and suffix != ".fz" and hdus[0] in science_hdus:
        hdus[0] = fits.PrimaryHDU(hdus[0].data, hdus[0].header)
    elif not isinstance(hdus[0], fits.PrimaryHDU):
        hdus.insert(0, fits.PrimaryHDU())
    with gzip.GzipFile(path, "wb", mtime=0) if suffix == ".gz" else path.open("wb") as file:
        fits.HDUList(hdus).writeto(file, output_verify="silentfix+ignore")


def _compress_hdu(hdu: Any) -> Any:
    """Compress tiles losslessly. Rice coding takes only integers of up to 32 bits."""
    is_rice = hdu.data.dtype.kind != "f" and hdu.data.dtype.itemsize <= 4
    compression = "RICE_1" if is_rice else "GZIP_2"
    return fits.CompImageHDU(hdu.data, hdu.header, compression_type=compression, quantize_level=0)
