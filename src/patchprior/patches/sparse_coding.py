"""Sparse coding by orthogonal matching pursuit."""

from typing import TYPE_CHECKING

import numpy as np
import scipy

from patchprior._utils.typing import Array
from patchprior.backends.cpu.matching_pursuit import BatchPursuit

if TYPE_CHECKING:
    from scipy.sparse import csr_array


class SparseCoder:
    """Encodes patches in the dictionary `atoms`, which has one unit-norm atom per row."""

    def __init__(self, atoms: Array) -> None:
        self.atoms = np.asarray(atoms, np.float32)
        self._pursuit = BatchPursuit(self.atoms)

    def encode(self, patches: Array, max_sparsity: int, max_squared_error: float = 0.0) -> csr_array[np.float32]:
        """Return one code per row. Atoms are added until the squared residual is at most `max_squared_error`."""
        csr_arrays = self._pursuit.compute_codes(patches, min(max_sparsity, *self.atoms.shape), max_squared_error)
        return scipy.sparse.csr_array(csr_arrays, shape=(len(patches), len(self.atoms)))
