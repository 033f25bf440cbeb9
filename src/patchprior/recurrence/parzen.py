"""Parzen sums over concentric disks: the number of good neighbors of a patch within each distance."""

import numpy as np

from patchprior._utils.parallelism import map_parallel, split_range
from patchprior._utils.typing import Array
from patchprior.backends.cpu.search.atlas import PatchAtlas
from patchprior.backends.cpu.search.disk_sums import compute_disk_sums
from patchprior.patches.extraction import PatchCorners, extract_patches
from patchprior.recurrence.intensity import PATCH_SIZE

DENSE_ROW_DISTANCE = 16
"""A sampled sum reads every row within this many pixels, every second row within twice as many, and so on."""
# Batch sizes, in queries, that give the threads tasks of similar duration. They do not affect the result.
_MAX_SMALL_RADIUS = 50
_SMALL_RADIUS_BATCH_SIZE = 1024
_LARGE_RADIUS_BATCH_SIZE = 64


def compute_parzen_sums(
    image: Array, corners: PatchCorners, source: Array, radii: Array, bandwidth: float, rng: np.random.Generator | None
) -> tuple[Array, Array]:
    """Return `sum(exp(-MSE / (2 bandwidth^2)))` over the patches of `source` within each radius, and their count.

    Both are `(patches, radii)`. If `source is image`, each patch excludes itself; in a downscaled `source` the disks
    are centered on the same scene point. With `rng`, distant rows are sampled, and the sums are unbiased estimates.
    """
    atlas = PatchAtlas([source[None]], PATCH_SIZE, remove_mean=False)
    query_count = len(corners.tops)
    size_ratios = np.divide(source.shape, image.shape)
    scaled_corners = (np.transpose(corners) + PATCH_SIZE / 2) * size_ratios - PATCH_SIZE / 2
    centers = np.rint(scaled_corners).astype(np.int64, order="C")
    row_phases = None if rng is None else rng.integers(1 << 30, size=query_count)
    sums, patch_counts = np.zeros((2, query_count, len(radii)))

    def process_batch(span: tuple[int, int]) -> None:
        batch = slice(*span)
        queries, _ = extract_patches(image, corners.select(batch), PATCH_SIZE, remove_mean=False)
        sums[batch], patch_counts[batch] = compute_disk_sums(
            atlas,
            queries,
            centers[batch],
            radii,
            bandwidth * PATCH_SIZE,
            exclude_center=source is image,
            row_phases=None if row_phases is None else row_phases[batch],
            dense_row_distance=DENSE_ROW_DISTANCE,
        )

    batch_size = _LARGE_RADIUS_BATCH_SIZE if radii[-1] > _MAX_SMALL_RADIUS else _SMALL_RADIUS_BATCH_SIZE
    map_parallel(process_batch, split_range(query_count, batch_size))
    return sums, patch_counts
