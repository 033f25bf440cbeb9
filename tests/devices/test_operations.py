"""Each operation of the PyTorch backend, against a reference implementation or the CPU backend."""

import os

import numpy as np
import pytest
from scipy import ndimage

from patchprior import BM3D, NonLocalMeans, TotalVariation
from patchprior.backends.denoising_protocol import MatchingParameters
from patchprior.backends.selection import get_backend
from patchprior.flow.estimation import OBJECTIVES
from patchprior.idealization.constraints import MIN_JACOBIAN, STIFFNESS_SCHEDULE
from patchprior.idealization.metrics import compute_jacobian_determinant
from patchprior.idealization.smoothing import SmoothingRemover
from patchprior.image.arrays import to_planes
from patchprior.priors.bm3d import HARD_THRESHOLD_RULE, WIENER_RULE
from tests.helpers import add_gaussian_noise
from tests.reference import bm3d as reference_bm3d
from tests.reference.flow import warp_planes
from tests.reference.nlm import denoise_nlm

SHAPES = [(1, 1, 1), (3, 1, 9), (2, 23, 35)]


def assert_matches_cpu_backend(backend, operation, *arrays, atol=1e-5):
    actual, expected = (
        selected.download(operation(selected, *map(selected.upload, arrays))) for selected in (backend, get_backend())
    )
    np.testing.assert_allclose(actual, expected, atol=atol, strict=True)


def test_triton_kernels_are_selected_on_cuda_and_in_the_interpreter(backend, device):
    expects_triton = device == "cuda" or os.environ.get("TRITON_INTERPRET") == "1"
    assert backend.kernels.__name__.endswith("triton" if expects_triton else "eager")


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(
    "operation",
    [
        lambda backend, image: backend.blur(image, 1.7),
        lambda backend, image: backend.downsample_2x(image),
        lambda backend, image: backend.upsample_2x(backend.downsample_2x(image), *backend.get_shape(image)[1:], 2.0),
        lambda backend, image: backend.apply_separable_median(image),
    ],
    ids=["blur", "downsample", "upsample", "median"],
)
def test_filter_matches_cpu_backend(backend, operation, shape, rng):
    assert_matches_cpu_backend(backend, operation, rng.normal(size=shape))


def test_edge_weights_match_cpu_backend(backend, rng):
    image = rng.normal(size=(3, 9, 20))
    assert_matches_cpu_backend(
        backend, lambda backend, image: backend.compute_edge_weights(image, 2, 0.1), image, atol=0.01
    )


@pytest.mark.parametrize("shape", SHAPES)
def test_warp_matches_reference(backend, shape, rng):
    planes = rng.normal(size=shape)
    flow = rng.normal(0, 4, (2, *shape[1:]))
    warped = backend.warp(backend.upload_warp_source(planes), backend.upload(flow))
    np.testing.assert_allclose(backend.download(warped), warp_planes(planes, flow), atol=1e-5)


@pytest.mark.parametrize(("shape", "data_term"), [((1, 1, 6), "l2"), ((3, 33, 35), "charbonnier")])
def test_flow_refinement_matches_cpu_backend(backend, shape, data_term, rng):
    reference, moving = ndimage.gaussian_filter(rng.uniform(0, 255, (2, *shape)), 1, axes=(2, 3))

    def refine_flow(backend, reference, flow, stiffness):
        source = backend.upload_warp_source(moving)
        return backend.refine_flow(reference, source, flow, stiffness, OBJECTIVES[data_term], 3)

    flow = rng.normal(0, 0.5, (2, *shape[1:]))
    assert_matches_cpu_backend(backend, refine_flow, reference, flow, rng.uniform(1, 3, (1, *shape[1:])), atol=1e-3)


def test_stiffness_update_matches_cpu_backend(backend, rng):
    def update_stiffness(backend, stiffness, flow, strain_limit):
        backend.update_stiffness(stiffness, flow, strain_limit, STIFFNESS_SCHEDULE)
        return stiffness

    stiffness, strain_limit = rng.uniform(0.3, 3, (2, 1, 23, 35))
    assert_matches_cpu_backend(backend, update_stiffness, stiffness, rng.normal(0, 0.15, (2, 23, 35)), strain_limit)


def test_flow_statistics_match_cpu_backend(backend, rng):
    planes = rng.normal(size=(3, 2, 9, 21))
    actual, expected = (
        selected.to_host(selected.compute_flow_statistics(*map(selected.upload, planes), OBJECTIVES["l2"]))
        for selected in (backend, get_backend())
    )
    np.testing.assert_allclose(actual, expected, rtol=1e-5)


def test_backtracking_matches_cpu_backend_when_folds_propagate(backend, rng, monkeypatch):
    """Resetting a pixel of a large translation folds its neighbor, so this takes a pass for each column."""
    monkeypatch.setattr(backend.kernels.flow, "PARALLEL_RESET_COUNT", 2, raising=False)
    flow = np.zeros((2, 30, 20), np.float32)
    flow[0, :, :16] = 9
    flow[:, 20:] += rng.normal(0, 0.3, (2, 10, 20))

    def backtrack(backend, flow, previous_flow):
        backend.backtrack_folded_pixels(flow, previous_flow, MIN_JACOBIAN, 3)
        assert compute_jacobian_determinant(backend.download(flow)).min() > 0
        return flow

    assert_matches_cpu_backend(backend, backtrack, flow, np.zeros_like(flow))


@pytest.mark.parametrize("shape", [(1, 1, 1), (3, 21, 26)])
def test_smoothing_removal_matches_cpu_backend(backend, shape, rng):
    def compute_target(backend, original, image, denoised, flow):
        return SmoothingRemover(backend, original, 0.1, 1.5).compute_target(image, denoised, flow)

    flow = rng.normal(size=(2, *shape[1:]))
    assert_matches_cpu_backend(backend, compute_target, *rng.normal(size=(3, *shape)), flow, atol=1e-3)


@pytest.mark.parametrize(
    ("image_fixture", "shape", "matching", "is_wiener"),
    [
        ("gray_image", (52, 9), MatchingParameters(3, 3, 2, 4), False),
        ("color_image", (9, 13), MatchingParameters(4, 2, 2, 32, row_stride=2), True),
        ("gray_image", (20, 20), MatchingParameters(6, 1, 1, 2, row_stride=2), True),
        ("gray_image", (5, 38), MatchingParameters(1, 8, 1, 4), False),
    ],
)
def test_bm3d_stage_matches_reference(backend, image_fixture, shape, matching, is_wiener, request):
    clean = request.getfixturevalue(image_fixture)[30:, 30:][: shape[0], : shape[1]]
    noisy, pilot = (to_planes(add_gaussian_noise(clean, sigma, sigma)) / 255 for sigma in (25, 3))
    factors = [1.0, 1.5, 2.0][: len(noisy)]
    rule = WIENER_RULE if is_wiener else HARD_THRESHOLD_RULE
    device_pilot = backend.to_device(pilot) if is_wiener else None

    actual = backend.run_bm3d_stage(backend.to_device(noisy), device_pilot, matching, rule, 0.1, factors, None)

    expected = reference_bm3d.run_bm3d_stage(noisy, pilot if is_wiener else None, matching, 0.1, factors)
    np.testing.assert_allclose(backend.to_host(actual), expected, atol=5e-4)


def test_match_distance_map_matches_cpu_backend(backend, gray_image):
    noisy = add_gaussian_noise(gray_image[None, :21, :26], 25)
    prior = BM3D(window=3, group_sizes=4, stages=1)
    device_denoiser = prior.warm()
    cpu_denoiser = prior.warm()
    device_denoiser(backend.to_device(noisy), 25)
    cpu_denoiser(noisy, 25)
    actual = backend.to_host(device_denoiser.compute_match_distance_map(0, (21, 26)))
    np.testing.assert_allclose(actual, cpu_denoiser.compute_match_distance_map(0, (21, 26)), rtol=1e-3)


@pytest.mark.parametrize(
    ("shape", "settings"),
    [
        ((1, 27, 9), {"radius": 1}),
        ((3, 6, 7), {"radius": 2, "window": "disc", "falloff": 2.0, "patch_size": 3}),
        ((1, 1, 3), {"radius": 3, "patch_size": 11}),
    ],
)
def test_nlm_matches_reference(device, shape, settings, rng):
    noisy = rng.normal(0.5, 0.1, shape).astype(np.float32)
    actual = NonLocalMeans(device=device, **settings).denoise_planes(noisy, 0.09)
    np.testing.assert_allclose(actual, denoise_nlm(noisy, 0.09, **settings), atol=1e-5)


@pytest.mark.parametrize("shape", [(1, 23, 35), (2, 9, 11)])
def test_tv_matches_cpu_backend(device, shape, rng):
    noisy = rng.normal(0.5, 0.1, shape).astype(np.float32)
    noisy[:, :, shape[2] // 2 :] += 0.5
    prior = TotalVariation(weight=0.5, tolerance=0, max_iterations=2)
    np.testing.assert_allclose(
        prior.to_device(device).denoise_planes(noisy, 0.1), prior.denoise_planes(noisy, 0.1), atol=1e-5
    )


def test_duality_gap_matches_cpu_backend(backend, rng):
    noisy = rng.normal(size=(2, 5, 6))
    solvers = [selected.create_tv_solver(selected.to_device(noisy), 0.5) for selected in (backend, get_backend())]
    for solver in solvers:
        solver.run_iteration(1.0, 0.06, 0.7)
    assert solvers[0].compute_duality_gap() == pytest.approx(solvers[1].compute_duality_gap(), rel=1e-4)
