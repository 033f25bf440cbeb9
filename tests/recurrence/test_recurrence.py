import json

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import patchprior
from patchprior import FileError, InputError, RecurrenceLaw, expected_neighbors, measure_recurrence, search_radius
from patchprior.recurrence.lookup import find_patch_recurrence
from patchprior.recurrence.measurement import DEFAULT_BANDWIDTH


def count_neighbors_brute_force(image, distance):
    patches = sliding_window_view(image.astype(float), (5, 5))
    counts = np.zeros(patches.shape[:2])
    rows, columns = np.indices(patches.shape[:2])
    for y, x in np.ndindex(counts.shape):
        weights = np.exp(-np.square(patches - patches[y, x]).mean((2, 3)) / (2 * DEFAULT_BANDWIDTH**2))
        counts[y, x] = weights[np.hypot(rows - y, columns - x) <= distance].sum() - 1
    return counts


def test_expected_neighbors_inverts_search_radius():
    assert search_radius(64, 40) == pytest.approx(125.7, abs=0.05)
    neighbors, gradient = np.meshgrid([2.0, 64, 5000], [0, 15, 60])
    np.testing.assert_allclose(expected_neighbors(search_radius(neighbors, gradient), gradient), neighbors)
    assert patchprior.expected_density(10, 5) == pytest.approx(expected_neighbors(10, 5) / (100 * np.pi))
    with pytest.raises(InputError, match="gradient"):
        search_radius(64, -1)


def test_neighbor_counts_match_brute_force(gray_image):
    image = gray_image[:30, :40]
    counts = count_neighbors_brute_force(image, 8)
    table = measure_recurrence(image, exact=True).table()
    np.testing.assert_allclose(patchprior.recurrence_map(image, 8)[2:-2, 2:-2], counts, rtol=0.007, atol=1e-3)
    is_distance_8 = table["distance"] == 8
    assert np.average(table["neighbors"][is_distance_8], weights=table["patches"][is_distance_8]) == pytest.approx(
        counts.mean(), rel=0.007
    )


def test_sampling_is_seeded_and_standard_errors_are_calibrated(gray_image):
    exact, sampled = (
        measure_recurrence(gray_image, **options).table() for options in ({"exact": True}, {"samples": 40})
    )
    is_subsampled = sampled["samples"] < sampled["patches"] / 2
    z_scores = (sampled["neighbors"] - exact["neighbors"])[is_subsampled] / sampled["neighbors standard error"][
        is_subsampled
    ]
    assert 0.6 < z_scores.std() < 1.6
    np.testing.assert_array_equal(measure_recurrence(gray_image, samples=40).table()["neighbors"], sampled["neighbors"])
    assert not np.array_equal(
        measure_recurrence(gray_image, samples=40, seed=1).table()["neighbors"], sampled["neighbors"]
    )


def test_constant_image_has_unit_density_at_every_scale():
    measured = measure_recurrence(np.full((200, 200), 7, np.uint8))
    assert measured.density(10, 0) == pytest.approx(1, rel=1e-3)
    assert measured.compute_scale_slope() == pytest.approx(-0.446, abs=0.03)


def test_12bit_image_requires_data_range_and_matches_8bit(gray_image):
    recurrence_12bit = measure_recurrence(gray_image * np.uint16(16), data_range=16 * 255)
    assert recurrence_12bit.neighbors(8, 12) == pytest.approx(measure_recurrence(gray_image).neighbors(8, 12), rel=0.05)
    with pytest.raises(InputError, match="data_range"):
        measure_recurrence(gray_image * np.uint16(16))


def test_fitted_law_reduces_error_and_round_trips_through_json(gray_image, color_image, tmp_path):
    measured = measure_recurrence([gray_image, color_image])
    path = tmp_path / "law.json"
    law = measured.fit()
    assert law.mean_error < measured.compute_law_error().mean_error
    law.save(path)
    assert RecurrenceLaw.load(path) == law
    path.write_text(path.read_text().replace('"version": 1', '"version": 2'))
    with pytest.raises(FileError, match="upgrade"):
        RecurrenceLaw.load(path)


def test_find_patch_recurrence_locates_duplicated_patch(rng):
    luma = rng.uniform(0, 255, (40, 50)).astype("f4")
    luma[30:35, 8:13] = luma[3:8, 20:25]

    duplicate, *poor_matches = find_patch_recurrence(luma, 5, 22).scales[0].matches

    assert duplicate == ([10.5, 32.5], 0, luma[3:8, 20:25].tolist())
    assert len(poor_matches) == 2
    for (x, y), difference, _ in poor_matches:
        window = luma[int(y) - 2 : int(y) + 3, int(x) - 2 : int(x) + 3]
        assert difference == pytest.approx(np.sqrt(np.mean(np.square(window - luma[3:8, 20:25]))))


@pytest.mark.parametrize("field", ["offset", "growth", "gradient_scale", "mean_error"])
@pytest.mark.parametrize("value", [-5, "abc", {}, [1, 2], [1, 2, -3, 4], [1, "2", -3], [1, 2, 3], [np.nan, 2, -3]])
def test_load_error_names_malformed_field_and_value(tmp_path, field, value):
    path = tmp_path / "law.json"
    RecurrenceLaw().save(path)
    path.write_text(json.dumps(json.loads(path.read_text()) | {field: value}))

    with pytest.raises(FileError, match=rf"\({field} must be") as error:
        RecurrenceLaw.load(path)

    assert f"got {value!r}" in str(error.value)


def test_scale_slope_omits_scales_smaller_than_a_patch():
    measured = measure_recurrence(np.full((10, 10), 7, np.uint8))

    patch_counts = [6**2 - 1, 4**2, 2**2, 1]  # The scaled image has 10, 8, 6 and 5 pixels per side.
    assert measured.compute_scale_slope() == pytest.approx(np.polyfit(range(4), np.log(patch_counts), 1)[0], abs=0.01)
