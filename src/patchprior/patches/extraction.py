"""Extraction of the patches of one plane as matrix rows, and their aggregation by weighted averaging."""

from collections.abc import Callable

import numpy as np

from patchprior._utils.typing import Array
from patchprior.backends.cpu.patch_extraction import copy_patches, overlap_add_patches
from patchprior.backends.patch_corners import PatchCorners

__all__ = [
    "PatchCorners",
    "average_patches",
    "extract_patches",
    "make_gaussian_window",
    "make_grid_coordinates",
    "make_grid_corners",
    "map_patches",
    "sample_random_corners",
]


def make_grid_coordinates(shape: tuple[int, ...], patch_size: int, stride: int) -> tuple[Array, Array]:
    """Return the tops and the lefts of a regular grid, extended so that it covers the last row and column."""
    tops, lefts = (np.union1d(np.arange(0, length - patch_size + 1, stride), length - patch_size) for length in shape)
    return tops, lefts


def make_grid_corners(shape: tuple[int, ...], patch_size: int, stride: int = 1) -> PatchCorners:
    """Return the corner of every patch on the grid of `make_grid_coordinates`."""
    tops, lefts = make_grid_coordinates(shape, patch_size, stride)
    return PatchCorners(np.repeat(tops, len(lefts)), np.tile(lefts, len(tops)))


def sample_random_corners(
    shape: tuple[int, ...], patch_size: int, patch_count: int, rng: np.random.Generator
) -> PatchCorners:
    """Sample `patch_count` corners without replacement, or all corners if there are fewer."""
    row_count, column_count = (length - patch_size + 1 for length in shape)
    population_size = row_count * column_count
    flat_indices = np.sort(rng.choice(population_size, min(patch_count, population_size), replace=False))
    return PatchCorners(*np.divmod(flat_indices, column_count))


def extract_patches(
    plane: Array, corners: PatchCorners, patch_size: int, remove_mean: bool = True
) -> tuple[Array, Array]:
    """Return the `(n, patch_size ** 2)` patches and the `(n, 1)` subtracted means, which are 0 unless `remove_mean`."""
    patches = copy_patches(plane, corners, patch_size)
    means = np.zeros((len(patches), 1), np.float32)
    if remove_mean:
        means[:, 0] = np.einsum("np->n", patches) / patch_size**2
        patches -= means
    return patches, means


def make_gaussian_window(patch_size: int, standard_deviation: float) -> Array:
    """Return Gaussian aggregation weights. A patch estimate is more accurate at its center than at its border."""
    profile = np.exp(-0.5 * ((np.arange(patch_size) - (patch_size - 1) / 2) / standard_deviation) ** 2)
    return np.outer(profile, profile).astype(np.float32)


def average_patches(
    background: Array, corners: PatchCorners, window: Array, compute_patches: Callable[[slice], Array]
) -> Array:
    """Average overlapping patches, weighted by `window`. Uncovered pixels are copied from `background`.

    `compute_patches` returns the patches for a slice of `corners`, and is called from several threads.
    """
    return overlap_add_patches(background, corners, window, compute_patches)


def map_patches(
    plane: Array,
    corners: PatchCorners,
    patch_size: int,
    transform_patches: Callable[[Array], Array],
    window: Array | None = None,
) -> Array:
    """Apply `transform_patches` to the zero-mean patches, restore their means, and average them.

    If `window` is smaller than the patch, `transform_patches` returns only the central region of that size.
    """
    plane = np.require(plane, np.float32, ["C", "W"])
    window = np.ones((patch_size, patch_size), np.float32) if window is None else window
    inset = (patch_size - len(window)) // 2

    def compute_patches(batch: slice) -> Array:
        patches, means = extract_patches(plane, corners.select(batch), patch_size)
        return np.asarray(transform_patches(patches) + means)

    return average_patches(plane, PatchCorners(corners.tops + inset, corners.lefts + inset), window, compute_patches)
