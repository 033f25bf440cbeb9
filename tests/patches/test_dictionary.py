import numpy as np

from patchprior.patches.dictionary_learning import build_dct_dictionary, update_dictionary
from patchprior.patches.sparse_coding import SparseCoder


def run_reference_pursuit(atoms, patch, max_sparsity, max_squared_error):
    support = []
    code = np.zeros(len(atoms))
    residual = patch
    while len(support) < max_sparsity and residual @ residual > max_squared_error:
        support.append(np.abs(atoms @ residual).argmax())
        code[support] = np.linalg.lstsq(atoms[support].T, patch)[0]
        residual = patch - code @ atoms
    return code


def test_batch_pursuit_matches_reference(rng):
    atoms = build_dct_dictionary(5, 70)
    patches = rng.normal(size=(40, 25)).astype("f4") * rng.random((40, 1), "f4")
    expected = [run_reference_pursuit(atoms, patch, 6, 2.0) for patch in patches]
    np.testing.assert_allclose(SparseCoder(atoms).encode(patches, 6, 2.0).toarray(), expected, atol=1e-3)


def test_ksvd_recovers_generating_atoms(rng):
    true_atoms, atoms = (
        matrix / np.linalg.norm(matrix, axis=1, keepdims=True) for matrix in rng.normal(size=(2, 30, 25))
    )
    patches = np.einsum("nk,nkp->np", rng.normal(size=(3000, 2)), true_atoms[rng.integers(30, size=(3000, 2))])
    for _ in range(25):
        atoms = update_dictionary(atoms, patches.astype("f4"), 2).atoms
    assert np.mean(np.abs(true_atoms @ atoms.T).max(axis=1) > 0.98) > 0.75
