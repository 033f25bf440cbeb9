"""Files that may be compressed as a whole with gzip."""

import gzip
import zlib
from pathlib import Path
from typing import BinaryIO, cast

from patchprior._utils.paths import PathLike

_GZIP_SIGNATURE = b"\x1f\x8b"


def open_decompressed(path: PathLike) -> BinaryIO:
    """Open a file for reading, through gzip if it has that signature."""
    with Path(path).open("rb") as file:
        is_compressed = file.read(len(_GZIP_SIGNATURE)) == _GZIP_SIGNATURE
    return cast(BinaryIO, gzip.open(path)) if is_compressed else Path(path).open("rb")


def read_decompressed_header(path: Path, header: bytes) -> bytes:
    """Return `header`, or as many leading bytes of the contents if it starts a valid gzip stream."""
    if not header.startswith(_GZIP_SIGNATURE):
        return header
    try:
        with gzip.open(path) as file:
            return file.read(1024)
    except OSError, EOFError, zlib.error:
        return header
