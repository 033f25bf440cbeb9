"""The coordinates by which backend operations address patches."""

from typing import NamedTuple

from patchprior._utils.typing import Array


class PatchCorners(NamedTuple):
    """The top rows and left columns of patches, in approximately row-major order."""

    tops: Array
    lefts: Array

    def select(self, indices: slice | Array) -> PatchCorners:
        """Return the corners at `indices`."""
        return PatchCorners(self.tops[indices], self.lefts[indices])
