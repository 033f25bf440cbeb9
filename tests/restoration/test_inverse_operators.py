import numpy as np
import pytest
from scipy import signal

from patchprior import Prior
from patchprior.restoration.inverse import conjugate_gradient
from patchprior.restoration.inverse.operators import BlurOperator, MaskOperator
from patchprior.restoration.inverse.solver import PlugAndPlaySolver, Schedule

NOISE_SIGMA = 0.1
parametrize_kernel_shapes = pytest.mark.parametrize("kernel_shape", [(1, 1), (5, 5), (4, 7), (15, 2)])


def make_blur_problem(rng, kernel_shape):
    kernel = rng.random(kernel_shape)
    kernel /= kernel.sum()
    is_observed = rng.random((2, 9, 11)) < 0.8
    planes = rng.standard_normal((2, 8 + kernel_shape[0], 10 + kernel_shape[1]), np.float32)
    return BlurOperator(kernel, is_observed, NOISE_SIGMA), kernel, is_observed, planes


def assert_adjoint_identity(operator, planes, rng):
    measurement = rng.standard_normal(operator.apply(planes).shape, np.float32)
    expected = np.vdot(operator.apply(planes), measurement)
    assert np.vdot(planes, operator.apply_adjoint(measurement)) == pytest.approx(expected, rel=1e-4)


def test_mask_operator_satisfies_adjoint_identity(rng):
    planes = rng.standard_normal((3, 9, 11), np.float32)
    assert_adjoint_identity(MaskOperator(rng.random(planes.shape) < 0.5), planes, rng)


@parametrize_kernel_shapes
def test_blur_operator_satisfies_adjoint_identity(rng, kernel_shape):
    operator, _, _, planes = make_blur_problem(rng, kernel_shape)
    assert_adjoint_identity(operator, planes, rng)


@parametrize_kernel_shapes
def test_blur_operator_matches_valid_convolution(rng, kernel_shape):
    operator, kernel, is_observed, planes = make_blur_problem(rng, kernel_shape)
    expected = [signal.convolve2d(plane, kernel, "valid") for plane in planes] * is_observed
    np.testing.assert_allclose(operator.apply(planes), expected, atol=1e-5)


@parametrize_kernel_shapes
def test_blur_operator_solves_gram_system_from_warm_start(rng, kernel_shape, monkeypatch):
    monkeypatch.setattr(conjugate_gradient, "TOLERANCE", 1e-5)
    operator, _, is_observed, _ = make_blur_problem(rng, kernel_shape)
    for prior_variance in (1.0, 0.1):
        residual = rng.standard_normal(is_observed.shape, np.float32) * is_observed
        solution = operator.solve_gram_system(residual, prior_variance)
        product = operator.apply(operator.apply_adjoint(solution)) + NOISE_SIGMA**2 / prior_variance * solution
        np.testing.assert_allclose(product, residual, atol=1e-3)


class GaussianPrior(Prior):
    """The proximal operator of independent pixels with unit variance."""

    def denoise_planes(self, planes, sigma):
        return planes / (1 + sigma**2)


def test_solver_converges_to_maximum_a_posteriori_estimate_of_gaussian_prior(rng):
    operator, _, _, planes = make_blur_problem(rng, (3, 3))
    measurement = operator.apply(planes)
    basis = np.eye(planes.size, dtype=np.float32).reshape(-1, *planes.shape)
    matrix = np.transpose([operator.apply(vector).ravel() for vector in basis])
    expected = np.linalg.solve(matrix.T @ matrix + NOISE_SIGMA**2 * np.eye(planes.size), matrix.T @ measurement.ravel())
    schedule = Schedule(
        initial_sigma=1, final_sigma=1, iteration_count=30, averaged_count=2, added_noise_ratio=0, dual_gain=1
    )

    estimate = PlugAndPlaySolver(operator, measurement, np.zeros_like(planes), GaussianPrior(), schedule).solve(1)

    np.testing.assert_allclose(estimate.ravel(), expected, atol=0.05)
