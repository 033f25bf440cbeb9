"""An array that stays in its file, and is read one region at a time."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from patchprior._utils.errors import InputError
from patchprior._utils.tiling import TileSlices, plan_tiles
from patchprior._utils.typing import Array

MAX_SLAB_BYTES = 1 << 25
"""32 MiB: small beside the memory of denoising, and large enough to amortize the opening of files."""


@dataclass(frozen=True, eq=False)
class LazyArray:
    """A read-only array whose integer and slice indices return NumPy arrays.

    Unlike a memory map it keeps no pages resident, and unlike a Dask array the cost of an index does not grow with
    the array's size.
    """

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    read_region: Callable[[TileSlices], Array]
    """Returns the values in one nonempty slice of each axis. Each slice has a start and a stop, within bounds."""

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.shape)

    @property
    def size(self) -> int:
        """The number of values."""
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        """The size in memory."""
        return self.size * self.dtype.itemsize

    def __getitem__(self, index: int | slice | tuple[int | slice, ...]) -> Array:
        items = index if isinstance(index, tuple) else (index,)
        items += (slice(None),) * (self.ndim - len(items))
        selections = [range(length)[item] for length, item in zip(self.shape, items, strict=True)]
        spans = [item if isinstance(item, range) else range(item, item + 1) for item in selections]
        if not all(span and span.step == 1 for span in spans):
            raise InputError(f"index must select nonempty ranges with a step of 1; got {index}")
        values = np.asarray(self.read_region(tuple(slice(span.start, span.stop) for span in spans)), self.dtype)
        return values.reshape([len(item) for item in selections if isinstance(item, range)])

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        return np.asarray(self[()], dtype)

    def max(self) -> Any:
        """Return the maximum, reading one slab at a time."""
        return np.max([self[region].max() for region in plan_slabs(self.shape, self.dtype.itemsize)])


def plan_slabs(shape: tuple[int, ...], item_bytes: int) -> list[TileSlices]:
    """Partition `shape` into regions that are consecutive in row-major order: one item, or up to `MAX_SLAB_BYTES`."""
    max_item_count = MAX_SLAB_BYTES // item_bytes
    lengths = [max(max_item_count // math.prod(shape[axis + 1 :]), 1) for axis in range(len(shape))]
    return [tile.target for tile in plan_tiles(shape, lengths)] if shape else [()]
