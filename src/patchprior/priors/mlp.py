"""Patch denoising with a multilayer perceptron."""

import itertools
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np

from patchprior._utils.typing import Array
from patchprior._utils.validation import validate_integer
from patchprior.backends.cpu.dense_layer import apply_dense_layer
from patchprior.patches.extraction import make_gaussian_window, make_grid_corners, map_patches
from patchprior.priors.learned import LearnedPrior

# Patch sizes, in pixels.
INPUT_SIZE = 17
OUTPUT_SIZE = 9
LAYER_WIDTHS = INPUT_SIZE**2, 384, 384, 384, 384, OUTPUT_SIZE**2
OUTPUT_INSET = (INPUT_SIZE - OUTPUT_SIZE) // 2
_WINDOW_SIGMA = 3.0  # Of the aggregation window, in pixels.
_CUTOFF_CONTRAST = 12.0
"""RMS contrast in sigmas. Above it the network's error exceeds the noise, so its correction is attenuated."""


@dataclass(frozen=True, kw_only=True)
class MLP(LearnedPrior):
    """A multilayer perceptron that maps a noisy 17x17 patch to its clean 9x9 center.

    It has four hidden ReLU layers and a linear skip connection.

    Parameters
    ----------
    weights : path-like, optional
        A file from ``patchprior train mlp``. By default, the bundled weights.
    stride : int
        Distance between patches, from 1 to 9 pixels.

    References
    ----------
    Burger, Schuler and Harmeling, "Image denoising: can plain neural networks compete with BM3D?", CVPR, 2012.

    Examples
    --------
    >>> noisy = np.random.default_rng(0).normal(0.5, 0.1, (32, 32))
    >>> bool(patchprior.MLP()(noisy, 0.1).std() < 0.05)
    True
    """

    stride: int = 3

    name: ClassVar = "mlp"
    border: ClassVar = OUTPUT_INSET + 4
    tensor_shapes: ClassVar = {
        f"{parameter_name}.{layer_index}": shape
        for layer_index, (input_width, output_width) in enumerate(itertools.pairwise(LAYER_WIDTHS))
        for parameter_name, shape in (("weight", (output_width, input_width)), ("bias", (output_width,)))
    } | {"bypass": (OUTPUT_SIZE**2, INPUT_SIZE**2)}
    strength: ClassVar[float] = 40.0
    has_block_grid: ClassVar[bool] = True

    def __post_init__(self) -> None:
        validate_integer("stride", self.stride, 1, OUTPUT_SIZE)
        super().__post_init__()

    def denoise_plane(self, noisy: Array) -> Array:
        """Average the predicted centers of a grid of patches."""
        corners = make_grid_corners(noisy.shape, INPUT_SIZE, self.stride)
        window = make_gaussian_window(OUTPUT_SIZE, _WINDOW_SIGMA)
        return map_patches(noisy, corners, INPUT_SIZE, self.predict_centers, window)

    def predict_centers(self, patches: Array) -> Array:
        """Return the denoised centers of zero-mean patches, one per row."""
        center = slice(OUTPUT_INSET, -OUTPUT_INSET)
        noisy_centers = patches.reshape(-1, INPUT_SIZE, INPUT_SIZE)[:, center, center].reshape(len(patches), -1)
        relative_energy = np.einsum("np,np->n", patches, patches)[:, None] / (INPUT_SIZE * _CUTOFF_CONTRAST) ** 2
        correction = self._run_network(patches) - self._zero_input_response - noisy_centers
        return np.asarray(noisy_centers + correction / (1 + relative_energy**2))

    @cached_property
    def _zero_input_response(self) -> Array:
        """The network's small output for a constant patch. Subtracting it preserves constant images exactly."""
        return self._run_network(np.zeros((1, INPUT_SIZE**2), np.float32))

    def _run_network(self, patches: Array) -> Array:
        activations = patches
        for layer_index in range(len(LAYER_WIDTHS) - 1):
            if layer_index:
                np.maximum(activations, 0, out=activations)
            weight = self.tensors[f"weight.{layer_index}"]
            activations = apply_dense_layer(activations, weight, self.tensors[f"bias.{layer_index}"])
        return np.asarray(activations + patches @ self.tensors["bypass"].T)
