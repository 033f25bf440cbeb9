import itertools

import numpy as np
import pytest
from scipy import ndimage

from patchprior import InputError, idealize, idealize_rounds, warp
from patchprior.idealization.block_grid import GridShiftingDenoiser
from patchprior.idealization.constraints import MIN_JACOBIAN
from patchprior.idealization.metrics import compute_jacobian_determinant
from patchprior.idealization.resampling import select_scale
from patchprior.priors.base import Prior


def compute_min_jacobian(flow):
    return compute_jacobian_determinant(flow.transpose(2, 0, 1))[1:-1, 1:-1].min()


def compute_mean_magnitude(flow):
    return np.linalg.norm(flow, axis=2).mean()


@pytest.mark.parametrize("scale", [1, 0.4])
def test_image_is_original_warped_by_flow(color_image, scale):
    image = np.dstack([color_image, color_image[..., 0]])
    result = idealize(image, "nlm", 5, scale=scale)
    np.testing.assert_array_equal(result.image, warp(image, result.flow), strict=True)
    assert len(result.history) == 5
    assert result.history[-1].displacement == pytest.approx(
        compute_mean_magnitude(result.flow), rel=1e-4 if scale == 1 else 0.1
    )
    assert result.history[-1].displacement > result.history[0].displacement > 0


def test_later_iterations_do_not_modify_earlier_results(gray_image):
    results = list(itertools.islice(idealize_rounds(gray_image, "tv"), 4))
    np.testing.assert_array_equal(results[1].flow, idealize(gray_image, "tv", 2).flow)
    np.testing.assert_array_equal(results[1].resume(2).flow, results[3].flow)


def test_plain_loop_folds_and_default_loop_does_not(gray_image):
    plain, constrained = (idealize(gray_image, "tv", 30, strength=60, plain=plain) for plain in (True, False))
    assert plain.validate().folded > 0.02
    assert compute_min_jacobian(constrained.flow) >= MIN_JACOBIAN - 1e-4


def test_fine_stripes_are_not_aliased():
    y, x = np.indices((96, 96))
    stripes = 0.5 + 0.4 * np.sin(1.5 * x + 3 * np.sin(y / 9) + 2 * np.sin(x / 7))
    default_roughness, plain_roughness = (
        np.mean(np.diff(idealize(stripes, "tv", strength=25, plain=plain).image, 4, axis=0) ** 2)
        for plain in (False, True)
    )
    assert default_roughness < plain_roughness / 10


@pytest.mark.parametrize("axis", [0, 1])
def test_directional_blur_aligns_edges_with_its_axis(gray_image, axis):
    def compute_gradient_ratio(image):
        parallel, normal = (np.abs(np.diff(image.astype(float), axis=index)).mean() for index in (axis, 1 - axis))
        return parallel / normal

    warped = idealize(gray_image, lambda image, _: ndimage.gaussian_filter1d(image, 2, axis)).image
    assert compute_gradient_ratio(warped) < 0.8 * compute_gradient_ratio(gray_image)


@pytest.mark.parametrize(("blur_sigma", "max_displacement"), [(0.7, 0.35), (1.5, 0.35), (3.0, 0.7)])
@pytest.mark.parametrize("image_fixture", ["gray_image", "color_image"])
def test_isotropic_blur_barely_moves_the_image(image_fixture, blur_sigma, max_displacement, request):
    image = request.getfixturevalue(image_fixture)
    result = idealize(image, lambda image: ndimage.gaussian_filter(image, blur_sigma, axes=(0, 1)))
    assert result.history[-1].displacement < max_displacement
    assert result.validate().sharpness == pytest.approx(1, abs=0.07)


def test_flow_converges(gray_image):
    default_result = idealize(gray_image[:64, :64], "bm3d-fast")
    long_result = default_result.resume(150)
    longer_result = long_result.resume(100)
    displacement = default_result.history[-1].displacement
    assert longer_result.history[-1].displacement < 1.25 * displacement
    assert compute_mean_magnitude(longer_result.flow - long_result.flow) < 0.03 * displacement


def test_bm3d_result_is_nearly_shift_equivariant(gray_image):
    result = idealize(gray_image[:-1, :-1]).image[1:, 1:].astype(float)
    shifted_result = idealize(gray_image[1:, 1:]).image[:-1, :-1]
    interior = np.s_[12:-12, 12:-12]
    assert (shifted_result - result)[interior].std() < 0.25 * (result - gray_image[1:-1, 1:-1])[interior].std()


def test_grid_shifts_cover_all_phases_and_are_undone():
    marker_positions = set()

    class RecordingPrior(Prior):
        def denoise_planes(self, planes, sigma):
            marker_positions.add(tuple(np.argwhere(planes[0])[0] % 4))
            return planes

    planes = np.zeros((1, 20, 20), np.float32)
    planes[0, 10, 10] = 1
    denoise = GridShiftingDenoiser(RecordingPrior())
    for iteration in range(50):
        np.testing.assert_array_equal(denoise(planes, 0.1, iteration), planes)
    assert len(marker_positions) == 16


@pytest.mark.parametrize("scale", [1, 0.7, 0.5, 0.23])
@pytest.mark.parametrize("plain", [False, True])
def test_pixels_outside_mask_do_not_move(gray_image, scale, plain):
    y, x = np.indices(gray_image.shape)
    mask = np.hypot(y - 48, x - 50) < 40
    result = idealize(gray_image, "nlm", 10, mask=mask, scale=scale, plain=plain)
    assert not result.flow[~mask].any()
    np.testing.assert_array_equal(result.image[~mask], gray_image[~mask])
    assert np.abs(result.flow[mask]).mean() > 0.1


@pytest.mark.parametrize("scale", [1, 0.5])
def test_solver_starts_from_initial_flow(gray_image, scale):
    translation = np.broadcast_to([4, -2], (*gray_image.shape, 2))
    result = idealize(gray_image, lambda image: image, 3, initial_flow=translation, scale=scale)
    assert compute_mean_magnitude(result.flow - translation) < 0.05


def test_folds_of_initial_flow_are_removed(gray_image, rng):
    initial_flow = rng.normal(0, 2, (*gray_image.shape, 2))
    assert compute_min_jacobian(idealize(gray_image, "tv", 1, initial_flow=initial_flow).flow) >= MIN_JACOBIAN - 1e-4


def test_scale_enlarges_the_deformation_without_folds(gray_image):
    enlarged = ndimage.zoom(gray_image, 5, order=1, grid_mode=True, mode="nearest")
    result = idealize(enlarged, "nlm", 20, scale=0.2)
    expected_flow = 5 * idealize(gray_image, "nlm", 20).flow
    assert np.corrcoef(result.flow[2::5, 2::5].ravel(), expected_flow.ravel())[0, 1] > 0.8
    assert compute_mean_magnitude(result.flow) == pytest.approx(compute_mean_magnitude(expected_flow), rel=0.2)
    assert compute_min_jacobian(result.flow) > 0


def test_select_scale_reduces_only_large_images():
    assert select_scale(1024, 1024) == 1
    assert select_scale(3000, 4000) == 0.1


@pytest.mark.parametrize("shape", [(1, 1), (2, 30), (20, 20, 3)])
def test_constant_image_is_unchanged(shape):
    result = idealize(np.full(shape, 0.3), iterations=2)
    np.testing.assert_array_equal(result.image, np.full(shape, 0.3))
    assert result.validate() == (0, 1, 0)
    assert result.validate().sharpness == 1


@pytest.mark.parametrize("shape", [(1, 9), (3, 2), (5, 7, 2)])
def test_tiny_image_gives_finite_flow(shape, rng):
    assert np.isfinite(idealize(rng.random(shape), iterations=3).flow).all()


def test_identity_denoiser_gives_zero_flow(gray_image):
    result = idealize(gray_image, lambda image: image, 10)
    assert np.abs(result.flow).max() < 1e-3
    np.testing.assert_array_equal(result.image, gray_image)


def test_flow_is_invariant_to_units_and_thread_count(gray_image):
    image = np.tile(gray_image, (4, 4))
    flow = idealize(image, "nlm", 3, workers=1).flow
    np.testing.assert_array_equal(idealize(image, "nlm", 3, workers=2).flow, flow)
    for converted in (image / 600, image.astype(np.uint16) * 16 + 30000):
        assert np.abs(idealize(converted, "nlm", 3).flow - flow).mean() < 1e-3


def test_progress_callback_reports_iterations_and_can_cancel(gray_image):
    completed_counts = []

    def cancel_after_two(description, completed, total):
        completed_counts.append((completed, total))
        if completed == 2:
            raise InterruptedError

    with pytest.raises(InterruptedError):
        idealize(gray_image, "tv", 9, progress_callback=cancel_after_two)
    assert completed_counts == [(0, 9), (1, 9), (2, 9)]


@pytest.mark.parametrize(
    "settings",
    [
        {"iterations": 0},
        {"strength": -1},
        {"alpha": 0},
        {"workers": 0},
        {"scale": 0},
        {"scale": 2},
        {"mask": np.ones((3, 3), bool)},
        {"mask": np.eye(96, 112), "scale": 0.25},
        {"initial_flow": np.zeros((3, 3, 2))},
    ],
)
def test_invalid_parameter_is_named_in_error(gray_image, settings):
    with pytest.raises(InputError, match=next(iter(settings))):
        idealize(gray_image, **settings)
