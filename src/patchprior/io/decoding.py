"""What all readers share: size limits, the lazy-loading threshold, decode errors and orientation."""

import contextlib
import math
from collections.abc import Iterator, Sequence

from patchprior._utils.errors import FileError, PatchpriorError
from patchprior._utils.paths import PathLike, quote_path
from patchprior._utils.typing import Image

# The limits in docs/files.md.
MAX_PIXEL_COUNT = 1 << 30
MAX_PAGE_COUNT = 1 << 20
MAX_VALUE_COUNT = 1 << 33

MIN_LAZY_BYTES = 1 << 28
"""A reader returns a memory map or a Dask array from this size, 256 MiB, if its format allows."""
MAX_REASON_LENGTH = 200
"""In characters. A decoder's message may quote the file."""


def validate_declared_size(path: PathLike, page_count: int, height: int, width: int, channel_count: int = 1) -> None:
    """Raise `FileError` if a header declares an empty or oversized image. Readers call this before they decode."""
    checks = (
        (height * width, MAX_PIXEL_COUNT, "pixels"),
        (page_count, MAX_PAGE_COUNT, "pages"),
        (math.prod((page_count, height, width, channel_count)), MAX_VALUE_COUNT, "values"),
    )
    for count, limit, unit in checks:
        if count > limit:
            raise FileError(f"{quote_path(path)} declares {count:,} {unit}, over the limit of {limit:,}; split it")
        if count == 0:
            raise make_decode_error(path, f"it has no {unit}")


def validate_real_dtype(path: PathLike, array: Image) -> None:
    """Raise `FileError` unless a decoded array holds real numbers."""
    if array.dtype.kind not in "biuf":
        raise FileError(f"{quote_path(path)} holds {array.dtype} values; save it as real numbers")


def make_decode_error(path: PathLike, reason: object) -> FileError:
    """Return the error for a corrupt file, with the printable characters of the first line of `reason`."""
    detail = "".join(filter(str.isprintable, str(reason).partition("\n")[0]))[:MAX_REASON_LENGTH]
    return FileError(f"{quote_path(path)} is damaged or is not an image ({detail}); copy or export it again")


@contextlib.contextmanager
def convert_decode_errors(path: PathLike) -> Iterator[None]:
    """Raise `make_decode_error` in place of a decoder's exception, which may have any type on corrupt data."""
    try:
        yield
    except PatchpriorError, MemoryError:
        raise
    except Exception as error:
        raise make_decode_error(path, error) from error


def make_unsupported_error(path: PathLike, format_description: str) -> FileError:
    """Return the error for a file that may be intact, but that no reader decodes."""
    return FileError(f"{quote_path(path)} has an unsupported format ({format_description}); export it as TIFF or PNG")


def is_transposed_orientation(orientation: int) -> bool:
    """Return whether an Exif orientation swaps rows and columns."""
    return orientation in (5, 6, 7, 8)


def apply_orientation(stack: Image, orientation: int) -> Image:
    """Apply an Exif orientation, 1 to 8, to each plane of a stack."""
    if is_transposed_orientation(orientation):
        stack = stack.swapaxes(1, 2)
    row_step, column_step = _get_orientation_steps(orientation)
    return stack[:, ::row_step, ::column_step]


def locate_stored_region(region: Sequence[slice], shape: Sequence[int], orientation: int) -> list[slice]:
    """Return the stored rows and columns that `apply_orientation` maps to `region` of an upright plane of `shape`."""
    slices = [
        span if step == 1 else slice(length - span.stop, length - span.start)
        for span, length, step in zip(region, shape, _get_orientation_steps(orientation), strict=True)
    ]
    return slices[::-1] if is_transposed_orientation(orientation) else slices


def _get_orientation_steps(orientation: int) -> tuple[int, int]:
    return -1 if orientation in (3, 4, 7, 8) else 1, -1 if orientation in (2, 3, 6, 7) else 1
