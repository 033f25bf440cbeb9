"""Eigenmodes, stable modes and samples of denoisers for which they are known."""

from types import SimpleNamespace

import numpy as np
import pytest
from scipy import ndimage

from patchprior import BM3D, InputError, Model, compute_eigenmodes, find_stable_mode, sample_prior
from patchprior.analysis.jacobian import RELATIVE_STEPS, create_jacobian


def blur_periodically(image):
    return ndimage.gaussian_filter(image, 1.5, mode="wrap", axes=(0, 1))


def compute_frequency_response(shape):
    impulse = np.zeros(shape)
    impulse[0, 0] = 1
    return np.fft.fft2(blur_periodically(impulse)).real


@pytest.mark.parametrize("shape", [(32, 32), (20, 28), (6, 7), (16, 16, 3)])
def test_eigenvalues_of_periodic_blur_are_its_frequency_response_with_multiplicity(shape, rng):
    response = compute_frequency_response(shape[:2]).repeat(np.prod(shape[2:], dtype=int))

    modes = compute_eigenmodes(rng.integers(256, size=shape, dtype=np.uint8), blur_periodically, 25)

    np.testing.assert_allclose(modes.values, np.sort(response)[::-1][:16], atol=1e-3)
    assert modes.vectors.shape == (16, *shape)
    assert np.linalg.matrix_rank(modes.vectors.reshape(16, -1), 0.01) == 16
    for value, vector in zip(modes.values, modes.vectors, strict=True):
        assert np.linalg.norm(blur_periodically(vector) - value * vector) < 0.01
    assert modes.asymmetry < 1e-3


def test_asymmetry_and_complex_eigenvalues_of_shifted_blur(rng):
    def blur_and_shift(image):
        return np.roll(blur_periodically(image), 1, axis=1)

    response = compute_frequency_response((16, 16)) * np.exp(-2j * np.pi * np.fft.fftfreq(16))

    modes = compute_eigenmodes(rng.random((16, 16)), blur_and_shift, 0.1, count=5)

    np.testing.assert_allclose(modes.values, np.sort(response.real, axis=None)[::-1][:5], atol=1e-3)
    assert modes.imaginary_parts.max() == pytest.approx(abs(response[0, 1].imag), abs=1e-3)
    assert modes.asymmetry == pytest.approx(2 * np.linalg.norm(response.imag) / np.linalg.norm(response), rel=0.2)


def test_bm3d_jacobian_uses_the_matches_of_the_unperturbed_image(gray_image, rng):
    planes = (gray_image[None, :32, :32] / 255 + rng.normal(0, 0.1, (1, 32, 32))).astype(np.float32)
    jacobian = create_jacobian(BM3D(refresh=1), planes, 0.1, "auto", rng)
    fixed_matches = BM3D(refresh=100).warm()
    fixed_matches(planes, 0.1)
    vector = rng.choice([-1.0, 1.0], planes.shape).astype(np.float32)
    differences = [
        (fixed_matches(planes + step * vector, 0.1) - fixed_matches(planes - step * vector, 0.1)) / (2 * step)
        for step in (0.1 * relative_step for relative_step in RELATIVE_STEPS)
    ]

    product = jacobian.multiply(vector.ravel())

    assert any(np.allclose(product, difference.ravel(), atol=1e-3) for difference in differences)


def test_autograd_matches_finite_differences_through_model_conventions(rng):
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    network = torch.nn.Sequential(
        torch.nn.Conv2d(1, 4, 3, padding=1), torch.nn.Tanh(), torch.nn.Conv2d(4, 1, 3, padding=1)
    )
    model = Model(network, predicts="noise", value_range=(-1, 1), fixed_sigma=40, multiple_of=4, check_output=False)
    image = rng.random((5, 5, 3))

    autograd, differences = (
        compute_eigenmodes(image, model, 0.1, 4, method=method) for method in ("auto", "finite-differences")
    )

    assert autograd.method == "autograd"
    np.testing.assert_allclose(autograd.values, differences.values, atol=2e-3)


@pytest.mark.data
@pytest.mark.filterwarnings("ignore")
def test_dncnn_eigenvalues_agree_between_autograd_and_finite_differences(public_data_directory, gray_image, rng):
    pytest.importorskip("torch")
    from benchmarks.dncnn import load_dncnn_module

    model = Model(load_dncnn_module(SimpleNamespace(root=public_data_directory)), predicts="noise", channels="grey")
    noisy = gray_image[20:32, 40:52] / 255 + rng.normal(0, 25 / 255, (12, 12))

    autograd, differences = (
        compute_eigenmodes(noisy, model, 25 / 255, method=method) for method in ("autograd", "finite-differences")
    )

    np.testing.assert_allclose(differences.values, autograd.values, rtol=0.02)


def test_stable_mode_of_periodic_blur_is_the_lowest_frequency(rng):
    image = rng.normal(1000, 50, (24, 32))

    mode = find_stable_mode(image, blur_periodically)

    power = np.abs(np.fft.fft2(mode.image - image.mean())) ** 2
    assert power[0, [1, -1]].sum() > 0.999 * power.sum()
    assert mode.value == pytest.approx(compute_frequency_response(image.shape)[0, 1], abs=1e-4)
    assert (mode.image.mean(), mode.image.std()) == pytest.approx((image.mean(), image.std()))
    assert len(mode.history) < 2000


@pytest.mark.parametrize(("exponent", "variance", "mean"), [(2, 0.01, 0.5), (3, 0.04, 0.0)])
def test_samples_of_wiener_denoiser_have_the_spectrum_of_its_process(exponent, variance, mean):
    frequencies = np.hypot(*np.meshgrid(*[np.fft.fftfreq(32)] * 2))
    spectrum = (frequencies + 0.02) ** -exponent
    spectrum *= variance / spectrum.mean()

    def apply_wiener_filter(image, sigma):
        return mean + np.fft.ifft2(np.fft.fft2(image - mean) * spectrum / (spectrum + sigma**2)).real

    samples = np.array([sample_prior(apply_wiener_filter, (32, 32), seed).image for seed in range(16)])

    ratios = np.mean(np.abs(np.fft.fft2(samples - mean, norm="ortho")) ** 2, axis=0) / spectrum
    band_indices = np.digitize(frequencies, [0.1, 0.2, 0.3, 0.4, 0.5])
    np.testing.assert_allclose(ndimage.mean(ratios, band_indices, range(6)), 1, rtol=0.1)


def test_samples_are_seeded():
    first, repeated, reseeded = (sample_prior("tv", (12, 16, 3), seed, steps=5).image for seed in (1, 1, 2))
    assert first.shape == (12, 16, 3)
    np.testing.assert_array_equal(first, repeated)
    assert not np.array_equal(first, reseeded)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: compute_eigenmodes(np.eye(4), "tv", 0.1, 17), "count must be an integer from 1 to 16"),
        (lambda: compute_eigenmodes(np.eye(4), "tv", 0), "sigma"),
        (lambda: compute_eigenmodes(np.eye(4), blur_periodically, 0.1, method="autograd"), "PyTorch module"),
        (lambda: find_stable_mode(np.ones((8, 8)), "tv"), "constant"),
        (lambda: sample_prior("tv", 8), "shape"),
        (lambda: sample_prior("tv", (8, 0)), "shape"),
    ],
)
def test_invalid_argument_raises_input_error(call, message):
    with pytest.raises(InputError, match=message):
        call()
