"""K-SVD denoising."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from patchprior._utils.typing import Array
from patchprior._utils.validation import validate_integer, validate_number
from patchprior.patches.dictionary_learning import update_dictionary
from patchprior.patches.extraction import extract_patches, make_grid_corners, map_patches, sample_random_corners
from patchprior.patches.sparse_coding import SparseCoder
from patchprior.priors.learned import LearnedPrior

# As in Elad and Aharon 2006.
PATCH_SIZE = 8
ATOM_COUNT = 256
MAX_SPARSITY = 40  # Atoms per patch.
_ATOM_DAMPING = 100.0  # In units of `sigma ** 2`.
_DATA_WEIGHT = 0.018
"""The weight of the noisy image in the result: the paper's `30 / sigma` at sigma 25, relative to 64 patches."""


@dataclass(frozen=True, kw_only=True)
class KSVD(LearnedPrior):
    """Sparse coding of 8x8 patches in a dictionary of 256 atoms that is adapted to the noisy image.

    Parameters
    ----------
    weights : path-like, optional
        The initial dictionary: a file from ``patchprior train ksvd``. By default, the bundled weights.
    iterations : int
        K-SVD iterations on the noisy image. 0 uses the initial dictionary.
    tolerance : float
        Atoms are added until a patch's RMS residual is at most this many sigmas. The paper uses 1.15.
    samples : int
        The maximum number of training patches per iteration.

    References
    ----------
    Elad and Aharon, "Image denoising via sparse and redundant representations over learned dictionaries",
    IEEE TIP, 2006.

    Examples
    --------
    >>> noisy = np.random.default_rng(0).normal(0.5, 0.1, (32, 32))
    >>> bool(patchprior.KSVD(iterations=1)(noisy, 0.1).std() < 0.05)
    True
    """

    iterations: int = 6
    tolerance: float = 1.12
    samples: int = 60_000

    name: ClassVar = "ksvd"
    border: ClassVar = 4
    tensor_shapes: ClassVar = {"atoms": (ATOM_COUNT, PATCH_SIZE**2)}
    strength: ClassVar[float] = 48.0
    has_block_grid: ClassVar[bool] = True

    def __post_init__(self) -> None:
        validate_integer("iterations", self.iterations, 0)
        validate_number("tolerance", self.tolerance, positive=True)
        validate_integer("samples", self.samples, 1)
        super().__post_init__()

    def denoise_plane(self, noisy: Array) -> Array:
        """Adapt the dictionary, then average the sparse approximations of all patches."""
        max_squared_error = (self.tolerance * PATCH_SIZE) ** 2
        rng = np.random.default_rng(0)
        atoms = self.tensors["atoms"]
        for _ in range(self.iterations):
            corners = sample_random_corners(noisy.shape, PATCH_SIZE, self.samples, rng)
            training_patches, _ = extract_patches(noisy, corners, PATCH_SIZE)
            atoms = update_dictionary(atoms, training_patches, MAX_SPARSITY, max_squared_error, _ATOM_DAMPING).atoms
        coder = SparseCoder(atoms)

        def approximate_patches(patches: Array) -> Array:
            return np.asarray(coder.encode(patches, MAX_SPARSITY, max_squared_error) @ coder.atoms)

        reconstruction = map_patches(noisy, make_grid_corners(noisy.shape, PATCH_SIZE), PATCH_SIZE, approximate_patches)
        return np.asarray(reconstruction + _DATA_WEIGHT * (noisy - reconstruction))
