"""Dictionary learning by K-SVD (Aharon, Elad and Bruckstein 2006)."""

import math
from typing import NamedTuple

import numpy as np
import scipy

from patchprior._utils.parallelism import map_parallel, split_range
from patchprior._utils.typing import Array
from patchprior.backends.cpu.atom_update import refit_atoms
from patchprior.patches.sparse_coding import SparseCoder

_PATCHES_PER_BATCH = 2048


class DictionaryUpdate(NamedTuple):
    """The result of one K-SVD iteration."""

    atoms: Array
    squared_error: float
    """The mean squared norm of a patch's residual, before the update."""


def build_dct_dictionary(patch_size: int, atom_count: int) -> Array:
    """Return the overcomplete DCT without its constant atom: the standard initialization for zero-mean patches."""
    frequencies = np.arange(math.isqrt(atom_count) + 1)
    cosines = np.cos(np.pi / len(frequencies) * np.outer(frequencies, np.arange(patch_size) + 0.5))
    frequency_order = np.argsort(np.add.outer(frequencies, frequencies), None, stable=True)
    atoms: Array = np.kron(cosines, cosines)[frequency_order[1 : atom_count + 1]]
    atoms -= atoms.mean(axis=1, keepdims=True)
    return np.asarray(atoms / np.linalg.norm(atoms, axis=1, keepdims=True), np.float32)


def update_dictionary(
    atoms: Array, patches: Array, max_sparsity: int, max_squared_error: float = 0.0, damping: float = 0.0
) -> DictionaryUpdate:
    """Encode `patches`, then refit each atom and its coefficients to the patches that use it.

    One power iteration replaces the SVD, as in approximate K-SVD. `damping` is the energy with which each atom's
    previous value enters its fit, which prevents a rarely used atom from fitting noise.
    """
    coder = SparseCoder(atoms)
    batch_codes = map_parallel(
        lambda span: coder.encode(patches[slice(*span)], max_sparsity, max_squared_error),
        split_range(len(patches), _PATCHES_PER_BATCH),
    )
    codes = scipy.sparse.vstack(batch_codes, "csr")
    new_atoms, squared_error = refit_atoms(coder.atoms, codes.tocsc(), patches - codes @ coder.atoms, damping)
    return DictionaryUpdate(new_atoms, squared_error / len(patches))
