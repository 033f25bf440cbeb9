"""PCA projection of patches, which concentrates their distances in the leading coordinates."""

import numpy as np

from patchprior._utils.arithmetic import round_up
from patchprior._utils.dct import build_dct_matrix
from patchprior._utils.typing import Array
from patchprior.backends.cpu.jit import inline
from patchprior.backends.cpu.search.atlas import PatchAtlas, PatchBuffer
from patchprior.backends.cpu.simd import LANES, Vector, load, splat, store

MAX_PCA_SAMPLES = 2000


def compute_principal_axes(atlas: PatchAtlas, patch_indices: Array, max_dimensions: int | None) -> Array:
    """Return up to `max_dimensions` orthonormal columns by descending variance, zero-padded to a multiple of `LANES`.

    With `remove_mean`, the axes are orthogonal to constant patches, so the projection removes the mean.
    """
    buffer = atlas.buffer
    dct_basis = np.kron(build_dct_matrix(buffer.patch_size), build_dct_matrix(buffer.patch_size))[
        int(buffer.remove_mean) :
    ]
    sample = atlas.gather_patches(
        patch_indices[np.linspace(0, len(patch_indices) - 1, min(len(patch_indices), MAX_PCA_SAMPLES)).astype(int)]
    )
    spectra = np.einsum("ncp,fp->ncf", sample.astype(float), dct_basis).reshape(len(sample), -1)
    spectra -= spectra.mean(axis=0)
    rotation = np.linalg.eigh(np.einsum("na,nb->ab", spectra, spectra)).eigenvectors[:, ::-1][:, :max_dimensions]
    axes = (dct_basis.T @ rotation.reshape(len(buffer.pixels), len(dct_basis), -1)).reshape(-1, rotation.shape[1])
    return np.pad(axes, ((0, 0), (0, round_up(axes.shape[1], LANES) - axes.shape[1]))).astype(np.float32)


@inline
def project_to_vector(buffer: PatchBuffer, patch_index: int, axes: Array, start_dimension: int) -> Vector:
    """Return a patch's `LANES` coordinates from `start_dimension`."""
    total = splat(0.0)
    pixel_index = 0
    for channel in range(len(buffer.pixels)):
        plane = buffer.pixels[channel, patch_index:]
        # Subtracting one pixel's value affects only the rounding: constant patches project to exactly zero.
        reference_value = plane[0] if buffer.remove_mean else np.float32(0)
        for row in range(buffer.patch_size):
            row_sum = splat(0.0)
            for column in range(buffer.patch_size):
                row_sum += (plane[np.uint64(row * buffer.pitch + column)] - reference_value) * load(
                    axes, pixel_index, start_dimension
                )
                pixel_index += 1
            total += row_sum
    return total


@inline
def project_patch(buffer: PatchBuffer, patch_index: int, axes: Array, coordinates: Array) -> None:
    """Fill `coordinates` with the projection of a patch onto `axes`."""
    for start_dimension in range(0, len(coordinates), LANES):
        store(coordinates, start_dimension, project_to_vector(buffer, patch_index, axes, start_dimension))
