"""The registry of image formats. A new format is one entry in `FORMATS` and one module that is a `FormatModule`."""

import importlib
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import Protocol, cast

from patchprior._utils.errors import FileError
from patchprior._utils.extras import require_extra
from patchprior._utils.paths import PathLike, quote_path
from patchprior.image.data import ImageData
from patchprior.image.metadata import IDENTITY_TRANSFORM
from patchprior.io import signatures

HEADER_BYTES = 1024
"""The length of the prefix that signatures are matched against."""


class FormatModule(Protocol):
    """The functions of a module in `patchprior.io`. A read-only format omits `write_file`."""

    def read_file(self, path: PathLike) -> ImageData:
        """Return all series, upright, with all that `write_file` needs. Call `validate_declared_size` first."""

    def write_file(self, path: Path, image_data: ImageData) -> set[str]:
        """Write to a temporary path with the final file name, and return the `list_properties` that were stored."""


class StreamingFormatModule(FormatModule, Protocol):
    """The functions of a format that `supports_streaming`. Its `write_file` accepts `LazyArray` data."""

    def read_file(self, path: PathLike, min_lazy_bytes: float = ...) -> ImageData:
        """Return `LazyArray` data, to which `MAX_VALUE_COUNT` does not apply, if all series total `min_lazy_bytes`."""


@dataclass(frozen=True)
class OutputLimits:
    """The pixel data that a format stores without loss."""

    dtypes: tuple[str, ...]
    sample_counts: tuple[int, ...] | None = None
    """The numbers of color samples, including alpha. `None` allows any number, and independent channels."""
    _: KW_ONLY
    max_side_length: int = 2**31 - 1
    supports_stacks: bool = False
    supports_series: bool = False
    supports_animations: bool = False
    requires_camera_raw: bool = False
    """Whether it stores only the uncropped sensor data of a raw file."""

    def can_store(self, image_data: ImageData) -> bool:
        """Return whether every value of every series fits."""
        if image_data.other_series:
            return self.supports_series and all(map(self.can_store, image_data.list_series()))
        if self.requires_camera_raw and not (
            "camera raw" in image_data.metadata and image_data.transform == IDENTITY_TRANSFORM
        ):
            return False
        animation = image_data.metadata.get("animation") if self.supports_animations else None
        has_supported_channels = self.sample_counts is None or (
            image_data.channel_count in self.sample_counts and not image_data.has_independent_channels()
        )
        return (
            has_supported_channels
            and image_data.data.dtype.name in self.dtypes
            and max(image_data.sizes["Y"], image_data.sizes["X"]) <= self.max_side_length
            and (self.supports_stacks or image_data.plane_count == (len(animation.durations) if animation else 1))
        )


@dataclass(frozen=True)
class ImageFormat:
    """How to recognize a format, which module implements it, and what it can store."""

    name: str
    module_name: str
    suffixes: tuple[str, ...]
    """In lowercase. They may be compound, as `.ome.tif` is; the longest match wins."""
    output_limits: OutputLimits | None = None
    """`None` for a read-only format."""
    _: KW_ONLY
    signatures: tuple[bytes, ...] = ()
    is_match: Callable[[Path, bytes], bool] = lambda _path, _header: False
    """Recognizes a file by its path and header, where no signature suffices."""
    lossless_suffix: str = ".png"
    """The preferred output for a result that was read from this format."""
    supports_streaming: bool = False
    """Whether the module is a `StreamingFormatModule`."""
    extra: tuple[str, str] | None = None
    """The extra that the module needs, and the package that the extra installs."""

    def validate_installed(self) -> None:
        """Raise `PatchpriorError`, with the install command, if the format's extra is missing."""
        if self.extra is not None:
            extra_name, package_name = self.extra
            require_extra(extra_name, f"the {self.name} format", package_name)

    def load_module(self) -> FormatModule:
        """Import the implementation on first use, since the format libraries take half a second together."""
        self.validate_installed()
        return cast(FormatModule, importlib.import_module(f"patchprior.io.{self.module_name}"))


_UINT8 = ("uint8",)
_UINT8_AND_16 = "uint8", "uint16"
_FITS_DTYPES = "uint8", "int8", "uint16", "int16", "uint32", "int32", "uint64", "int64", "float32", "float64"
_ANY_STACK = OutputLimits((*_FITS_DTYPES, "float16"), supports_stacks=True)
_ANY_SERIES = OutputLimits(_ANY_STACK.dtypes, supports_stacks=True, supports_series=True)
_OME_DTYPES = "uint8", "int8", "uint16", "int16", "uint32", "int32", "float32", "float64"

ZARR_FORMAT = ImageFormat(
    "OME-Zarr",
    "ome_zarr",
    (".zarr",),
    _ANY_SERIES,
    lossless_suffix=".zarr",
    supports_streaming=True,
    extra=("zarr", "zarr"),
)
"""The only format whose image is a directory."""
FALLBACK_FORMAT = ImageFormat(
    "Other",
    "openimageio",
    (".cin", ".dds", ".dpx", ".hdr", ".j2k", ".jp2", ".jxl", ".pbm", ".pfm", ".pnm", ".psd", ".sgi", ".tga"),
)
"""Reads each file that matches no signature. OpenImageIO detects its own formats."""
FORMATS = (
    ImageFormat(
        "PNG",
        "png",
        (".png", ".apng"),
        OutputLimits(_UINT8_AND_16, (1, 2, 3, 4), max_side_length=10**6, supports_animations=True),
        signatures=(b"\x89PNG\r\n\x1a\n",),
    ),
    ImageFormat(
        "Camera raw",
        "camera_raw",
        signatures.RAW_SUFFIXES,
        is_match=signatures.is_camera_raw,
        lossless_suffix=".dng",
        extra=("raw", "rawpy"),
    ),
    ImageFormat("DNG", "camera_raw", (".dng",), OutputLimits(("uint16",), (1, 3), requires_camera_raw=True)),
    ImageFormat(
        "TIFF",
        "tiff",
        (".tif", ".tiff"),
        _ANY_SERIES,
        signatures=(*signatures.CLASSIC_TIFF_SIGNATURES, b"II+\0", b"MM\0+"),
        lossless_suffix=".tif",
        supports_streaming=True,
    ),
    ImageFormat(
        "OME-TIFF",
        "tiff",
        (".ome.tif", ".ome.tiff"),
        OutputLimits(_OME_DTYPES, supports_stacks=True, supports_series=True),
        supports_streaming=True,
    ),
    ImageFormat(
        "CZI", "czi", (".czi",), signatures=(b"ZISRAWFILE",), lossless_suffix=".ome.tif", extra=("czi", "czifile")
    ),
    ImageFormat("ND2", "nd2", (".nd2",), is_match=signatures.is_nd2, lossless_suffix=".ome.tif", extra=("nd2", "nd2")),
    ImageFormat(
        "LIF", "lif", (".lif",), is_match=signatures.is_lif, lossless_suffix=".ome.tif", extra=("lif", "liffile")
    ),
    ZARR_FORMAT,
    ImageFormat("NumPy", "npy", (".npy",), _ANY_STACK, signatures=(b"\x93NUMPY",), lossless_suffix=".npy"),
    ImageFormat(
        "FITS",
        "fits",
        (".fits", ".fit", ".fts", ".fits.gz", ".fit.gz", ".fts.gz", ".fz"),
        OutputLimits(_FITS_DTYPES, supports_stacks=True, supports_series=True),
        is_match=signatures.is_fits,
        lossless_suffix=".fits",
    ),
    ImageFormat(
        "JPEG",
        "jpeg",
        (".jpg", ".jpeg", ".jfif"),
        OutputLimits(_UINT8, (1, 3), max_side_length=65500),
        signatures=(b"\xff\xd8\xff",),
    ),
    ImageFormat(
        "AVIF",
        "avif",
        (".avif",),
        OutputLimits(_UINT8_AND_16, (1, 3, 4), max_side_length=32768, supports_animations=True),
        is_match=signatures.is_avif,
    ),
    ImageFormat(
        "HEIF",
        "heif",
        (".heic", ".heif", ".hif"),
        OutputLimits(_UINT8_AND_16, (1, 3, 4), max_side_length=16384, supports_series=True),
        is_match=signatures.is_heif,
        extra=("heif", "pillow_heif"),
    ),
    ImageFormat(
        "OpenEXR",
        "exr",
        (".exr",),
        OutputLimits(("float16", "float32"), supports_series=True),
        signatures=(b"v/1\x01",),
        lossless_suffix=".exr",
    ),
    ImageFormat(
        "WebP",
        "webp",
        (".webp",),
        OutputLimits(_UINT8, (3, 4), max_side_length=16383, supports_animations=True),
        is_match=signatures.is_webp,
    ),
    ImageFormat("GIF", "gif", (".gif",), signatures=(b"GIF87a", b"GIF89a")),
    ImageFormat("BMP", "openimageio", (".bmp",), OutputLimits(_UINT8, (1, 3), max_side_length=32767)),
    ImageFormat("PGM", "openimageio", (".pgm",), OutputLimits(_UINT8_AND_16, (1,), max_side_length=65535)),
    ImageFormat("PPM", "openimageio", (".ppm",), OutputLimits(_UINT8_AND_16, (3,), max_side_length=65535)),
    # The signatures of these two are not at the start, where they could be pixels of a format above.
    ImageFormat(
        "MRC",
        "mrc",
        (".mrc", ".mrcs", ".map", ".mrc.gz", ".map.gz"),
        OutputLimits(("int8", "int16", "uint16", "float16", "float32"), (1,), supports_stacks=True),
        is_match=signatures.is_mrc,
        lossless_suffix=".mrc",
    ),
    ImageFormat(
        "NIfTI",
        "nifti",
        (".nii", ".nii.gz"),
        OutputLimits(_FITS_DTYPES, supports_stacks=True),
        is_match=signatures.is_nifti,
        lossless_suffix=".nii",
        extra=("nifti", "nibabel"),
    ),
    FALLBACK_FORMAT,
)
INPUT_SUFFIXES = tuple(sorted(suffix for image_format in FORMATS for suffix in image_format.suffixes))
OUTPUT_FORMATS = {
    suffix: image_format for image_format in FORMATS if image_format.output_limits for suffix in image_format.suffixes
}


def detect_format(path: PathLike) -> ImageFormat:
    """Return the first format whose signature the file has, regardless of its name."""
    if signatures.is_zarr_store(Path(path)):
        return ZARR_FORMAT
    if not Path(path).is_file():
        problem = "is not a file" if Path(path).exists() else "does not exist"
        raise FileError(f"{quote_path(path)} {problem}; check the path")
    try:
        with Path(path).open("rb") as file:
            header = file.read(HEADER_BYTES)
    except OSError as error:
        raise FileError(f"cannot read {quote_path(path)}: {error.strerror}; check its permissions") from error
    for image_format in FORMATS:
        has_signature = header.startswith(image_format.signatures)
        if has_signature or image_format.is_match(Path(path), header):
            return image_format
    return FALLBACK_FORMAT


def find_output_suffix(path: PathLike) -> str | None:
    """Return the longest key of `OUTPUT_FORMATS` that ends the file name."""
    filename = Path(path).name.lower()
    return max((suffix for suffix in OUTPUT_FORMATS if filename.endswith(suffix)), key=len, default=None)
