"""Batch orthogonal matching pursuit (Rubinstein, Zibulevsky and Elad 2008).

The residual is never computed. Its correlation with each atom is updated from the Gram matrix instead.
"""

import numpy as np

from patchprior._utils.arithmetic import round_up
from patchprior._utils.typing import Array
from patchprior.backends.cpu.jit import inline, kernel
from patchprior.backends.cpu.memory import aligned_empty
from patchprior.backends.cpu.simd import LANES, iota, load, maximum, reduce_min, splat, store, to_bits, to_int, where

_MIN_ORTHOGONAL_ENERGY = 1e-4
"""An atom with less energy outside the span of the selected atoms is linearly dependent in float32."""


class BatchPursuit:
    """A float32 dictionary with its Gram matrix, both padded to full vectors."""

    def __init__(self, atoms: Array) -> None:
        self._atoms = np.pad(atoms, ((0, round_up(len(atoms), LANES) - len(atoms)), (0, 0)))
        self._gram = aligned_empty(len(self._atoms), len(self._atoms))
        np.matmul(self._atoms, self._atoms.T, out=self._gram)

    def compute_codes(self, patches: Array, max_sparsity: int, max_squared_error: float) -> tuple[Array, Array, Array]:
        """Return the sparse codes as the `data`, `indices` and `indptr` of a CSR matrix."""
        energies = np.einsum("np,np->n", patches, patches)
        active_indices = np.flatnonzero(energies > max_squared_error)
        correlations = aligned_empty(len(active_indices), len(self._atoms))
        np.matmul(patches[active_indices], self._atoms.T, out=correlations)
        coefficients = aligned_empty(len(active_indices) * max_sparsity)
        atom_indices = aligned_empty(len(active_indices) * max_sparsity, dtype=np.int32)
        code_lengths = np.zeros(len(patches) + 1, np.int32)
        nonzero_count = _run_pursuit(
            correlations,
            energies,
            active_indices,
            self._gram,
            max_squared_error,
            aligned_empty(max_sparsity, len(self._atoms)),
            coefficients,
            atom_indices,
            code_lengths[1:],
        )
        return coefficients[:nonzero_count], atom_indices[:nonzero_count], np.cumsum(code_lengths, dtype=np.int32)


@kernel
def _run_pursuit(
    correlations: Array,
    energies: Array,
    active_indices: Array,
    gram: Array,
    max_squared_error: float,
    basis: Array,
    coefficients: Array,
    atom_indices: Array,
    code_lengths: Array,
) -> int:
    """Return the nonzero count. `basis[k]` is every atom's correlation with the `k`th orthonormalized selected atom."""
    nonzero_count = 0
    for row in range(len(active_indices)):
        residual_correlations = correlations[row]
        residual_energy = energies[active_indices[row]]
        code = coefficients[nonzero_count:]
        support = atom_indices[nonzero_count:]
        sparsity = 0
        while sparsity < len(basis) and residual_energy > max_squared_error:
            atom_index = _find_max_magnitude(residual_correlations)
            orthogonal_energy = gram[atom_index, atom_index]
            for k in range(sparsity):
                orthogonal_energy -= basis[k, atom_index] ** 2
            if orthogonal_energy < _MIN_ORTHOGONAL_ENERGY:
                break
            scale = 1 / np.sqrt(orthogonal_energy)
            projection = residual_correlations[atom_index] * scale
            for offset in range(0, len(residual_correlations), LANES):
                direction = load(gram, atom_index, offset)
                for k in range(sparsity):
                    direction -= basis[k, atom_index] * load(basis, k, offset)
                store(basis, sparsity, offset, direction * scale)
                updated = load(residual_correlations, offset) - direction * (scale * projection)
                store(residual_correlations, offset, updated)
            code[sparsity] = projection
            support[sparsity] = atom_index
            residual_energy = residual_energy - projection * projection
            sparsity += 1
        for k in range(sparsity - 1, -1, -1):  # Back substitution, from the orthonormal basis to the atoms.
            for j in range(k + 1, sparsity):
                code[k] -= basis[k, support[j]] * code[j]
            code[k] /= basis[k, support[k]]
        code_lengths[active_indices[row]] = sparsity
        nonzero_count += sparsity
    return nonzero_count


@inline
def _find_max_magnitude(values: Array) -> int:
    """Return `argmax(abs(values))`."""
    maxima = splat(0.0)
    offsets = splat(0)
    for offset in range(0, len(values), LANES):
        magnitude = abs(load(values, offset))
        offsets = where(magnitude > maxima, offset, offsets)
        maxima = maximum(magnitude, maxima)
    sort_keys = 0 - to_bits(maxima)
    return reduce_min(where(sort_keys == reduce_min(sort_keys), offsets + to_int(iota(0)), len(values)))
