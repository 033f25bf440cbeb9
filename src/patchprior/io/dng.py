"""The tags of a DNG file: copied from a DNG source, or derived from what LibRaw knows of another raw format.

Tag numbers are from Adobe's Digital Negative Specification, version 1.7.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import Any, Literal

import numpy as np
import tifffile

from patchprior._utils.errors import FileError
from patchprior._utils.paths import PathLike
from patchprior.image.data import ImageData
from patchprior.image.metadata import IDENTITY_TRANSFORM
from patchprior.io.decoding import make_unsupported_error, validate_declared_size
from patchprior.io.exif import embed_tiff_exif
from patchprior.io.signatures import CLASSIC_TIFF_SIGNATURES
from patchprior.io.xmp import build_xmp

type Tag = tuple[int, int, int, Any]
"""The number, field type, count and value, as in tifffile's `extratags`."""

_TYPE = tifffile.DATATYPE
_ORIENTATION = 274
_XMP = 700
_CFA_PATTERN_SIZE = 33421
_CFA_PATTERN = 33422
_DNG_VERSION = 50706
_UNIQUE_CAMERA_MODEL = 50708
_BLACK_LEVEL_PATTERN_SIZE = 50713
_BLACK_LEVEL = 50714
_WHITE_LEVEL = 50717
_DEFAULT_SCALE = 50718
_COLOR_MATRIX = 50721
_AS_SHOT_NEUTRAL = 50728
_CALIBRATION_ILLUMINANT = 50778
_LAST_DNG_TAG = 52555
_STALE_TAGS = {
    50712,  # LinearizationTable, which LibRaw applies.
    *(50781, 50972, 51111),  # The identifier and digests of the raw data.
    *(50828, 50973),  # The embedded original file, and its digest.
    50933,  # ExtraCameraProfiles, which holds offsets.
    *range(50966, 50972),  # The preview.
    *(50974, 50975, 52547, 52553, 52554, 52555),  # The data's layout and compression.
    *(50935, 51041),  # NoiseReductionApplied and NoiseProfile.
}
_RAW_PHOTOMETRICS = tifffile.PHOTOMETRIC.CFA, tifffile.PHOTOMETRIC.LINEAR_RAW
_D65 = 21  # Exif's LightSource code. LibRaw's matrices are for this illuminant.
_ORIENTATIONS = 1, 2, 4, 3, 5, 8, 6, 7  # By LibRaw's flip code.
_SRGB_TO_XYZ = np.array([[0.4124, 0.3576, 0.1805], [0.2126, 0.7152, 0.0722], [0.0193, 0.1192, 0.9505]])
"""From IEC 61966-2-1."""
_MAX_DENOMINATOR = 1_000_000


@dataclass(frozen=True)
class DngSource:
    """`metadata["camera raw"]`: all that a DNG needs besides the visible pixels."""

    tags: Sequence[Tag]
    byte_order: Literal["<", ">"]
    """Of the tag values that are packed bytes."""
    sensor: Any = None
    """The source's values, with the masked margins to which the tags' coordinates refer."""
    visible_area: tuple[slice, slice] = slice(None), slice(None)
    xmp: bytes = b""


def read_source(path: PathLike) -> DngSource | None:
    """Return the tags of a DNG, after validating its declared size, or `None` for another format."""
    with Path(path).open("rb") as stream:
        if stream.read(4) not in CLASSIC_TIFF_SIGNATURES:
            return None
        stream.seek(0)
        with tifffile.TiffFile(stream) as file:
            root = file.pages.first
            if _DNG_VERSION not in root.tags:
                return None
            pages: list[Any] = [root, *(root.pages or ())]
            raw_pages = [page for page in pages if page.photometric in _RAW_PHOTOMETRICS and not page.subfiletype]
            for page in raw_pages:
                validate_declared_size(path, 1, page.imagelength, page.imagewidth, page.samplesperpixel)
            if not raw_pages:
                return None
            if raw_pages[0].sampleformat == tifffile.SAMPLEFORMAT.IEEEFP:
                raise make_unsupported_error(path, "camera raw in floating point")
            tags: dict[int, Tag] = {}
            for tag in (*root.tags.values(), *raw_pages[0].tags.values()):
                is_dng_tag = _DNG_VERSION <= tag.code <= _LAST_DNG_TAG and tag.code not in _STALE_TAGS
                if is_dng_tag or tag.code in (_ORIENTATION, _CFA_PATTERN_SIZE, _CFA_PATTERN, _XMP):
                    stream.seek(tag.valueoffset)
                    value: Any = stream.read(tag.valuebytecount)
                    if tag.dtype in (_TYPE.RATIONAL, _TYPE.SRATIONAL):  # tifffile miscounts packed rationals.
                        value = np.frombuffer(value, file.byteorder + tag.dataformat[-1]).tolist()
                    tags[tag.code] = tag.code, tag.dtype, tag.count, value
            xmp = tags.pop(_XMP)[3] if _XMP in tags else b""
            return DngSource(list(tags.values()), file.byteorder, xmp=xmp)


def derive_tags(raw: Any, bayer: str | None) -> list[Tag]:
    """Return the tags with which the visible area of a `rawpy.RawPy` develops to the same colors."""
    sites = raw.raw_colors_visible[:2, :2].ravel()
    black_levels = [raw.black_level_per_channel[site] for site in sites]
    tags: list[Tag] = [
        (_ORIENTATION, _TYPE.SHORT, 1, _ORIENTATIONS[raw.sizes.flip]),
        (_DNG_VERSION, _TYPE.BYTE, 4, (1, 4, 0, 0)),
        (_UNIQUE_CAMERA_MODEL, _TYPE.ASCII, 0, "Camera raw"),
        (_BLACK_LEVEL_PATTERN_SIZE, _TYPE.SHORT, 2, (2, 2)),
        (_BLACK_LEVEL, _TYPE.LONG, 4, black_levels),
        (_WHITE_LEVEL, _TYPE.LONG, 1, raw.white_level),
        _pack_rationals(_DEFAULT_SCALE, _TYPE.RATIONAL, [raw.sizes.pixel_aspect, 1]),
    ]
    if bayer is None:
        return tags
    xyz_to_camera = raw.rgb_xyz_matrix[:3]
    daylight_gains = np.array(raw.daylight_whitebalance[:3])
    if not xyz_to_camera.any():  # LibRaw has no table entry for the camera, but the file may have a matrix to sRGB.
        camera_to_srgb = raw.color_matrix[:, :3] if raw.color_matrix.any() else np.eye(3)
        xyz_to_camera = np.linalg.inv(_SRGB_TO_XYZ @ camera_to_srgb * daylight_gains)
    gains = np.array(raw.camera_whitebalance[:3])
    gains = gains if gains.min() > 0 else daylight_gains
    return [
        *tags,
        (_CFA_PATTERN_SIZE, _TYPE.SHORT, 2, (2, 2)),
        (_CFA_PATTERN, _TYPE.BYTE, 4, ["RGB".index(color) for color in bayer]),
        _pack_rationals(_COLOR_MATRIX, _TYPE.SRATIONAL, xyz_to_camera.flat),
        _pack_rationals(_AS_SHOT_NEUTRAL, _TYPE.RATIONAL, gains[1] / gains),
        (_CALIBRATION_ILLUMINANT, _TYPE.SHORT, 1, _D65),
    ]


def _pack_rationals(code: int, field_type: int, values: Iterable[float]) -> Tag:
    ratios = [Fraction(float(value)).limit_denominator(_MAX_DENOMINATOR).as_integer_ratio() for value in values]
    return code, field_type, len(ratios), sum(ratios, ())


def write_dng(path: Path, image_data: ImageData) -> set[str]:
    """Write uncompressed 16-bit values, within the source's margins, and return the stored properties."""
    source: DngSource = image_data.metadata["camera raw"]
    sensor = source.sensor.copy()
    pixels = image_data.to_stack()[0]
    if image_data.transform != IDENTITY_TRANSFORM or pixels.shape != sensor[source.visible_area].shape:
        raise FileError(
            f".dng stores only the whole sensor, of shape {sensor[source.visible_area].shape}, "
            f"but the image has the shape {pixels.shape}; use .tif"
        )
    sensor[source.visible_area] = pixels
    xmp = build_xmp(image_data)
    tags = [*source.tags, *([(_XMP, _TYPE.BYTE, len(xmp), xmp)] if xmp else [])]
    tifffile.imwrite(
        path,
        sensor,
        byteorder=source.byte_order,
        photometric="rgb" if sensor.ndim == 3 else "minisblack",
        subfiletype=0,
        software="patchprior",
        metadata=None,
        extratags=[(*tag, True) for tag in tags],
    )
    with tifffile.TiffFile(path, mode="r+") as file:  # The writer does not know that linear raw has color samples.
        photometric = tifffile.PHOTOMETRIC.CFA if image_data.bayer else tifffile.PHOTOMETRIC.LINEAR_RAW
        file.pages.first.tags["PhotometricInterpretation"].overwrite(photometric)
    return {"camera raw", "bayer", "valid_mask", "xmp"} | embed_tiff_exif(path, image_data)
