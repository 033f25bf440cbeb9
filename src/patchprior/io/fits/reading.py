"""Reading the science images of a FITS file."""

import contextlib
import io
import math
import warnings
from collections.abc import Iterator
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from astropy.io import fits

from patchprior._utils.paths import PathLike
from patchprior.image.data import ImageData, join_series
from patchprior.io.compression import open_decompressed
from patchprior.io.decoding import make_decode_error, make_unsupported_error
from patchprior.io.dimensions import validate_axis_sizes
from patchprior.io.fits.extensions import get_property_name, is_image_hdu, select_science_hdus
from patchprior.io.fits.keywords import list_untransformable_keywords, read_bayer_pattern

AXES_KEYWORD = "PPAXES"
"""Names the axes of an output, slowest first, as `ImageData.axes` does."""
GRID_KEYWORDS_PROPERTY = "FITS distortion tables and pixel sections"
_COLOR_KEYWORDS = "CTYPE3", "COLORSPC", "CSPACE"
"""The value RGB in one of these marks color planes. They are from Aladin, PixInsight and MaxIm DL."""
_PRINTABLE_BYTES = bytes(byte if 32 <= byte < 127 else 32 if byte < 32 else ord("?") for byte in range(256))
"""A translation to the characters that a header may hold (FITS 4.0, section 3.2)."""


class FitsMetadata(NamedTuple):
    """The type of `metadata["fits"]`."""

    header: Any
    shape: tuple[int, ...]
    hdu_index: int
    other_hdus: dict[int, bytes]
    """The encoded HDUs that are not science images, by index. A file's series share them."""


def read_file(path: PathLike) -> ImageData:
    """Read each science image as one series. An image with BSCALE or BLANK becomes floats, with NaN where blank."""
    contents, locations = _read_contents(path)
    with open_hdus(io.BytesIO(contents)) as hdus:
        for hdu in hdus:
            hdu.verify("silentfix+ignore")
        science_hdus = select_science_hdus(hdus)
        if not science_hdus:
            raise make_unsupported_error(path, "FITS without an image of two axes or more")
        other_hdus = {index: contents[locations[index]] for index, hdu in enumerate(hdus) if hdu not in science_hdus}
        names = [get_property_name(hdus[index], index) for index in other_hdus if is_image_hdu(hdus[index])]
        return join_series([_read_series(hdu, hdus.index(hdu), other_hdus, names) for hdu in science_hdus])


def _read_contents(path: PathLike) -> tuple[bytes, list[slice]]:
    """Apply the size limits, and return the decompressed file with printable headers, and the bytes of each HDU."""
    with open_decompressed(path) as stream, open_hdus(stream, disable_image_compression=True) as hdus:
        value_count = 0
        locations = []
        for hdu in hdus:
            prefix = "Z" if hdu.header.get("ZIMAGE") else ""
            shape = [hdu.header[f"{prefix}NAXIS{index + 1}"] for index in range(hdu.header[f"{prefix}NAXIS"])]
            if shape and all(shape):
                is_image = hdu.is_image or prefix
                sizes = {"S": max(hdu.size, 1)}
                if is_image:
                    sizes = {"X": shape[0], "Y": math.prod(shape[1:2]), "Z": math.prod(shape[2:])}
                value_count = validate_axis_sizes(path, sizes, value_count)
            location = hdu.fileinfo()
            locations.append((location["hdrLoc"], location["datLoc"], hdu.size, location["datSpan"]))
        stream.seek(0)
        contents = bytearray()
        for header_start, data_start, size, padded_size in locations:
            contents += stream.read(data_start - header_start).translate(_PRINTABLE_BYTES)
            contents += stream.read(padded_size)
            if len(contents) < data_start + size:
                raise make_decode_error(path, f"it ends at byte {len(contents):,} of {data_start + size:,}")
            contents += bytes(data_start + padded_size - len(contents))
        if stream.read(len(b"XTENSION")) == b"XTENSION":
            raise make_decode_error(path, f"the header of extension {len(locations)} is incomplete")
    return bytes(contents), [slice(start, data_start + span) for start, data_start, _, span in locations]


def _read_series(hdu: Any, hdu_index: int, other_hdus: dict[int, bytes], property_names: list[str]) -> ImageData:
    stored_header = hdu.header.copy()  # Astropy removes the scaling keywords when it applies them.
    data = np.array(hdu.data)
    metadata: dict[str, Any] = {"fits": FitsMetadata(stored_header, data.shape, hdu_index, other_hdus)}
    metadata |= dict.fromkeys(property_names, True)
    if list_untransformable_keywords(stored_header):
        metadata[GRID_KEYWORDS_PROPERTY] = True
    axes = str(stored_header.get(AXES_KEYWORD, ""))
    if not (axes.endswith("YX") and len(axes) == len(set(axes) & set("TZCYXS")) == data.ndim):
        data = data.reshape(-1, *data.shape[-2:])
        axes = _infer_axes(stored_header, len(data))
        data = data[0] if axes == "YX" else data
        if axes == "CYX":
            metadata["has_inferred_channels"] = True
    return ImageData(
        data,
        axes,
        bayer=None if {"C", "S"} & set(axes) else read_bayer_pattern(stored_header, data.shape[-2]),
        metadata=metadata,
        name=str(stored_header.get("EXTNAME", "")),
    )


def _infer_axes(header: Any, plane_count: int) -> str:
    """Return C for three unlabeled planes: most programs save color so, and channels never mix if they are not."""
    if plane_count == 1:
        return "YX"
    if plane_count == 3 and any(str(header.get(keyword)).upper() == "RGB" for keyword in _COLOR_KEYWORDS):
        return "SYX"
    axis_type = str(header.get("CTYPE3", "")).upper()
    if plane_count == 3 and not axis_type and "BAYERPAT" not in header:
        return "CYX"
    return "TYX" if axis_type in ("TIME", "UTC") else "ZYX"


@contextlib.contextmanager
def open_hdus(file: BinaryIO, **options: Any) -> Iterator[Any]:
    """Open a file object, since Astropy would download a path that resembles a URL. Nonstandard cards do not warn."""
    with warnings.catch_warnings(action="ignore"), fits.open(file, memmap=False, **options) as hdus:
        yield hdus
