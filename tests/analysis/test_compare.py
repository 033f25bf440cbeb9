import numpy as np
import pytest
from scipy import ndimage

from patchprior import FileError, InputError, compare, idealize, impulse_response, probe
from patchprior.analysis.comparison import gaussian_blur
from patchprior.analysis.edges import CURVATURE_BINS, ORIENTATION_BINS, compute_axis_preference, compute_edge_histograms
from patchprior.analysis.probes import PROBES
from patchprior.analysis.result import BASELINE_NAME


def make_directional_blur(axis):
    return lambda image: ndimage.gaussian_filter1d(image, 2, axis)


@pytest.fixture
def isotropic_texture(rng):
    return 0.5 + 0.4 * np.tanh(8 * ndimage.gaussian_filter(rng.normal(size=(256, 256)), 2.5))


def test_edge_histograms_peak_at_true_orientation_and_curvature():
    y, x = np.indices((120, 120)) - 60
    assert (
        ORIENTATION_BINS[
            compute_edge_histograms(np.tanh((y + x * np.tan(np.pi / 6)) / 2)).orientation_histogram.argmax()
        ]
        == 30
    )
    disc = compute_edge_histograms(np.tanh((np.hypot(y, x) - 16) / 2))
    assert CURVATURE_BINS[disc.curvature_histogram.argmax()] == 1 / 16
    assert np.ptp(disc.orientation_histogram) < 0.5


def test_directional_blur_aligns_edges_and_baseline_is_isotropic(isotropic_texture):
    table = compare(
        isotropic_texture, {"horizontal": make_directional_blur(1), "vertical": make_directional_blur(0)}, 20, seeds=1
    ).orientation()
    horizontal, vertical, baseline = table["change (points)"].reshape(3, -1)
    assert (ORIENTATION_BINS[horizontal.argmax()], ORIENTATION_BINS[vertical.argmax()]) == (0, 90)
    assert np.abs(baseline).max() < 0.15 * horizontal.max()
    assert abs(compute_axis_preference(baseline)) < 1.5


@pytest.mark.parametrize(
    ("transform", "tolerance"),
    [(np.transpose, 0.02), (np.rot90, 0.2)],  # At an even size, a rotation swaps the solver's red and black pixels.
)
def test_tv_idealization_commutes_with_grid_symmetries(gray_image, transform, tolerance):
    result, transformed_result = (
        idealize(image, "tv", 10).image.astype(float) for image in (gray_image, transform(gray_image))
    )
    assert np.abs(transform(result) - transformed_result).mean() < tolerance * np.abs(result - gray_image).mean()


def test_gain_matrix_is_largest_on_its_diagonal(gray_image):
    comparison = compare([gray_image, gray_image.T], ["tv", "bm3d"], 20, seeds=2)
    matrix = comparison.matrix()
    summary = comparison.summary()
    gains = matrix["gain (dB)"].reshape(3, 2)
    assert gains[:2].argmax(axis=0).tolist() == [0, 1]
    np.testing.assert_allclose(summary["gain (dB)"][:2], gains.diagonal())
    assert (matrix["gain (dB) standard error"] > 0).all()
    assert "its own strength" in matrix.caption
    assert "<iframe" in comparison._repr_html_()


def test_strength_sweep_and_displacement_matching(gray_image):
    sweep = compare(gray_image, ["tv", "nlm"], 3, strength=[10, 20], seeds=1)
    assert sweep.runs[:4] == ["tv at 10", "tv at 20", "nlm at 10", "nlm at 20"]
    assert sweep.summary()["strength"][:4].tolist() == [10, 20, 10, 20]
    matched = compare(gray_image, ["tv", "nlm"], 8, displacement=0.3, seeds=1)
    np.testing.assert_allclose(matched.summary()["displacement (px)"], 0.3, rtol=0.05)
    assert "equal mean displacement" in matched.strength_selection
    with pytest.raises(InputError, match="at least one"):
        compare([], ["tv"])


@pytest.mark.parametrize("name", PROBES)
def test_probe_is_not_a_fixed_point_of_tv(name):
    assert idealize(probe(name, 128), "tv", 5).history[-1].displacement > 0.03


def test_impulse_response_of_linear_filter_equals_its_kernel(gray_image):
    impulse = np.zeros(gray_image.shape)
    impulse[30, 50] = 1
    np.testing.assert_allclose(impulse_response(gray_image, gaussian_blur, (30, 50)), gaussian_blur(impulse), atol=1e-5)


def test_compare_rejects_a_prior_with_the_name_of_the_baseline():
    with pytest.raises(InputError, match="run names must be unique"):
        compare(probe("curves", 32), {BASELINE_NAME: "tv", "nlm": "nlm"})


def test_compare_accepts_a_single_path_as_its_priors(tmp_path):
    with pytest.raises(FileError, match=r"missing\.safetensors"):
        compare(probe("curves", 32), tmp_path / "missing.safetensors")
