"""The FITS keywords that depend on the pixel grid: coordinate systems and the Bayer pattern.

The keywords are edited in place (FITS 4.0, section 8). `astropy.wcs` would rewrite CD as PC, and its C parser crashes
on some malformed headers.
"""

import math
import re
from typing import Any, cast

from patchprior.image.metadata import BAYER_PATTERNS, BayerPattern, PixelTransform, shift_bayer_pattern

BAYER_KEYWORDS = "BAYERPAT", "XBAYROFF", "YBAYROFF"
_WCS_KEYWORD = re.compile(r"(?:CTYPE|CRPIX|CRVAL|CDELT|CD\d_|PC\d_)[12]([A-Z]?)")
_SIP_KEYWORD = re.compile(r"([AB])P?_(\d)_(\d)")
_UNTRANSFORMABLE_KEYWORD = re.compile(
    r"(CPDIS|CQDIS|CPERR|DP|DQ|D2IM[A-Z]*|CNPIX|AMD[XY]|PPO)\d*[A-Z]?(\..*)?|[AB]_DMAX|[A-Z]*SEC[A-Z]?"
)
"""Lookup-table distortions, plate solutions, and IRAF's pixel sections."""


def transform_coordinates(header: Any, transform: PixelTransform) -> None:
    """Update `header` for the cropped and zoomed grid. Remove the keywords that cannot be updated."""
    zooms = [transform.get_axis_transform(axis)[0] for axis in "XY"]
    system_keys = sorted({match[1] for keyword in header if (match := _WCS_KEYWORD.fullmatch(keyword))})
    for column, (axis, zoom) in enumerate(zip("XY", zooms, strict=True), 1):
        for key in system_keys:
            reference = _get_number(header, f"CRPIX{column}{key}", 0)
            set_card_value(header, f"CRPIX{column}{key}", transform.map_coordinate(axis, reference, first_center=1))
            _scale_matrix_column(header, key, column, 1 / zoom)
        _scale_number(header, f"{axis}PIXSZ", 1 / zoom)
        if f"LTV{column}" in header or f"LTM{column}_{column}" in header:  # IRAF's physical coordinates.
            offset = _get_number(header, f"LTV{column}", 0)
            set_card_value(header, f"LTV{column}", transform.map_coordinate(axis, offset, first_center=1))
            _scale_number(header, f"LTM{column}_{column}", zoom, default=1)
    for match in filter(None, map(_SIP_KEYWORD.fullmatch, list(header))):
        factor = zooms["AB".index(match[1])] / (zooms[0] ** int(match[2]) * zooms[1] ** int(match[3]))
        _scale_number(header, match[0], factor)
    for keyword in list_untransformable_keywords(header):
        header.remove(keyword, remove_all=True)


def list_untransformable_keywords(header: Any) -> list[str]:
    """Return the keywords that `transform_coordinates` removes."""
    return [
        keyword
        for keyword in dict.fromkeys(header)
        if _UNTRANSFORMABLE_KEYWORD.fullmatch(keyword) and ("SEC" not in keyword or str(header[keyword])[:1] == "[")
    ]


def _scale_matrix_column(header: Any, key: str, column: int, factor: float) -> None:
    """Scale one pixel axis's column of the linear transformation, in the notation that the header uses."""
    notations = {match[1] for keyword in header if (match := re.fullmatch(rf"(CD|PC)\d_\d{key}", keyword))}
    for notation in notations:
        for row in range(1, 10):
            _scale_number(header, f"{notation}{row}_{column}{key}", factor, default=notation == "PC" and row == column)
    if "PC" not in notations:  # With CROTA too, CDELT scales a column.
        _scale_number(header, f"CDELT{column}{key}", factor, default=not notations)


def _get_number(header: Any, keyword: str, default: float) -> float:
    """Return the value, or `default` if it is absent or not a finite number."""
    try:
        value = float(header.get(keyword))
    except TypeError, ValueError:
        return default
    return value if math.isfinite(value) else default


def set_card_value(header: Any, keyword: str, value: float | str) -> None:
    """Replace the card, since Astropy does not modify one that it cannot parse."""
    if keyword in header:
        index = header.index(keyword)
        comment = header.comments[index]
        del header[index]
        header.insert(index, (keyword, value, comment))
    else:
        header[keyword] = value


def _scale_number(header: Any, keyword: str, factor: float, default: float = 0) -> None:
    if value := _get_number(header, keyword, default):
        set_card_value(header, keyword, value * factor)


def read_bayer_pattern(header: Any, height: int) -> BayerPattern | None:
    """Return the pattern of the first two stored rows. BAYERPAT describes the top rows, at its offsets."""
    pattern = str(header.get("BAYERPAT", "")).strip().upper()
    offsets = [header.get(keyword, 0) for keyword in BAYER_KEYWORDS[1:]]
    if pattern not in BAYER_PATTERNS or not all(isinstance(offset, int | float) for offset in offsets):
        return None
    row_offset = int(offsets[1]) + (height - 1 if header.get("ROWORDER") == "BOTTOM-UP" else 0)
    return shift_bayer_pattern(cast(BayerPattern, pattern), int(offsets[0]), row_offset)


def write_bayer_pattern(header: Any, pattern: BayerPattern | None, height: int) -> None:
    """Change `header` so that `read_bayer_pattern` returns `pattern`."""
    if read_bayer_pattern(header, height) == pattern:
        return
    for keyword in BAYER_KEYWORDS:
        header.remove(keyword, ignore_missing=True)
    if pattern is not None:
        header["BAYERPAT"] = pattern
        header["BAYERPAT"] = read_bayer_pattern(header, height)  # The row flip is its own inverse.
