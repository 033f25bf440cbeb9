import numpy as np
import pytest
from scipy import ndimage

from patchprior import FileError, InputError, optical_flow, read_flow, warp, write_flow
from patchprior.backends.flow_objective import FlowObjective
from patchprior.backends.selection import get_backend
from patchprior.flow.estimation import OBJECTIVES
from tests.reference import flow as reference_flow


def make_sinusoidal_flow(shape):
    y, x = np.indices(shape[:2])
    return np.dstack([3 + 1.5 * np.sin(y / 25), -2 + np.cos(x / 20)]).astype(np.float32)


def test_warp_matches_reference(rng):
    image = rng.random((9, 21, 4))
    flow = rng.normal(0, 4, (9, 21, 2))
    expected = reference_flow.warp_planes(image.transpose(2, 0, 1), flow.transpose(2, 0, 1)).transpose(1, 2, 0)
    np.testing.assert_allclose(warp(image, flow), expected, atol=1e-5)


def test_integer_translation_is_exact_and_moves_nan(gray_image):
    image = gray_image / 256
    image[5, 7] = np.nan
    np.testing.assert_array_equal(warp(image, np.broadcast_to([2, 1], (*gray_image.shape, 2)))[:-1, :-2], image[1:, 2:])


@pytest.mark.parametrize("objective", [FlowObjective(alpha=200.0, epsilon=1.0, robust=False), *OBJECTIVES.values()])
@pytest.mark.parametrize("shape", [(1, 7, 35), (3, 8, 6)])
def test_refine_flow_solves_linearized_objective(objective, shape, rng):
    reference, moving = rng.uniform(0, 60, (2, *shape))
    flow = rng.normal(0, 0.5, (2, *shape[1:]))
    stiffness = rng.uniform(0.5, 2, shape[1:])
    backend = get_backend()
    result = backend.refine_flow(
        backend.upload(reference),
        backend.upload_warp_source(moving),
        backend.upload(flow),
        backend.upload(stiffness[None]),
        objective,
        300,
    )
    expected = reference_flow.solve_irls_step(reference, moving, flow, stiffness, objective)
    np.testing.assert_allclose(backend.download(result), expected, atol=2e-3)


@pytest.mark.parametrize("data_term", OBJECTIVES)
@pytest.mark.parametrize("image_fixture", ["gray_image", "color_image"])
def test_optical_flow_recovers_known_flow(image_fixture, data_term, request):
    moving = request.getfixturevalue(image_fixture)
    expected_flow = make_sinusoidal_flow(moving.shape)
    flow = optical_flow(warp(moving, expected_flow), moving, data_term=data_term)
    assert flow.dtype == np.float32
    assert np.linalg.norm(flow - expected_flow, axis=2)[6:-6, 6:-6].mean() < 0.15


def test_optical_flow_is_invariant_to_units_and_thread_count(gray_image):
    moving = ndimage.zoom(gray_image, 3)
    reference = warp(moving, make_sinusoidal_flow(moving.shape))
    flow = optical_flow(reference, moving, workers=1)
    np.testing.assert_array_equal(optical_flow(reference, moving, workers=3), flow)
    assert np.abs(optical_flow(1e-9 * reference + 1e-6, 1e-9 * moving + 1e-6) - flow).mean() < 1e-3
    assert np.abs(optical_flow(reference, moving / 255) - flow).mean() < 0.02


@pytest.mark.parametrize("shape", [(1, 1), (2, 50), (60, 70, 3)])
def test_identical_or_constant_frames_give_zero_flow(shape, rng):
    frame = rng.random(shape)
    assert not optical_flow(frame, frame).any()
    assert not optical_flow(np.full(shape, 3.0), np.full(shape, 9.0)).any()


def test_mismatched_shapes_and_nan_flow_raise(gray_image):
    with pytest.raises(InputError, match="differ in shape"):
        optical_flow(gray_image, gray_image[1:])
    with pytest.raises(InputError, match="to match the image"):
        warp(gray_image, np.zeros((2, *gray_image.shape)))
    with pytest.raises(InputError, match="NaN"):
        warp(gray_image, np.full((*gray_image.shape, 2), np.nan))


def test_flo_round_trip_and_truncation_error(tmp_path):
    path = tmp_path / "a.flo"
    flow = make_sinusoidal_flow((3, 5))
    write_flow(path, flow)
    assert np.fromfile(path, "<f4", 1) == 202021.25
    assert np.fromfile(path, "<i4", 2, offset=4).tolist() == [5, 3]
    np.testing.assert_array_equal(read_flow(path), flow)
    path.write_bytes(path.read_bytes()[:-1])
    with pytest.raises(FileError, match="damaged"):
        read_flow(path)
