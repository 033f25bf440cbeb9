"""The backend operations of idealization, against NumPy."""

import numpy as np
import pytest
from scipy import ndimage

from patchprior.backends.flow_objective import FlowObjective
from patchprior.backends.selection import get_backend
from patchprior.idealization.constraints import MIN_JACOBIAN
from patchprior.idealization.metrics import compute_jacobian_determinant
from patchprior.idealization.smoothing import SmoothingRemover
from tests.reference.tv import compute_squared_gradient

backend = get_backend()


@pytest.mark.parametrize("shape", [(1, 6, 64), (3, 7, 35)])
def test_regression_solves_normal_equations_of_each_2x2_block(shape, rng):
    image, *blurred, denoised = rng.normal(size=(5, *shape))
    variables = np.pad([*blurred, denoised] - image, [(0, 0), (0, 0), (0, shape[1] % 2), (0, shape[2] % 2)], "edge")
    blocks = variables.reshape(4, shape[0], variables.shape[2] // 2, 2, -1, 2)
    products = np.einsum("icyaxb,jcyaxb->cyxij", blocks, blocks) / 4
    gram = products[..., :3, :3] * (1 + 0.1 * np.eye(3)) + 0.2 * np.eye(3)
    expected = np.moveaxis(np.linalg.solve(gram, products[..., :3, 3:])[..., 0], -1, 0)

    moments = backend.compute_regression_moments(
        backend.upload(image), list(map(backend.upload, blurred)), backend.upload(denoised)
    )
    coefficients = backend.download(backend.solve_regression(moments, 0.1, 0.2))

    np.testing.assert_allclose(coefficients.reshape(expected.shape), expected, atol=1e-5)


def test_regression_residual_matches_formula(rng):
    image, *blurred, denoised = rng.normal(size=(5, 2, 5, 21))
    coefficients = rng.normal(size=(3, 2, 5, 21))
    expected = image + 1.5 * (denoised - image - np.sum(coefficients * (blurred - image), axis=0))
    result = backend.apply_regression_residual(
        backend.upload(image),
        list(map(backend.upload, blurred)),
        backend.upload(denoised),
        backend.upload(coefficients.reshape(6, 5, 21)),
        1.5,
    )
    np.testing.assert_allclose(backend.download(result), expected, atol=1e-5)


@pytest.mark.parametrize(("detail_gain", "expected_sign"), [(0.7, 1), (1.4, -1)])
def test_sharpness_feedback_opposes_change_in_detail(gray_image, detail_gain, expected_sign):
    original = gray_image[None].astype(float)
    detail = original - ndimage.gaussian_filter(original, 1, axes=(1, 2))
    image = backend.upload(original + (detail_gain - 1) * detail)
    zero_flow = backend.create_constant([0, 0], *gray_image.shape)
    target = SmoothingRemover(backend, backend.upload(original), 1.0, 1.0).compute_target(image, image, zero_flow)
    correction = backend.download(target) - backend.download(image)
    assert expected_sign * np.corrcoef(correction.ravel(), detail.ravel())[0, 1] > 0.8


def test_flow_statistics_match_equation_6(rng):
    target, warped, flow = planes = rng.normal(size=(3, 2, 9, 21))
    objective, displacement = backend.compute_flow_statistics(
        *map(backend.upload, planes), FlowObjective(alpha=3.0, epsilon=1.0, robust=False)
    )
    expected = np.mean((target - warped) ** 2) + 3 * np.mean(np.sqrt(compute_squared_gradient(flow) + 1) - 1)
    assert objective == pytest.approx(expected, rel=1e-5)
    assert displacement == pytest.approx(np.hypot(*flow).mean(), rel=1e-5)


def test_backtracking_changes_only_the_neighborhood_of_folds(rng):
    proposed_flow = np.full((2, 40, 40), 0.25, np.float32)
    proposed_flow[:, :12, :12] += rng.normal(0, 2, (2, 12, 12))
    flow = backend.upload(proposed_flow)
    backend.backtrack_folded_pixels(flow, backend.create_constant([0, 0], 40, 40), MIN_JACOBIAN, 3)
    assert compute_jacobian_determinant(backend.download(flow)).min() > 0.1
    np.testing.assert_array_equal(backend.download(flow)[:, 20:], proposed_flow[:, 20:])
