"""The classification of a FITS file's header and data units (HDUs) as science, uncertainty or other data."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

_UNCERTAINTY_WORDS = {
    *("ERR", "ERROR", "ERRS", "ERRORS", "UNC", "UNCERT", "UNCERTAINTY", "SIG", "SIGMA", "STD", "STDDEV", "RMS"),
    *("NOISE", "VAR", "VARIANCE", "IVAR", "INVVAR", "STAT", "WHT", "WGT", "WEIGHT", "WEIGHTS"),
}
_AUXILIARY_WORDS = {
    *("DQ", "PIXELDQ", "GROUPDQ", "QUAL", "QUALITY", "MASK", "MSK", "BPM", "FLAG", "FLAGS", "SEG", "SEGMAP", "CTX"),
    *("CON", "SAMP", "TIME", "EXP", "EXPOSURE", "EXPMAP", "COV", "COVERAGE", "AREA", "PSF", "BKG", "BACKGROUND"),
    *("SKY", "MODEL", "WAVE", "WAVELENGTH", "WCSDVARR", "IMARR", "APERTURE"),
}
"""The words with which observatories' pipelines name the images that are not science."""
_TYPE_KEYWORDS = "EXTNAME", "EXTTYPE", "HDUCLAS2"
_MAX_MASK_VALUE_COUNT = 16
"""The most distinct values in an image that is taken for a mask."""


def select_science_hdus(hdus: Sequence[Any]) -> list[Any]:
    """Return the images named SCI, or else the first science image and those that resemble it."""
    images = [hdu for hdu in hdus if hdu.is_image and len(hdu.shape) >= 2 and all(hdu.shape)]
    candidates = [hdu for hdu in images if not _get_words(hdu) & (_UNCERTAINTY_WORDS | _AUXILIARY_WORDS)] or images[:1]
    if named_hdus := [hdu for hdu in candidates if _get_words(hdu) & {"SCI", "SCIENCE"}]:
        return named_hdus
    return [hdu for hdu in candidates if hdu is candidates[0] or _is_same_kind(hdu, candidates[0])]


def is_uncertainty_hdu(hdu: Any) -> bool:
    """Return whether an image holds errors, variances or weights."""
    return bool(_get_words(hdu) & _UNCERTAINTY_WORDS)


def is_image_hdu(hdu: Any) -> bool:
    """Return whether an HDU holds an image of two axes or more, which may still be tile-compressed."""
    return bool(hdu.header.get("ZIMAGE") or (hdu.is_image and len(hdu.shape) >= 2))


def get_property_name(hdu: Any, index: int) -> str:
    """Return the key of `metadata` under which the loss of an image that is not science is reported."""
    return f"FITS extension {hdu.header.get('EXTNAME', index)}"


def _get_words(hdu: Any) -> set[str]:
    return set(re.findall("[A-Z]+", " ".join(str(hdu.header.get(keyword, "")) for keyword in _TYPE_KEYWORDS).upper()))


def _is_same_kind(hdu: Any, first_hdu: Any) -> bool:
    """Return whether `hdu` has the name of `first_hdu` up to digits, or else its pixel type and is not a mask."""
    if _get_words(hdu) and _get_words(hdu) == _get_words(first_hdu):
        return True
    has_same_type = hdu.data.dtype.name == first_hdu.data.dtype.name
    return has_same_type and (not _has_few_values(hdu.data) or _has_few_values(first_hdu.data))


def _has_few_values(data: Any) -> bool:
    return len(np.unique(data)) <= _MAX_MASK_VALUE_COUNT
