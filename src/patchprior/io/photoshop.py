"""Photoshop's image resources, which hold IPTC. `metadata["iptc"]` is the contents of JPEG's APP13 segments."""

import itertools
from collections.abc import Iterator, Sequence

from patchprior._utils.arithmetic import round_up

_IDENTIFIER = b"Photoshop 3.0\0"
_MAX_PAYLOAD_BYTES = 2**16 - 3 - len(_IDENTIFIER)
"""A segment's capacity after its length field and the identifier."""
_STALE_RESOURCE_IDS = {
    *(0x0409, 0x040C),  # Thumbnails.
    *(0x0422, 0x0423, 0x0424),  # Copies of Exif and XMP, with their own orientation and thumbnails.
}
"""From Adobe's Photoshop File Formats Specification, "Image Resource IDs"."""


def parse_photoshop_segments(contents: Sequence[bytes]) -> list[bytes]:
    """Return APP13 segments without the resources that show the source's pixels. A resource may span segments."""
    payload = b"".join(content.removeprefix(_IDENTIFIER) for content in contents if content.startswith(_IDENTIFIER))
    blocks = (block for resource_id, block in _iterate_resources(payload) if resource_id not in _STALE_RESOURCE_IDS)
    parts = itertools.batched(b"".join(blocks), _MAX_PAYLOAD_BYTES, strict=False)
    return [_IDENTIFIER + bytes(part) for part in parts]


def _iterate_resources(payload: bytes) -> Iterator[tuple[int, bytes]]:
    """Yield the ID and the bytes of each complete block: a signature, the ID, and a padded name and data."""
    start = 0
    while start + 12 <= len(payload):
        size_offset = start + 6 + round_up(1 + payload[start + 6], 2)
        end = size_offset + 4 + int.from_bytes(payload[size_offset : size_offset + 4])
        if end > len(payload):
            return
        yield int.from_bytes(payload[start + 4 : start + 6]), payload[start:end] + bytes(end % 2)
        start = round_up(end, 2)
