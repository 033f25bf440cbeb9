"""Construction of a bounding-box tree over patches.

Patches are sorted in k-d order on their leading principal components, with every split at a power of two. The tree
is therefore implicit: `LEAF_SIZE` consecutive patches form a leaf, and `LANES` consecutive boxes form a node, whose
bounds are tested in one vector operation.
"""

import itertools
from typing import NamedTuple

import numpy as np

from patchprior._utils.arithmetic import round_up
from patchprior._utils.parallelism import map_parallel, split_range
from patchprior._utils.typing import Array
from patchprior.backends.cpu.jit import inline, kernel
from patchprior.backends.cpu.memory import aligned_empty
from patchprior.backends.cpu.search.atlas import PatchAtlas, PatchBuffer
from patchprior.backends.cpu.search.projection import compute_principal_axes, project_patch, project_to_vector
from patchprior.backends.cpu.simd import (
    LANES,
    from_bits,
    iota,
    load,
    maximum,
    minimum,
    prefetch,
    reduce_min,
    splat,
    store,
    to_bits,
    to_int,
    where,
)

LEAF_SIZE = 2 * LANES
DIMENSION_BLOCK = 8
"""Coordinates are stored, and summed before a check against the bound, in multiples of this."""
BOX_DIMENSIONS = 16
LOWER_BOUND = 0
UPPER_BOUND = 1
_INDEX_LANE = LANES - 1
"""During sorting, a patch is one vector, its record: the leading coordinates, then the patch index."""
_PATCHES_PER_TASK = 1 << 14


class SearchTree(NamedTuple):
    """The arrays of a tree, in a form that kernels accept."""

    axes: Array
    patch_indices: Array
    """In k-d order."""
    leaf_indices: Array
    """The leaf index for each patch index, or -1."""
    leaves: Array
    """`(leaves, dimensions * LEAF_SIZE)`, in dimension-major order. Unused lanes are infinite."""
    boxes: Array
    """`(nodes, BOX_DIMENSIONS, 2, LANES)`. The parents of leaves come first, and the root last."""
    first_child: Array
    """Each node's first child among the nodes, or -1 where its children are the leaves from `16 * node` on."""
    has_all_dimensions: bool
    """Whether the leaves hold every coordinate."""


def build_tree(atlas: PatchAtlas, max_dimensions: int | None) -> SearchTree:
    """Index every patch of `atlas` by up to `max_dimensions` principal components, or by all for `None`."""
    patch_indices = atlas.list_patch_indices()
    axes = compute_principal_axes(atlas, patch_indices, max_dimensions)
    axis_count = int(np.count_nonzero(axes.any(axis=0)))
    dimension_count = round_up(axis_count, DIMENSION_BLOCK)
    level_sizes = [-(-len(patch_indices) // LEAF_SIZE)]
    while len(level_sizes) == 1 or level_sizes[-1] > 1:
        level_sizes.append(-(-level_sizes[-1] // LANES))
    level_offsets = np.cumsum([0, *level_sizes[1:]])
    # The leaves reuse the storage of the sort records, which avoids the page faults of a second allocation.
    storage = aligned_empty(level_sizes[0] * LEAF_SIZE * max(dimension_count, LANES))
    _sort_patch_indices(atlas.buffer, axes, patch_indices, storage[: len(patch_indices) * LANES].reshape(-1, LANES))
    leaves = storage[: level_sizes[0] * LEAF_SIZE * dimension_count].reshape(level_sizes[0], -1)
    boxes = aligned_empty(int(level_offsets[-1]), min(BOX_DIMENSIONS, dimension_count), 2, LANES)
    boxes[:, :, LOWER_BOUND] = np.inf
    boxes[:, :, UPPER_BOUND] = -np.inf
    leaf_indices = np.full(atlas.buffer.pixels.shape[1], -1, np.int32)

    def fill_leaf_span(span: tuple[int, int]) -> None:
        _fill_leaves(
            atlas.buffer, axes, patch_indices, aligned_empty(axes.shape[1]), leaves, leaf_indices, boxes, *span
        )

    map_parallel(fill_leaf_span, split_range(len(leaves), _PATCHES_PER_TASK // LEAF_SIZE, LANES))
    first_child = np.full(len(boxes), -1, np.int64)
    for level_start, level_stop in itertools.pairwise(level_offsets[:-1]):
        parent, lane = np.divmod(np.arange(level_stop - level_start), LANES)
        boxes[level_stop + parent, :, LOWER_BOUND, lane] = boxes[level_start:level_stop, :, LOWER_BOUND].min(axis=-1)
        boxes[level_stop + parent, :, UPPER_BOUND, lane] = boxes[level_start:level_stop, :, UPPER_BOUND].max(axis=-1)
        first_child[level_stop + parent] = level_start + parent * LANES
    pixels, _, patch_size, remove_mean = atlas.buffer
    return SearchTree(
        axes,
        patch_indices,
        leaf_indices,
        leaves,
        boxes,
        first_child,
        axis_count == len(pixels) * (patch_size**2 - remove_mean),
    )


def _sort_patch_indices(buffer: PatchBuffer, axes: Array, patch_indices: Array, records: Array) -> None:
    """Sort `patch_indices` in place into k-d order, with `records` as scratch space."""
    map_parallel(
        lambda span: _fill_records(buffer, axes, patch_indices, records, *span),
        split_range(len(patch_indices), _PATCHES_PER_TASK),
    )
    segments = [records]
    while len(segments[0]) > max(_PATCHES_PER_TASK, len(records) // 32):
        segments = [half for halves in map_parallel(_split_records, segments) for half in halves if len(half)]
    map_parallel(lambda segment: _sort_kd(segment, LEAF_SIZE), segments)
    patch_indices[:] = records.view(np.int32)[:, _INDEX_LANE]


def _split_records(records: Array) -> list[Array]:
    """Apply the top-level k-d split to `records`, and return both subtrees as views."""
    split_index = max(1 << (len(records) - 1).bit_length() >> 1, LEAF_SIZE)
    _sort_kd(records, split_index)
    return np.split(records, [split_index])


@kernel
def _fill_records(
    buffer: PatchBuffer, axes: Array, patch_indices: Array, records: Array, start: int, stop: int
) -> None:
    """Write the sort records from `start` to `stop`."""
    for index in range(start, stop):
        record = project_to_vector(buffer, patch_indices[index], axes, 0)
        store(records, index, 0, where(iota(0) < _INDEX_LANE, record, from_bits(splat(patch_indices[index]))))


@kernel
def _sort_kd(records: Array, min_segment_length: int) -> None:
    """Split along the coordinate of maximum variance, depth first, down to `min_segment_length`, a power of two."""
    for start in range(0, len(records), min_segment_length):
        split_rank = (start & -start) // 2 if start else 1 << 30
        while split_rank >= min_segment_length:
            if start + split_rank < len(records):
                segment = records[start : start + 2 * split_rank]
                _quickselect(segment, split_rank, _find_max_variance_coordinate(segment))
            split_rank //= 2


@inline
def _find_max_variance_coordinate(segment: Array) -> int:
    """Return the coordinate with the largest variance in a strided sample of `segment`."""
    coordinate_sums = splat(0.0)
    sum_of_squares = splat(0.0)
    stride = len(segment) >> 8 | 1
    sample_count = 0
    for index in range(0, len(segment), stride):
        record = where(iota(0) < _INDEX_LANE, load(segment, index, 0), 0.0)
        coordinate_sums += record
        sum_of_squares += record * record
        sample_count += 1
    variance_bits = to_bits(maximum(sum_of_squares - coordinate_sums * coordinate_sums * (1 / sample_count), 0.0))
    return min(reduce_min((0 - (variance_bits >> 4)) << 4 | to_int(iota(0))) & (LANES - 1), _INDEX_LANE - 1)


@inline
def _quickselect(segment: Array, rank: int, coordinate: int) -> None:
    """Move the `rank` records with the smallest `coordinate` to the start of `segment`."""
    low = 0
    high = len(segment)
    while low < rank < high:
        pivot = _choose_pivot(segment[low:high], rank - low, coordinate)
        split_index = _partition_records(segment, low, high, coordinate, pivot)
        if split_index == low:  # The pivot is the minimum, so skip all the records that equal it.
            low = _partition_records(segment, low, high, coordinate, np.nextafter(pivot, np.float32(np.inf)))
        elif split_index <= rank:
            low = split_index
        else:
            high = split_index


@inline
def _choose_pivot(segment: Array, rank: int, coordinate: int) -> np.float32:
    """Estimate the value at `rank`. The sample grows with `segment`, whose partition passes exceed the cache."""
    sample_count = min(max(len(segment) >> 9, 3), len(segment), 127)
    stride = len(segment) // sample_count
    target_rank = rank * sample_count // len(segment)
    for candidate_index in range(0, sample_count * stride, stride):
        value = segment[candidate_index, coordinate]
        smaller_count = 0
        equal_count = 0
        for sample_index in range(0, sample_count * stride, stride):
            smaller_count += segment[np.uint64(sample_index), np.uint64(coordinate)] < value
            equal_count += segment[np.uint64(sample_index), np.uint64(coordinate)] == value
        if smaller_count <= target_rank < smaller_count + equal_count:
            break
    return np.float32(value)


@inline
def _partition_records(segment: Array, low: int, high: int, coordinate: int, pivot: np.float32) -> int:
    """Move the records below `pivot` to the start of `segment[low:high]`, without branches; return the boundary."""
    split_index = low
    for index in range(low, high):
        is_below_pivot = segment[np.uint64(index), np.uint64(coordinate)] < pivot
        record = load(segment, index, 0)
        store(segment, index, 0, load(segment, split_index, 0))
        store(segment, split_index, 0, record)
        split_index += is_below_pivot
    return split_index


@kernel
def _fill_leaves(
    buffer: PatchBuffer,
    axes: Array,
    patch_indices: Array,
    coordinates: Array,
    leaves: Array,
    leaf_indices: Array,
    boxes: Array,
    start: int,
    stop: int,
) -> None:
    """Write the coordinates, bounding boxes and `leaf_indices` of the leaves from `start` to `stop`."""
    dimension_count = leaves.shape[1] // LEAF_SIZE
    for leaf in range(start, stop):
        patch_count = min(len(patch_indices) - leaf * LEAF_SIZE, LEAF_SIZE)
        if patch_count < LEAF_SIZE:
            leaves[leaf] = np.inf
        for patch_index in patch_indices[(leaf + 1) * LEAF_SIZE : (leaf + 2) * LEAF_SIZE]:
            for row in range(buffer.patch_size):
                prefetch(buffer.pixels, 0, patch_index + row * buffer.pitch)
        lower_bounds = splat(np.inf)
        upper_bounds = splat(-np.inf)
        for slot in range(patch_count):
            leaf_indices[patch_indices[leaf * LEAF_SIZE + slot]] = leaf
            project_patch(buffer, patch_indices[leaf * LEAF_SIZE + slot], axes, coordinates)
            for dimension in range(dimension_count):
                leaves[np.uint64(leaf), np.uint64(dimension * LEAF_SIZE + slot)] = coordinates[dimension]
            lower_bounds = minimum(lower_bounds, load(coordinates, 0))
            upper_bounds = maximum(upper_bounds, load(coordinates, 0))
        for bound_index, bound in (LOWER_BOUND, lower_bounds), (UPPER_BOUND, upper_bounds):
            store(coordinates, 0, bound)
            for dimension in range(boxes.shape[1]):
                boxes[leaf // LANES, dimension, bound_index, leaf % LANES] = coordinates[dimension]
