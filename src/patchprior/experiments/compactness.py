"""Fig. 10: sparse coding with a K-SVD dictionary and with the image's own patches, and the patch frequency tail."""

from dataclasses import replace
from functools import partial

import numpy as np

from patchprior._utils.parallelism import split_range
from patchprior._utils.typing import Array
from patchprior.experiments.base import (
    INTENSITY_LABEL,
    ExperimentConfig,
    ExperimentResult,
    MapGroup,
    sample_patches,
    summarize_by_gradient,
)
from patchprior.experiments.corpus import ImageRecord
from patchprior.experiments.runner import JobResult
from patchprior.io.tables import Table
from patchprior.patches.dictionary_learning import build_dct_dictionary, update_dictionary
from patchprior.patches.extraction import PatchCorners, extract_patches, make_grid_corners, sample_random_corners
from patchprior.patches.sparse_coding import SparseCoder
from patchprior.recurrence.intensity import PATCH_SIZE, create_image_rng

ATOM_COUNT = 256
SPARSITY = 3
KSVD_ITERATIONS = 12
TRAINING_PATCH_COUNT = 20_000
CELL_SIZE = 32.0
"""Patches are counted in hypercubes with this edge length, in 8-bit intensity units."""
OCCUPANCY_BIN_EDGES = 2 ** np.arange(19)
_SERIES = "RMSE: K-SVD", "RMSE: other patches", "share alone in their cell: patches"
_MAP_STRIDE = 4


def run_compactness_experiment(config: ExperimentConfig) -> ExperimentResult:
    """Compare both coding errors. The secondary table is the histogram of cell occupancies in patch space."""
    images = config.select_images(config.corpus.all_images)
    jobs = [
        partial(_compute_totals, record, max(config.sizes.samples_per_bin // 2, 2), config.seed) for record in images
    ]
    maps, *job_results = config.runner.run_jobs(
        "Fig. 10", [partial(_compute_maps, images[0], config.sizes.crop_size, config.seed), *jobs]
    )
    result = summarize_by_gradient(
        f"Three of {ATOM_COUNT} atoms against three other patches.", job_results, len(images), _SERIES
    )
    cell_counts = (
        np.sum([job_result["cells"] for job_result in job_results], axis=0)
        / np.diff(OCCUPANCY_BIN_EDGES)
        / len(job_results)
    )
    occupancies = np.sqrt(OCCUPANCY_BIN_EDGES[:-1] * (OCCUPANCY_BIN_EDGES[1:] - 1))[cell_counts > 0]
    cell_counts = cell_counts[cell_counts > 0]
    caption = f"The long tail: cells of {CELL_SIZE:g} 8-bit intensity units, by their count of zero-mean patches."
    exponent = float(np.polyfit(np.log(occupancies), np.log(cell_counts), 1)[0]) if len(cell_counts) > 1 else np.nan
    return replace(
        result,
        metrics={**result.metrics, "exponent of the long tail": exponent},
        maps=[
            MapGroup(INTENSITY_LABEL, {"image": maps["image"]}),
            MapGroup("RMSE (8-bit intensity units)", {name: maps[name] for name in _SERIES[:2]}, stride=_MAP_STRIDE),
        ],
        secondary_table=Table(caption, {"patches in a cell": occupancies, "cells in a picture": cell_counts}),
    )


def _compute_coding_errors(luma: Array, corners: PatchCorners, seed: int) -> dict[str, Array]:
    """Return the RMSE of each patch at `corners` for both dictionaries."""
    atoms = build_dct_dictionary(PATCH_SIZE, ATOM_COUNT)
    rng = create_image_rng(luma, seed)
    for _ in range(KSVD_ITERATIONS):
        examples, _ = extract_patches(
            luma, sample_random_corners(luma.shape, PATCH_SIZE, TRAINING_PATCH_COUNT, rng), PATCH_SIZE
        )
        atoms = update_dictionary(atoms, examples, SPARSITY).atoms
    patches, _ = extract_patches(luma, corners, PATCH_SIZE)
    residuals = (
        patches - SparseCoder(atoms).encode(patches, SPARSITY) @ atoms,
        _compute_self_coding_residuals(luma, corners),
    )
    return {name: np.sqrt(np.square(residual).mean(axis=1)) for name, residual in zip(_SERIES, residuals, strict=False)}


def _compute_self_coding_residuals(luma: Array, corners: PatchCorners) -> Array:
    """Return the residuals of orthogonal matching pursuit over all non-overlapping patches of `luma`."""
    atoms, _ = extract_patches(luma, make_grid_corners(luma.shape, PATCH_SIZE), PATCH_SIZE)
    atoms /= np.maximum(np.linalg.norm(atoms, axis=1, keepdims=True), 1e-3)
    patches, _ = extract_patches(luma, corners, PATCH_SIZE)
    residuals = patches.copy()
    for batch in (slice(*span) for span in split_range(len(patches), 32)):
        selected_atoms = []
        for _ in range(SPARSITY):
            correlations = np.abs(residuals[batch] @ atoms.T)
            for correlation, top, left in zip(correlations, *corners.select(batch), strict=True):
                overlapping = (
                    slice(max(top - PATCH_SIZE + 1, 0), top + PATCH_SIZE),
                    slice(max(left - PATCH_SIZE + 1, 0), left + PATCH_SIZE),
                )
                correlation.reshape(len(luma) - PATCH_SIZE + 1, -1)[overlapping] = -1
            selected_atoms.append(atoms[correlations.argmax(axis=1)])
            basis = np.stack(selected_atoms, axis=2)
            residuals[batch] = patches[batch] - (basis @ np.linalg.pinv(basis, 1e-4) @ patches[batch, :, None])[..., 0]
    return residuals


def _compute_totals(record: ImageRecord, samples: int, seed: int) -> JobResult:
    """Return the error totals and the occupancy histogram of one image."""
    luma = record.load_luma()
    sample = sample_patches(luma, samples, seed)
    cells = np.rint(extract_patches(luma, make_grid_corners(luma.shape, PATCH_SIZE), PATCH_SIZE)[0] / CELL_SIZE).astype(
        np.int64
    )
    cell_hashes = cells @ np.random.default_rng(0).integers(1 << 56, size=PATCH_SIZE**2)  # A hash, modulo 2^64.
    _, cell_indices, occupancies = np.unique(cell_hashes, return_inverse=True, return_counts=True)
    is_singleton = occupancies[cell_indices].reshape(len(luma) - PATCH_SIZE + 1, -1)[sample.corners] == 1
    totals = sample.compute_totals(_compute_coding_errors(luma, sample.corners, seed) | {_SERIES[2]: is_singleton})
    return {**totals, "cells": np.histogram(occupancies, OCCUPANCY_BIN_EDGES)[0]}


def _compute_maps(record: ImageRecord, crop_size: int, seed: int) -> JobResult:
    """Return the center crop of one image and its error maps."""
    luma = record.load_luma(crop_size)
    corners = make_grid_corners(luma.shape, PATCH_SIZE, _MAP_STRIDE)
    row_count = len(np.unique(corners.tops))
    return {"image": luma} | {
        name: errors.reshape(row_count, -1) for name, errors in _compute_coding_errors(luma, corners, seed).items()
    }
