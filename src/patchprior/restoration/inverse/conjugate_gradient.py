"""Preconditioned conjugate gradients on float32 planes, with a warm start."""

from collections.abc import Callable

import numpy as np

from patchprior._utils.typing import Array

TOLERANCE = 0.02
"""Of the solution's estimated error relative to the solution, in the matrix's norm. Empirical."""
MAX_ITERATIONS = 40


def solve_conjugate_gradient(
    apply_matrix: Callable[[Array], Array],
    apply_preconditioner: Callable[[Array], Array],
    right_hand_side: Array,
    initial_direction: Array,
) -> Array:
    """Solve a positive definite system, starting from the best multiple of `initial_direction`."""
    product = apply_matrix(initial_direction)
    curvature = compute_inner_product(initial_direction, product)
    step = compute_inner_product(initial_direction, right_hand_side) / curvature if curvature > 0 else 0.0
    solution = step * initial_direction
    residual = right_hand_side - step * product
    solution_energy = step**2 * curvature
    direction = np.zeros_like(solution)
    previous_energy = 1.0
    for _ in range(MAX_ITERATIONS):
        preconditioned = apply_preconditioner(residual)
        residual_energy = compute_inner_product(residual, preconditioned)
        if residual_energy <= TOLERANCE**2 * solution_energy:
            break
        direction = preconditioned + residual_energy / previous_energy * direction
        product = apply_matrix(direction)
        step = residual_energy / compute_inner_product(direction, product)
        solution += step * direction
        residual -= step * product
        solution_energy += step * residual_energy
        previous_energy = residual_energy
    return np.asarray(solution)


def compute_inner_product(first: Array, second: Array) -> float:
    """Return the sum of the elementwise products. BLAS is avoided, since its rounding depends on its thread count."""
    return float(np.einsum("...x,...x->...", first, second).sum(dtype=np.float64))
