import numpy as np
import pytest

from patchprior import ImageData, InputError, rescale, upscale, upscale_with_uncertainty
from patchprior.restoration.upscaling.predictor import predict_patches
from tests.helpers import add_gaussian_noise, compute_psnr

parametrize_examples = pytest.mark.parametrize("examples", ["auto", "internal"])


def test_predict_patches_returns_weighted_mean_and_variance(rng):
    distances = rng.uniform(0, 90, (1, 9))
    candidates = rng.normal(size=(1, 9, 4))
    weights = np.exp(-distances[0] / (2 * 3**2 + distances.min() / 2))
    patches, uncertainty = predict_patches(distances, candidates, 3)
    np.testing.assert_allclose(patches[0], np.average(candidates[0], 0, weights), atol=1e-5)
    assert uncertainty[0] == pytest.approx(np.trace(np.cov(candidates[0].T, aweights=weights, ddof=0)), rel=1e-4)


@pytest.mark.parametrize("scale", [2, 4])
def test_psnr_increases_from_bicubic_to_internal_to_auto_and_output_downscales_to_input(gray_image, scale):
    low_resolution = rescale(gray_image, 1 / scale)
    results = rescale(low_resolution, scale), upscale(low_resolution, scale, "internal"), upscale(low_resolution, scale)
    assert np.diff([compute_psnr(result, gray_image) for result in results]).min() > 0.1
    assert compute_psnr(rescale(results[-1], 1 / scale), low_resolution) > 50


def test_ground_truth_examples_increase_psnr(gray_image):
    low_resolution = rescale(gray_image, 0.5)
    assert (
        compute_psnr(upscale(low_resolution, 2, [gray_image]), gray_image)
        > compute_psnr(upscale(low_resolution, 2, "internal"), gray_image) + 0.3
    )


@parametrize_examples
@pytest.mark.parametrize(("shape", "scale"), [((1, 1), 8), ((3, 9, 3), 1.5), ((12, 10, 4), 2.5), ((7, 5), 1)])
def test_upscale_preserves_constant_image_for_any_shape_and_scale(examples, shape, scale):
    result = upscale(np.full(shape, 3000, np.uint16), scale, examples)
    expected = np.full((int(shape[0] * scale + 0.5), int(shape[1] * scale + 0.5), *shape[2:]), 3000, np.uint16)
    np.testing.assert_array_equal(result, expected, strict=True)


@parametrize_examples
def test_upscale_is_equivariant_to_affine_intensity_change(examples, color_image):
    image = color_image[:40, :40].astype(float)
    assert compute_psnr((upscale(1e-9 * image - 1e-6, 2, examples) + 1e-6) / 1e-9, upscale(image, 2, examples)) > 50


def test_uncertainty_is_higher_in_textured_regions(gray_image):
    image = np.hstack([gray_image, np.full_like(gray_image, 90)])
    uncertainty = upscale_with_uncertainty(image, 2, "internal").uncertainty
    assert uncertainty[:, :200].mean() > 10 * uncertainty[:, -100:].mean()


@pytest.mark.parametrize(
    ("scale", "examples", "message"), [(9, "auto", "1 to 8"), (2, [], "empty"), (2, "x", "choose")]
)
def test_upscale_rejects_invalid_arguments(gray_image, scale, examples, message):
    with pytest.raises(InputError, match=message):
        upscale(gray_image, scale, examples)


def test_network_uncertainty_correlates_with_error(gray_image):
    result, uncertainty = upscale_with_uncertainty(rescale(gray_image, 0.5), 2)
    error = np.abs(result - gray_image)

    assert np.corrcoef(uncertainty.ravel(), error.ravel())[0, 1] > 0.3
    assert uncertainty.mean() == pytest.approx(error.mean(), rel=0.6)


def test_network_tiles_leave_no_seam(color_image, monkeypatch):
    image = np.tile(color_image, (2, 2, 1)).astype(float)
    monkeypatch.setattr("patchprior.restoration.upscaling.learned.MAX_ENSEMBLE_PIXELS", 0)
    monkeypatch.setattr("patchprior.restoration.upscaling.correction.MAX_INPUT_PIXELS", 0)
    expected = upscale(image, 3)
    monkeypatch.setattr("patchprior.restoration.upscaling.learned.TILE_SIZE", 80)

    np.testing.assert_allclose(upscale(image, 3), expected, atol=1)


@pytest.mark.parametrize("scale", [1.25, 2.5, 8])
def test_upscale_downscales_to_input_at_scales_without_network_output(color_image, scale):
    low_resolution = rescale(color_image[:, :80], 0.4)
    assert compute_psnr(rescale(upscale(low_resolution, scale), 1 / scale), low_resolution) > 45


def test_upscale_does_not_amplify_noise_and_reports_it_as_uncertainty(gray_image):
    noisy = add_gaussian_noise(rescale(gray_image, 0.5), 15)
    result, uncertainty = upscale_with_uncertainty(noisy, 2)

    assert compute_psnr(result, gray_image) > compute_psnr(rescale(noisy, 2), gray_image) - 0.7
    assert np.sqrt(np.mean(uncertainty**2)) == pytest.approx(np.std(result - gray_image), rel=0.35)


def test_internal_correction_reduces_error_of_structure_that_recurs_at_smaller_size(rng, monkeypatch):
    motif = np.kron(rng.choice([40.0, 210.0], (16, 16)), np.ones((6, 6)))
    image = np.hstack([motif, np.tile(rescale(motif, 0.5), (2, 1))])
    low_resolution = rescale(image, 0.5)
    corrected_psnr = compute_psnr(upscale(low_resolution, 2)[:, 96:], image[:, 96:])
    monkeypatch.setattr("patchprior.restoration.upscaling.correction.MAX_INPUT_PIXELS", 0)

    assert corrected_psnr > compute_psnr(upscale(low_resolution, 2)[:, 96:], image[:, 96:]) + 0.2


def test_upscale_applies_iterator_of_examples_to_every_plane(gray_image):
    stack = ImageData(np.stack([gray_image[:16, :16]] * 2), "ZYX")
    expected = upscale(stack.data[0], 2, [gray_image])
    np.testing.assert_array_equal(upscale(stack, 2, iter([gray_image])).data, [expected] * 2)
