import numpy as np
import pytest
import safetensors.numpy
from scipy import signal, stats

from patchprior import EPLL, KSVD, FileError, denoise, describe_weights, load_prior
from patchprior.backends.cpu.filter_bank import (
    FILTER_COUNT,
    KNOT_COUNT,
    RESPONSE_SCALE,
    compute_student_t_gradient,
    compute_tabulated_gradient,
)
from patchprior.io.weights import BUNDLED_WEIGHTS_DIRECTORY
from patchprior.priors.registry import LEARNED_PRIORS
from patchprior.visualization.learned_weights import plot_learned_weights
from tests.helpers import add_gaussian_noise, compute_psnr


def compute_reference_gradient(plane, filters, compute_influence):
    influences = (
        compute_influence(filter_index, signal.correlate2d(plane, taps, "valid"))
        for filter_index, taps in enumerate(filters)
    )
    return sum(map(signal.convolve2d, influences, filters, strict=True))


def test_filter_bank_gradients_match_reference(rng):
    plane = rng.normal(size=(23, 37)).astype("f4")
    filters = rng.normal(size=(FILTER_COUNT, 5, 5)).astype("f4")
    alphas = rng.random(FILTER_COUNT, "f4")
    tables = rng.random((FILTER_COUNT, KNOT_COUNT), "f4")
    expected = compute_reference_gradient(
        plane, filters, lambda filter_index, response: alphas[filter_index] * response / (1 + response * response / 2)
    )
    np.testing.assert_allclose(compute_student_t_gradient(plane, filters, alphas), expected, atol=1e-3)
    knots = np.linspace(-1, 1, KNOT_COUNT)
    expected = compute_reference_gradient(
        plane,
        filters,
        lambda filter_index, response: np.interp(
            response / (RESPONSE_SCALE + abs(response)), knots, tables[filter_index]
        ),
    )
    np.testing.assert_allclose(compute_tabulated_gradient(plane, filters, tables), expected, atol=5e-3)


def test_mixture_applies_wiener_filter_of_map_component(gray_image):
    patches = add_gaussian_noise(gray_image, 10)[:64, :64].reshape(8, 8, 8, 8).swapaxes(1, 2).reshape(64, 64)
    patches -= patches.mean(axis=1, keepdims=True)
    weights, covariances = (EPLL().tensors[name].astype(float) for name in ("weights", "covariances"))
    noisy_covariances = covariances + 100 * np.eye(64)
    component_indices = np.argmax(
        [
            np.log(weight) + stats.multivariate_normal(cov=covariance).logpdf(patches)
            for weight, covariance in zip(weights, noisy_covariances, strict=True)
        ],
        0,
    )
    expected = (
        covariances[component_indices] @ np.linalg.solve(noisy_covariances[component_indices], patches[..., None])
    )[..., 0]
    result = EPLL().mixture.create_denoiser(100, 1 / 100, beam=16)(patches.copy())
    assert (
        np.mean(np.abs(result - expected).max(axis=1) < 0.01) > 0.85
    )  # Averaging the trailing eigenvalues changes the selected component in near ties.


def test_auto_has_higher_psnr_than_bm3d(gray_image, color_image):
    for clean in (gray_image, color_image):
        auto_psnr, bm3d_psnr = (
            compute_psnr(denoise(add_gaussian_noise(clean, 25), 25, prior), clean) for prior in ("auto", "bm3d")
        )
        assert auto_psnr > bm3d_psnr + 0.2


@pytest.mark.parametrize("sigma", [2, 25])
def test_auto_matches_bm3d_psnr_on_periodic_patterns(sigma):
    y, x = np.indices((128, 128))
    for clean in (128 + 120 * np.sin(x * np.pi / 4) * np.sin(y * np.pi / 6), 255.0 * (x % 9 > 1)):
        auto_psnr, bm3d_psnr = (
            compute_psnr(denoise(add_gaussian_noise(clean, sigma), sigma, prior), clean) for prior in ("auto", "bm3d")
        )
        assert auto_psnr > bm3d_psnr - 0.1


def test_bundled_weights_have_provenance_and_total_under_20_mb():
    paths = list(BUNDLED_WEIGHTS_DIRECTORY.iterdir())
    assert {path.stem for path in paths} == {*LEARNED_PRIORS, "auto", "auto-colour", "auto-blind", "upscale"}
    assert sum(path.stat().st_size for path in paths) < 20e6
    for path in paths:
        weights = describe_weights(path)
        assert weights.command.startswith(f"patchprior train {path.stem} --data open-photos")
        assert weights.data.startswith("178 pictures")


@pytest.mark.parametrize("name", LEARNED_PRIORS)
def test_plot_learned_weights_renders_nonconstant_image(name):
    assert np.nanstd(plot_learned_weights(LEARNED_PRIORS[name]()).axes[0].images[0].get_array()) > 0.1


def test_invalid_weight_files_raise_file_error(tmp_path):
    path = tmp_path / "a.safetensors"
    header = describe_weights(BUNDLED_WEIGHTS_DIRECTORY / "foe.safetensors").build_header()
    safetensors.numpy.save_file({}, path, header | {"format_version": "999"})
    with pytest.raises(FileError, match="upgrade patchprior"):
        load_prior(path)
    with pytest.raises(FileError, match="not 'ksvd'"):
        KSVD(weights=BUNDLED_WEIGHTS_DIRECTORY / "foe.safetensors")
    path.write_bytes(b"junk")
    with pytest.raises(FileError, match="damaged"):
        load_prior(path)
