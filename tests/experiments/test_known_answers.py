"""Each experiment, on synthetic images whose result follows from their construction."""

import numpy as np
import PIL.Image
import pytest

from patchprior import expected_neighbors, reproduce
from patchprior.experiments.sweeps.law_error import compute_mean_errors, tabulate_law_errors
from patchprior.experiments.sweeps.prediction import SIGMAS, predict_with_constant_sigmas
from patchprior.recurrence.result import DISTANCES, Recurrence


@pytest.fixture
def run_figure(tmp_path):
    """A function that returns a figure's result and its sweep, for images in 8-bit intensity units."""

    def run(figure_number, test_image, external_images=None):
        (tmp_path / "train").mkdir()
        np.save(tmp_path / "test.npy", test_image / 255)
        for index, image in enumerate(external_images or [test_image]):
            np.save(tmp_path / f"train/{index}.npy", image / 255)
        reproduction = reproduce(tmp_path, [figure_number], quick=True)
        return reproduction.figures[figure_number], reproduction.sweeps.get(figure_number)

    return run


@pytest.fixture
def texture(rng):
    """White noise, in which no patch recurs."""
    return rng.uniform(20, 235, (40, 48))


@pytest.fixture
def periodic_texture(texture):
    """Its period of 12 pixels exceeds the local search radius. Each patch occurs 25 times."""
    return np.tile(texture[:12, :12], (6, 6))[:64, :64]


def make_flat_image(intensity):
    return np.full((32, 32), float(intensity))


def select_column(sweep, name, mode):
    """Return the column `name` over all patches, with one value for each swept value."""
    return sweep.table[name][(sweep.table["mode"] == mode) & (sweep.table["group"] == "all")]


def test_fig1_counts_every_patch_of_a_flat_image_as_a_neighbor(run_figure):
    recurrence, sweep = run_figure(1, make_flat_image(100))
    assert recurrence.neighbors(64, 0) == pytest.approx(28**2 - 1, rel=0.01)
    assert "fitted law" not in sweep.table.columns


def test_fig1_errors_vanish_for_counts_that_follow_the_law():
    gradients = np.arange(1.0, 100, 2)
    neighbors = expected_neighbors(DISTANCES[:, None], gradients)
    table = tabulate_law_errors(
        Recurrence({"patches": np.ones(50), "gradient": gradients, "neighbors": neighbors})
    ).table
    assert table["published law"] == pytest.approx(0, abs=1e-6)
    assert table["fitted law"] == pytest.approx(0, abs=1e-4)


def test_fig1_error_definitions():
    errors = compute_mean_errors(np.array([20.0, 100.0]), np.array([10.0, 100.0]))
    assert list(errors.values()) == pytest.approx([0.5, 10 / 110, np.log(2) / np.log(1000), 0.05])


def test_fig2_local_search_loses_when_the_period_exceeds_its_radius(run_figure, periodic_texture):
    result, sweep = run_figure(2, periodic_texture)
    assert result.metrics["share of pixels where best: 21x21 (all)"] < 0.35
    assert sweep.reference.metrics["fraction where best: 201x201 (all)"] > 0.8
    # The whole image equals the 201x201 region, and a tie goes to the smaller one.
    assert sweep.reference.metrics["fraction where best: whole image (all)"] == 0


def test_fig3_global_search_averages_all_copies_of_a_patch(run_figure, periodic_texture):
    result, sweep = run_figure(3, periodic_texture)
    assert result.metrics["squared error: local (all)"] == pytest.approx(15**2, rel=0.1)
    # Equal weights on the 25 copies give the minimum variance. The noise makes the weights unequal.
    assert 15**2 / 25 < result.metrics["squared error: adaptive (all)"] < 2 * 15**2 / 25
    local_error, global_error, difference = (
        select_column(sweep, name, "noise floor subtracted")[-1]
        for name in (
            "squared error: 21x21",
            "squared error: whole image",
            "squared error difference: whole image - 21x21",
        )
    )
    assert global_error == pytest.approx(15**2 / 25, rel=0.5)
    assert difference == pytest.approx(global_error - local_error)
    assert local_error > 15**2


def test_fig4_error_is_zero_only_where_the_database_has_a_copy(run_figure, texture):
    result, _ = run_figure(4, texture, [texture[:, :32]])
    planes = result.maps[1].planes
    assert planes["1 external"][:, :10] == pytest.approx(0, abs=0.01)
    assert planes["1 external"][:, 11:].min() > 10
    assert planes["internal"].min() > 10


def test_fig5_measures_a_brightness_offset_only_with_means_kept(run_figure, texture):
    result, _ = run_figure(5, texture, [texture + 10])
    assert result["RMSE, means kept: 1 external"] == pytest.approx(10, abs=0.01)
    assert result["RMSE, means removed: 1 external"] == pytest.approx(0, abs=0.01)


def test_fig5_error_on_a_paraboloid_is_proportional_to_the_vicinity(run_figure):
    curvature = 0.4
    result, sweep = run_figure(5, curvature * np.square(np.indices((32, 32)) - 16).sum(axis=0))
    # A shift by d adds a ramp of slope 2 * curvature * d, whose standard deviation over 5 pixels is sqrt(2) * slope.
    expected_errors = 2 * curvature * np.sqrt(2) * np.array([1, 2, 5, 10])
    assert select_column(sweep, "RMSE: internal", "single scale") == pytest.approx(expected_errors, rel=1e-3)
    assert sweep.reference["RMSE: internal"] == pytest.approx(result["RMSE, means removed: internal"])


def test_fig6_density_is_the_mean_kernel_value_of_the_offsets(run_figure):
    result, sweep = run_figure(6, make_flat_image(100), [make_flat_image(value) for value in (110, 110, 120, 120, 120)])

    def compute_expected_density(bandwidth):
        return 0.4 * np.exp(-(10**2) / (2 * bandwidth**2)) + 0.6 * np.exp(-(20**2) / (2 * bandwidth**2))

    assert result["density: internal"] == pytest.approx(1, rel=0.01)
    assert result["density: 5 external"] == pytest.approx(compute_expected_density(14.5), rel=0.01)
    expected_densities = compute_expected_density(select_column(sweep, "bandwidth (gray levels)", "means kept"))
    assert select_column(sweep, "density: 5 external", "means kept") == pytest.approx(expected_densities)
    assert select_column(sweep, "density: 5 external", "means removed") == pytest.approx(1)
    assert select_column(sweep, "density: internal", "means kept") == pytest.approx(1)


def test_fig7_prediction_from_a_copy_is_exact_and_certain(run_figure, texture):
    result, sweep = run_figure(7, texture)
    for quantity in ("prediction error", "uncertainty"):
        assert result[f"{quantity}: 1 external"] == pytest.approx(0, abs=0.01)
        for mode in ("means kept", "means removed"):
            values = select_column(sweep, f"{quantity}: 1 external", mode)
            assert values[0] == pytest.approx(0, abs=0.01)
            assert values[-1] > 100
    assert result.metrics["prediction error: internal (all)"] > texture.var() / 2


def test_fig7_two_candidates_give_a_bernoulli_mean_and_variance():
    candidates = np.array([[[0.0] * 4, [10.0] * 4]])
    means, variances = predict_with_constant_sigmas((np.array([[50.0, 250.0]]), candidates))
    probabilities = 1 / (1 + np.exp(200 / (2 * np.square(SIGMAS))))
    assert means[0, :, 0] == pytest.approx(10 * probabilities)
    assert variances[0] == pytest.approx(100 * probabilities * (1 - probabilities))


def test_fig8_upscaling_from_a_copy_restores_the_image(run_figure, texture):
    result, sweep = run_figure(8, texture)
    low_resolution = PIL.Image.fromarray(texture.astype(np.float32)).resize((24, 20), PIL.Image.Resampling.BICUBIC)
    bicubic = np.asarray(low_resolution.resize((48, 40), PIL.Image.Resampling.BICUBIC))
    expected_error = np.square(bicubic - texture)[2:-2, 2:-2].mean()
    for metrics in (result.metrics, sweep.reference.metrics):
        assert metrics["squared error: bicubic (all)"] == pytest.approx(expected_error, rel=1e-3)
        assert metrics["squared error: 1 external (all)"] < metrics["squared error: internal (all)"]
    assert select_column(sweep, "squared error: 1 external", "means kept")[0] == pytest.approx(0, abs=0.01)
    # With means removed, only the difference between the low- and high-resolution patch means remains.
    assert select_column(sweep, "squared error: 1 external", "means removed")[0] < 1


def test_fig9_error_from_a_flat_database_is_its_squared_offset(run_figure):
    result, sweep = run_figure(9, make_flat_image(100), [make_flat_image(110)] * 3 + [make_flat_image(100)] * 2)
    for source in ("3 external, all", "3 external, 1000 nearest"):
        assert result[f"squared error: {source}"] == pytest.approx(10**2, rel=1e-3)
        assert sweep.table[f"squared error: {source}"] == pytest.approx(10**2, rel=1e-3)
    for metrics in (result.metrics, sweep.reference.metrics):
        assert metrics["squared error: 5 external, all (all)"] < 60
        assert metrics["squared error: internal (all)"] < 25**2 / 10


def test_fig10_other_patches_represent_a_periodic_image_exactly(run_figure, periodic_texture):
    result, _ = run_figure(10, periodic_texture)
    assert result["RMSE: other patches"] == pytest.approx(0, abs=0.01)
    assert result["share alone in their cell: patches"] == pytest.approx(0)
    assert result.secondary_table["cells in a picture"] == pytest.approx([12**2 / 16])  # Occupancies of 16 to 31.


def test_fig10_atoms_represent_a_sinusoid_but_not_white_noise(run_figure, texture):
    image = np.hstack([texture, 128 + 20 * np.sin(np.indices(texture.shape)[1])])
    result, _ = run_figure(10, image)
    assert result.metrics["RMSE: K-SVD (smooth)"] < 5
    assert result.metrics["RMSE: K-SVD (detailed)"] > 20
    assert result.metrics["RMSE: other patches (detailed)"] > 20
    assert result.metrics["share alone in their cell: patches (detailed)"] == 1
