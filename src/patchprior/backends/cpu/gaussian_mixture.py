"""Likelihood evaluation and Wiener filtering of 8x8 patches under the components of a Gaussian mixture."""

from typing import NamedTuple

import numpy as np

from patchprior._utils.typing import Array
from patchprior.backends.cpu.jit import inline, kernel
from patchprior.backends.cpu.memory import aligned_empty
from patchprior.backends.cpu.simd import LANES, Vector, load, reduce_sum, splat, store

_DIMENSION = 64  # Pixels per patch.
_BLOCK_WIDTH = 2 * LANES  # Matrix columns per call of `_multiply_block`.


class GaussianCosts(NamedTuple):
    """Per component, `-2 log(weight * pdf(x)) = constant + tail_precision |x|^2 + sum(gains (x @ eigenvectors)^2)`."""

    eigenvectors: Array
    gains: Array
    tail_precision: Array
    constant: Array
    rank: Array
    """The number of leading eigenvectors in the sum: 32 or 64."""


def upload_matrices(matrices: Array) -> Array:
    """Copy `matrices` into the float32 layout that this module's operations take."""
    buffer = aligned_empty(*matrices.shape)
    buffer[:] = matrices
    return buffer


def compute_component_costs(
    costs: GaussianCosts, first_component: int, group_labels: Array, search_mask: Array, patches: Array, energies: Array
) -> Array:
    """Return the `(components, patches)` costs, from `first_component` on.

    A cost is infinite where `search_mask[group_labels[component], patch]` is false. `energies` are `|patch|^2`.
    """
    cost_table = aligned_empty(len(group_labels), len(patches))
    _fill_cost_table(costs, first_component, group_labels, search_mask, patches, energies, cost_table)
    return cost_table


def apply_wiener_filters(
    eigenvectors: Array, wiener_gains: Array, inverse_eigenvectors: Array, component_indices: Array, patches: Array
) -> None:
    """Filter each patch in place in the eigenbasis of its component."""
    patch_order = np.argsort(component_indices)  # Each component's matrices stay in the cache.
    spectrum = aligned_empty(_DIMENSION)
    _filter_patches(eigenvectors, wiener_gains, inverse_eigenvectors, component_indices, patch_order, spectrum, patches)


@kernel
def _fill_cost_table(
    costs: GaussianCosts,
    first_component: int,
    group_labels: Array,
    search_mask: Array,
    patches: Array,
    energies: Array,
    cost_table: Array,
) -> None:
    for row in range(len(group_labels)):
        k = first_component + row
        for patch_index in range(len(patches)):
            cost_table[row, patch_index] = np.inf
            if search_mask[group_labels[row], patch_index]:
                total = splat(0.0)
                for column in range(0, costs.rank[k], _BLOCK_WIDTH):
                    low, high = _multiply_block(patches[patch_index], costs.eigenvectors[k], column)
                    total += low * low * load(costs.gains, k, column) + high * high * load(
                        costs.gains, k, column + LANES
                    )
                cost_table[row, patch_index] = (
                    costs.constant[k] + costs.tail_precision[k] * energies[patch_index] + reduce_sum(total)
                )


@kernel
def _filter_patches(
    eigenvectors: Array,
    wiener_gains: Array,
    inverse_eigenvectors: Array,
    component_indices: Array,
    patch_order: Array,
    spectrum: Array,
    patches: Array,
) -> None:
    for patch_index in patch_order:
        k = component_indices[patch_index]
        for column in range(0, _DIMENSION, _BLOCK_WIDTH):
            low, high = _multiply_block(patches[patch_index], eigenvectors[k], column)
            store(spectrum, column, low * load(wiener_gains, k, column))
            store(spectrum, column + LANES, high * load(wiener_gains, k, column + LANES))
        for column in range(0, _DIMENSION, _BLOCK_WIDTH):
            low, high = _multiply_block(spectrum, inverse_eigenvectors[k], column)
            store(patches, patch_index, column, low)
            store(patches, patch_index, column + LANES, high)


@inline
def _multiply_block(vector: Array, matrix: Array, column: int) -> tuple[Vector, Vector]:
    """Return 32 columns of `vector @ matrix`. Separate even and odd accumulators shorten the dependency chains."""
    even_low = even_high = odd_low = odd_high = splat(0.0)
    for row in range(0, _DIMENSION, 2):
        even_low += vector[row] * load(matrix, row, column)
        even_high += vector[row] * load(matrix, row, column + LANES)
        odd_low += vector[row + 1] * load(matrix, row + 1, column)
        odd_high += vector[row + 1] * load(matrix, row + 1, column + LANES)
    return even_low + odd_low, even_high + odd_high
