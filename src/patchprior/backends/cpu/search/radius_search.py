"""Exhaustive search within a radius of each query, with one horizontally adjacent candidate in each lane."""

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros
from numpy.lib.stride_tricks import sliding_window_view

from patchprior._utils.typing import Array
from patchprior.backends.cpu.jit import inline, kernel
from patchprior.backends.cpu.memory import aligned_empty
from patchprior.backends.cpu.search.atlas import PatchAtlas, PatchBuffer, compute_patch_mean
from patchprior.backends.cpu.search.heap import EMPTY_ENTRY, pack_entry, replace_heap_top, unpack_distance
from patchprior.backends.cpu.simd import LANES, Vector, iota, load, pack_mask_bits, splat, store

_MAX_RADIUS = 1e9
"""In pixels. It replaces an infinite radius, which has no integer bounds."""


def compute_removed_means(atlas: PatchAtlas) -> Array:
    """Return the patch mean at each patch index, or zeros if `atlas.remove_mean` is false."""
    pixels, pitch, patch_size, remove_mean = atlas.buffer
    means = np.zeros_like(pixels)
    if remove_mean:
        row_means = sliding_window_view(pixels, patch_size, axis=1).mean(axis=-1)
        patch_means = sliding_window_view(row_means, (patch_size - 1) * pitch + 1, axis=1)[..., ::pitch].mean(axis=-1)
        means[:, : patch_means.shape[1]] = patch_means
    return means


def search_within_radius(
    source: PatchAtlas, means: Array, query_atlas: PatchAtlas, query_indices: Array, radii: Array, k: int, vicinity: int
) -> Array:
    """Return `(queries, k)` unsorted heap entries. `vicinity` is as for `search_tree`.

    In a source of a different size, the disk is centered on the same scene point.
    """
    neighbor_heaps = np.full((len(query_indices), k), EMPTY_ENTRY, np.int64)
    queries = query_atlas.buffer
    layout = source.row_offsets, source.grid_shapes, source.shapes / query_atlas.shapes[0]
    scratch = aligned_empty(len(queries.pixels) * queries.patch_size**2), aligned_empty(LANES)
    _search_disks(source.buffer, means, layout, queries, query_indices, radii, vicinity, scratch, neighbor_heaps)
    return neighbor_heaps


@kernel
def _search_disks(
    source: PatchBuffer,
    means: Array,
    layout: tuple[Array, Array, Array],
    queries: PatchBuffer,
    query_indices: Array,
    radii: Array,
    vicinity: int,
    scratch: tuple[Array, Array],
    neighbor_heaps: Array,
) -> None:
    """Insert the candidates of each query's disks into its row of `neighbor_heaps`."""
    row_offsets, grid_shapes, size_ratios = layout
    patch, distances = scratch
    half_size = queries.patch_size / 2
    for index in range(len(query_indices)):
        top, left = divmod(query_indices[index], queries.pitch)
        heap = neighbor_heaps[index]
        radius = min(radii[index], _MAX_RADIUS)
        _copy_patch(queries, query_indices[index], patch)
        for image_index in range(len(grid_shapes)):
            center_y = (top + half_size) * size_ratios[image_index, 0] - half_size
            center_x = (left + half_size) * size_ratios[image_index, 1] - half_size
            for y in range(
                max(int(np.ceil(center_y - radius)), 0), min(int(center_y + radius) + 1, grid_shapes[image_index, 0])
            ):
                squared_half_width = radius**2 - (y - center_y) ** 2
                if squared_half_width < 0:
                    continue
                half_width = np.sqrt(squared_half_width)
                row_start = (row_offsets[image_index] + y) * source.pitch
                stop = min(int(np.floor(center_x + half_width)) + 1, grid_shapes[image_index, 1])
                exclusion_distance = vicinity if image_index == 0 and abs(y - top) < vicinity else 0
                for x in range(max(int(np.ceil(center_x - half_width)), 0), stop, LANES):
                    candidate_distances = _compute_candidate_distances(source, means, row_start + x, patch)
                    is_candidate = (iota(x) < stop) & (abs(iota(x - left)) >= exclusion_distance)
                    lane_mask = pack_mask_bits(is_candidate & (candidate_distances < unpack_distance(heap[0])))
                    store(distances, 0, candidate_distances)
                    while lane_mask:
                        lane = trailing_zeros(lane_mask)
                        lane_mask &= lane_mask - 1
                        if distances[lane] < unpack_distance(heap[0]):
                            replace_heap_top(heap, len(heap), pack_entry(distances[lane], row_start + x + lane))


@inline
def _copy_patch(queries: PatchBuffer, patch_index: int, patch: Array) -> None:
    """Copy one patch into the flat array `patch`, with its channel means removed if `remove_mean` is set."""
    pixel_index = 0
    for channel in range(len(queries.pixels)):
        mean = compute_patch_mean(queries, channel, patch_index)
        for row in range(queries.patch_size):
            for column in range(queries.patch_size):
                patch[pixel_index] = queries.pixels[channel, patch_index + row * queries.pitch + column] - mean
                pixel_index += 1


@inline
def _compute_candidate_distances(source: PatchBuffer, means: Array, patch_index: int, patch: Array) -> Vector:
    """Return the distances from `patch` to the `LANES` candidates that start at `patch_index`."""
    total = splat(0.0)
    pixel_index = 0
    for channel in range(len(source.pixels)):
        mean = load(means, channel, patch_index)
        for row in range(source.patch_size):
            row_sum = splat(0.0)
            for column in range(source.patch_size):
                value = load(source.pixels, channel, patch_index + row * source.pitch + column)
                difference = value - mean - patch[np.uint64(pixel_index)]
                row_sum += difference * difference
                pixel_index += 1
            total += row_sum
    return total
