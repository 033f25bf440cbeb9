"""Estimates of the sharp image at one pyramid level of blind deblurring. They serve only to fit the kernel."""

import numpy as np

from patchprior._utils.typing import Array
from patchprior.backends.cpu.search.atlas import PatchAtlas
from patchprior.backends.cpu.search.tree import build_tree
from patchprior.backends.cpu.search.tree_search import SearchBudget
from patchprior.image.resampling import rescale_planes
from patchprior.patches.reconstruction import reconstruct_from_neighbors
from patchprior.restoration.inverse.fourier import FourierGrid

# The weights below are empirical, for an image with a standard deviation of 0.2.
MAX_COUPLING = 30.0
"""Half-quadratic splitting multiplies its coupling by `COUPLING_FACTOR` until it reaches this value."""
COUPLING_FACTOR = 2.5
IMPUTATION_STEPS = 1, 3, 5
"""The steps of half-quadratic splitting after which the border is updated."""
EXTRA_BORDER = 7
"""In pixels. The canvas exceeds the image by this plus the kernel's size."""

EXAMPLE_SCALE = 0.75
"""From Michaeli and Irani 2014, as is `PATCH_SIZE`."""
PATCH_SIZE = 5
PATCH_STRIDE = 2
NEIGHBOR_COUNT = 4
NEIGHBOR_BANDWIDTH = 0.05
SEARCH_DIMENSION_COUNT = 16
SEARCH_BUDGET = SearchBudget(pruning_ratio=0.5, max_leaves=6)
RECURRENCE_WEIGHT = 0.3
"""Of the patch reconstruction, relative to the blurred image."""


class LatentImage:
    """A blurred plane on a periodic canvas, and the estimate of the sharp one.

    The canvas beyond the plane, and the pixels outside `is_observed`, are imputed from the estimate. The circular
    convolutions therefore see no false edge.
    """

    def __init__(self, blurred: Array, is_observed: Array, kernel_size: int) -> None:
        self.grid = FourierGrid([length + kernel_size + EXTRA_BORDER for length in blurred.shape])
        self.gradient_power = self.grid.compute_gradient_power()
        self._observed_shape = blurred.shape
        padding = [(0, total - length) for total, length in zip(self.grid.shape, blurred.shape, strict=True)]
        self._is_observed = np.pad(is_observed, padding)
        self._blurred = _extend_periodically(blurred, self.grid.shape)
        self._sharp = self._blurred
        self.blurred_spectrum = self.grid.transform(self._blurred)
        self.sharp_spectrum = self.blurred_spectrum

    def update_by_sparsity(self, kernel: Array, weight: float) -> None:
        """Minimize the squared residual plus `weight` times the count of nonzero gradients (Xu et al. 2013)."""
        response = self._compute_response(kernel)
        kernel_power = np.square(np.abs(response))
        self._sharp = self._blurred
        couplings = np.exp(np.arange(np.log(2 * weight), np.log(MAX_COUPLING), np.log(COUPLING_FACTOR)))
        for step, coupling in enumerate(couplings.tolist()):
            dy, dx = (np.roll(self._sharp, -1, axis) - self._sharp for axis in (0, 1))
            is_edge = dy**2 + dx**2 > weight / coupling
            dy *= is_edge
            dx *= is_edge
            target = self.grid.transform(np.roll(dy, 1, 0) - dy + np.roll(dx, 1, 1) - dx)
            numerator = response.conj() * self.blurred_spectrum + coupling * target
            self._set_sharp(numerator / (kernel_power + coupling * self.gradient_power))
            if step in IMPUTATION_STEPS:
                self._impute_blurred(response)

    def update_by_recurrence(self, kernel: Array) -> None:
        """Move each patch toward its neighbors in a smaller, hence sharper, copy (Michaeli and Irani 2014)."""
        height, width = self._observed_shape
        reduced = rescale_planes(np.ascontiguousarray(self._sharp[None, :height, :width]), EXAMPLE_SCALE, "lanczos")
        examples = PatchAtlas([reduced], PATCH_SIZE, remove_mean=True)
        tree = build_tree(examples, SEARCH_DIMENSION_COUNT)
        (reconstruction,) = reconstruct_from_neighbors(
            self._sharp[None],
            examples,
            tree,
            stride=PATCH_STRIDE,
            max_neighbors=NEIGHBOR_COUNT,
            bandwidth=NEIGHBOR_BANDWIDTH,
            budget=SEARCH_BUDGET,
        )
        response = self._compute_response(kernel)
        numerator = response.conj() * self.blurred_spectrum + RECURRENCE_WEIGHT * self.grid.transform(reconstruction)
        self._set_sharp(numerator / (np.square(np.abs(response)) + RECURRENCE_WEIGHT))
        self._impute_blurred(response)

    def _compute_response(self, kernel: Array) -> Array:
        """Return the spectrum of `kernel`, with its center at the origin."""
        size = len(kernel)
        canvas = np.zeros(self.grid.shape, np.float32)
        canvas[:size, :size] = kernel
        return self.grid.transform(np.roll(canvas, -(size // 2), (0, 1)))

    def _set_sharp(self, spectrum: Array) -> None:
        self.sharp_spectrum = spectrum
        self._sharp = self.grid.invert(spectrum)

    def _impute_blurred(self, response: Array) -> None:
        self._blurred = np.where(self._is_observed, self._blurred, self.grid.invert(response * self.sharp_spectrum))
        self.blurred_spectrum = self.grid.transform(self._blurred)


def _extend_periodically(plane: Array, shape: tuple[int, ...]) -> Array:
    """Extend `plane` to `shape` by linear ramps from its last row and column to its first ones."""
    for length in shape:
        ramp = np.linspace(plane[-1], plane[0], length - len(plane) + 2, dtype=np.float32)[1:-1]
        plane = np.vstack([plane, ramp]).T
    return np.ascontiguousarray(plane)
