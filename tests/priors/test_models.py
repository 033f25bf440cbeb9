import numpy as np
import pytest
from scipy import ndimage

from patchprior import BM3D, InputError, Model, NonLocalMeans, denoise, idealize
from tests.helpers import add_gaussian_noise, compute_psnr


def blur_image(image):
    return ndimage.gaussian_filter(image, 1, axes=(0, 1))


@pytest.mark.parametrize(
    ("values", "expected_input"),
    [
        (np.array([[51, 102]], np.uint8), [[0.2, 0.4]]),
        (np.array([[-0.1, 0.7]]), [[-0.1, 0.7]]),
        (np.array([[3000, 4000]], np.uint16), [[0, 1]]),
        (np.array([[1e-9, 3e-9]]), [[0, 1]]),
    ],
)
def test_function_receives_normalized_float32_image_and_sigma(values, expected_input):
    calls = []
    value_range = float(np.ptp(values))
    result = denoise(values, value_range / 10, lambda image, sigma: calls.append((image, sigma)) or image)
    ((image, sigma),) = calls
    assert image.dtype == np.float32
    np.testing.assert_allclose(image, expected_input, atol=1e-6)
    assert sigma == pytest.approx(np.ptp(expected_input) / 10)
    np.testing.assert_array_equal(result, values)


def test_function_may_modify_its_input(color_image):
    result = denoise(color_image, 5, lambda image, _: np.minimum(image, 0.8, out=image))
    np.testing.assert_array_equal(result, np.minimum(color_image, 204))


def test_integers_saturate_and_floats_do_not():
    def stretch_contrast(image, _):
        return 3 * image - 1

    assert denoise(np.array([[0, 255]], np.uint8), 25, stretch_contrast).tolist() == [[0, 255]]
    assert denoise(np.array([[0.0, 1.0]]), 0.1, stretch_contrast).tolist() == [[-1, 2]]


@pytest.mark.parametrize(
    ("prior", "message"),
    [
        ("bm5d", "choose from tv, nlm"),
        (NonLocalMeans, r"NonLocalMeans\(\)"),
        (3, "a name or a function"),
        (lambda image, _: image[1:], "preserve the input shape"),
        (lambda image, _: image * np.nan, "NaN"),
        (lambda image, _: (image * 255).astype(np.uint8), "uint8"),
        (lambda image, _: image * 255, "value_range"),
        (lambda image, _: image / 255, "value_range"),
        (lambda image, _: 2 * image - 1, "value_range"),
        (lambda image, _: image - blur_image(image), "predicts='noise'"),
        (Model(lambda image: blur_image(image), predicts="noise"), "predicts='image'"),
        (lambda image, _: image.reshape(-1, 32, 32), "multiple_of"),
    ],
)
def test_invalid_prior_raises_descriptive_error(prior, message, gray_image):
    with pytest.raises(InputError, match=message):
        denoise(gray_image, 5, prior)


@pytest.mark.parametrize(
    "model",
    [
        Model(lambda image: blur_image(image)),
        Model(lambda image, _: image - blur_image(image), predicts="noise"),
        Model(lambda image, sigma: blur_image(image) * (sigma > 1), value_range=(0, 255)),
        Model(lambda image, _: np.clip(blur_image(image), -1, 1), value_range=(-1, 1)),
        Model(lambda image, _: 255 * blur_image(image), output_range=(0, 255)),
        Model(lambda image, _: ndimage.gaussian_filter(image, 1), channels="grey"),
        Model(lambda image: blur_image(image), fixed_sigma=50),
    ],
)
def test_result_is_independent_of_model_conventions(model, color_image):
    np.testing.assert_allclose(denoise(color_image / 255, 0.1, model), blur_image(color_image / 255), atol=1e-5)


def test_input_is_padded_and_grayscale_is_replicated_to_rgb(gray_image):
    shapes = []
    model = Model(lambda image: shapes.append(image.shape) or image, multiple_of=64, channels="colour")
    np.testing.assert_array_equal(denoise(gray_image, 5, model), gray_image)
    assert shapes == [(128, 128, 3)]


def test_fixed_sigma_model_denoises_other_noise_levels(gray_image):
    noisy = add_gaussian_noise(gray_image, 6)

    def denoise_at_sigma_25(image):
        return denoise(image, 25 / 255, "bm3d")

    psnrs = [
        compute_psnr(denoise(noisy, 6, model), gray_image)
        for model in (Model(denoise_at_sigma_25, fixed_sigma=25), "bm3d", denoise_at_sigma_25)
    ]
    assert psnrs[0] == pytest.approx(psnrs[1], abs=0.05)
    assert psnrs[0] > psnrs[2] + 1


@pytest.mark.parametrize("factor", [0.5, 2])
def test_strength_calibration_compensates_for_sigma_scale(gray_image, factor):
    result = idealize(gray_image, lambda image, sigma: denoise(image, factor * sigma, "bm3d"), 1)
    assert factor * result.strength == pytest.approx(BM3D.strength, rel=0.15)


def test_strength_controls_displacement_for_model_without_sigma(gray_image):
    calibrated_result = idealize(gray_image, blur_image, 5)
    np.testing.assert_array_equal(
        idealize(gray_image, blur_image, 5, strength=calibrated_result.strength).flow, calibrated_result.flow
    )
    half_strength_result = idealize(gray_image, blur_image, 5, strength=calibrated_result.strength / 2)
    assert half_strength_result.history[-1].displacement < 0.8 * calibrated_result.history[-1].displacement


def test_fresh_noise_is_seeded_and_differs_between_iterations(gray_image):
    model_inputs = []
    result, repeated_result, reseeded_result = (
        idealize(
            gray_image, lambda image: model_inputs.append(image) or blur_image(image), 2, fresh_noise=True, seed=seed
        )
        for seed in (1, 1, 2)
    )
    assert np.std(model_inputs[-1] - model_inputs[-2]) > 0.1
    np.testing.assert_array_equal(result.flow, repeated_result.flow)
    assert not np.array_equal(result.flow, reseeded_result.flow)
