"""Images stacked into one array, in which a patch index is the flat offset of the patch's top left pixel."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from patchprior._utils.errors import InputError
from patchprior._utils.typing import Array, Planes
from patchprior.backends.cpu.jit import inline
from patchprior.backends.cpu.patch_extraction import copy_patches
from patchprior.backends.cpu.simd import LANES, Vector, iota, load, prefetch, reduce_sum, splat, where
from patchprior.backends.patch_corners import PatchCorners

MAX_PIXELS = 2**31 - 1


class PatchBuffer(NamedTuple):
    """The pixels and the patch settings of an atlas, in a form that kernels accept."""

    pixels: Array
    """`(C, rows * pitch)`."""
    pitch: int
    patch_size: int
    remove_mean: bool


class PatchAtlas:
    """The patches of several images with the same channel count."""

    def __init__(self, images: Sequence[Planes], patch_size: int, remove_mean: bool) -> None:
        self.shapes = np.array([planes.shape[1:] for planes in images])
        self.row_offsets = np.cumsum([0, *self.shapes[:, 0]])
        pitch = int(self.shapes[:, 1].max()) + LANES  # The padding allows a full vector load at any pixel.
        if self.row_offsets[-1] * pitch > MAX_PIXELS:
            raise InputError(
                f"the stacked sources have {self.row_offsets[-1] * pitch:,} pixels, which exceeds {MAX_PIXELS:,}; "
                "split them into several searches"
            )
        pixels = np.zeros((len(images[0]), self.row_offsets[-1], pitch), np.float32)
        for top, planes in zip(self.row_offsets, images, strict=False):
            pixels[:, top : top + planes.shape[1], : planes.shape[2]] = planes
        self.buffer = PatchBuffer(pixels.reshape(len(pixels), -1), pitch, int(patch_size), bool(remove_mean))
        self.grid_shapes = np.maximum(self.shapes - patch_size + 1, 0)
        """The number of patch rows and patch columns of each image."""
        self.patch_size = self.buffer.patch_size
        self.remove_mean = self.buffer.remove_mean

    def list_images(self) -> list[Planes]:
        """Return a `(C, H, W)` view of each image."""
        planes = self.buffer.pixels.reshape(len(self.buffer.pixels), -1, self.buffer.pitch)
        regions = zip(self.row_offsets, self.shapes, strict=False)
        return [planes[:, top : top + height, :width] for top, (height, width) in regions]

    def compute_mean_intensity(self) -> np.float32:
        """Return the mean over all images and channels."""
        pixels = self.buffer.pixels
        return np.float32(pixels.sum(dtype=float) / (len(pixels) * self.shapes.prod(axis=1).sum()))

    def list_patch_indices(self) -> Array:
        """Return the index of every patch."""
        grids = zip(self.row_offsets, self.grid_shapes, strict=False)
        return np.concatenate(
            [self.compute_grid_indices(top + np.arange(rows), np.arange(width)).ravel() for top, (rows, width) in grids]
        )

    def compute_grid_indices(self, rows: Array, columns: Array) -> Array:
        """Return the patch index for each combination of atlas `rows` and `columns`."""
        return np.asarray(np.add.outer(rows * self.buffer.pitch, columns), np.int32)

    def corners_to_indices(self, corners: PatchCorners, image_index: int | Array = 0) -> Array:
        """Return the patch indices of `corners` in the image `image_index`."""
        return np.asarray((self.row_offsets[image_index] + corners.tops) * self.buffer.pitch + corners.lefts, np.int32)

    def indices_to_positions(self, patch_indices: Array) -> Array:
        """Return the image index, top row and left column of each patch, along a new last axis."""
        rows, lefts = np.divmod(patch_indices, np.int32(self.buffer.pitch))
        image_indices = np.repeat(np.arange(len(self.shapes), dtype=np.int32), self.shapes[:, 0])[rows]
        return np.stack([image_indices, rows - self.row_offsets.astype(np.int32)[image_indices], lefts], axis=-1)

    def gather_patches(self, patch_indices: Array) -> Array:
        """Return the patches at `patch_indices` as `(n, C, patch_size**2)`."""
        pixels, pitch, patch_size, _ = self.buffer
        corners = PatchCorners(*np.divmod(patch_indices.astype(np.int64), pitch))
        return np.stack([copy_patches(plane.reshape(-1, pitch), corners, patch_size) for plane in pixels], 1)


@inline
def load_patch_row(buffer: PatchBuffer, channel: int, patch_index: int, row: int) -> Vector:
    """Return one row of a patch, with zeros in the lanes past its width."""
    return where(iota(0) < buffer.patch_size, load(buffer.pixels, channel, patch_index + row * buffer.pitch), 0.0)


@inline
def prefetch_patch(buffer: PatchBuffer, patch_index: int) -> None:
    """Prefetch the two cache lines that a vector load of each row of a patch reads."""
    last_index = buffer.pixels.shape[1] - LANES
    for channel in range(len(buffer.pixels)):
        for row in range(buffer.patch_size):
            prefetch(buffer.pixels, channel, patch_index + row * buffer.pitch)
            prefetch(buffer.pixels, channel, min(patch_index + row * buffer.pitch + LANES - 1, last_index))


@inline
def compute_patch_mean(buffer: PatchBuffer, channel: int, patch_index: int) -> np.float32:
    """Return the mean of one channel of a patch, or 0 if `buffer.remove_mean` is false."""
    total = splat(0.0)
    for row in range(buffer.patch_size if buffer.remove_mean else 0):
        total += load_patch_row(buffer, channel, patch_index, row)
    return np.float32(reduce_sum(total)) / np.float32(buffer.patch_size * buffer.patch_size)


@inline
def compute_patch_distance(queries: PatchBuffer, query_index: int, source: PatchBuffer, candidate_index: int) -> float:
    """Return the sum of squared differences of two patches, computed from the pixels."""
    total = splat(0.0)
    for channel in range(len(queries.pixels)):
        mean_difference = splat(
            compute_patch_mean(queries, channel, query_index) - compute_patch_mean(source, channel, candidate_index)
        )
        mean_difference = where(iota(0) < queries.patch_size, mean_difference, 0.0)
        for row in range(queries.patch_size):
            difference = (
                load_patch_row(queries, channel, query_index, row)
                - load_patch_row(source, channel, candidate_index, row)
                - mean_difference
            )
            total += difference * difference
    return reduce_sum(total)
