"""The declared image sizes of HEIF and AVIF files."""

import re
import struct

from patchprior._utils.paths import PathLike
from patchprior.io.decoding import validate_declared_size

_SIZE_PROPERTY = re.compile(rb"\0\0\0\x14ispe\0\0\0\0(.{8})", re.DOTALL)
"""A whole `ispe` box (ISO/IEC 23008-12): its length, type, version and flags, then the width and height."""


def validate_item_sizes(path: PathLike, data: bytes) -> None:
    """Apply the size limits. The decoders would report an oversized image as a parse error."""
    for match in _SIZE_PROPERTY.finditer(data):
        width, height = struct.unpack(">II", match[1])
        validate_declared_size(path, 1, height, width)
