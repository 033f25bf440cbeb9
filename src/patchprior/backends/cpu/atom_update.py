"""The atom update of approximate K-SVD (Rubinstein, Zibulevsky and Elad 2008)."""

import math
from typing import TYPE_CHECKING

import numpy as np

from patchprior._utils.arithmetic import round_up
from patchprior._utils.typing import Array
from patchprior.backends.cpu.jit import inline, kernel
from patchprior.backends.cpu.memory import aligned_empty
from patchprior.backends.cpu.simd import LANES, load, reduce_sum, splat, store

if TYPE_CHECKING:
    from scipy.sparse import csc_array


def refit_atoms(atoms: Array, codes: csc_array[np.float32], residuals: Array, damping: float) -> tuple[Array, float]:
    """Return the atoms after one power iteration each, and the sum of the squared `residuals` before the update."""
    atom_length = atoms.shape[1]
    padding = (0, 0), (0, round_up(atom_length, LANES) - atom_length)
    padded_residuals = np.pad(residuals, padding)
    padded_atoms = np.pad(atoms, padding)
    squared_error = float(np.einsum("np,np->", padded_residuals, padded_residuals))
    scratch = aligned_empty(padded_atoms.shape[1])
    _update_atoms(padded_residuals, codes.indptr, codes.indices, codes.data, damping, scratch, padded_atoms)
    return padded_atoms[:, :atom_length], squared_error


@kernel
def _update_atoms(
    residuals: Array,
    column_offsets: Array,
    patch_indices: Array,
    coefficients: Array,
    damping: float,
    new_atom: Array,
    atoms: Array,
) -> None:
    for atom_index in range(len(atoms)):
        atom = atoms[atom_index]
        energy = damping
        new_atom[:] = 0
        for entry_index in range(column_offsets[atom_index], column_offsets[atom_index + 1]):
            _add_scaled(new_atom, coefficients[entry_index], residuals[patch_indices[entry_index]])
            energy += coefficients[entry_index] ** 2
        if energy <= damping:
            continue
        for offset in range(0, len(atom), LANES):
            store(new_atom, offset, load(new_atom, offset) * (1 / energy) + load(atom, offset))
        _add_scaled(new_atom, 1 / math.sqrt(_compute_dot_product(new_atom, new_atom)) - 1, new_atom)
        for entry_index in range(column_offsets[atom_index], column_offsets[atom_index + 1]):
            residual = residuals[patch_indices[entry_index]]
            _add_scaled(residual, coefficients[entry_index], atom)
            _add_scaled(residual, -_compute_dot_product(residual, new_atom), new_atom)
        for offset in range(0, len(atom), LANES):
            store(atom, offset, load(new_atom, offset))


@inline
def _add_scaled(target: Array, factor: float, source: Array) -> None:
    for offset in range(0, len(target), LANES):
        store(target, offset, load(target, offset) + factor * load(source, offset))


@inline
def _compute_dot_product(a: Array, b: Array) -> float:
    total = splat(0.0)
    for offset in range(0, len(a), LANES):
        total += load(a, offset) * load(b, offset)
    return reduce_sum(total)
