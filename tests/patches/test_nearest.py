import numpy as np
import pytest
from skimage import data

from patchprior import InputError, PatchIndex, nearest_patches, pyramid, rescale
from patchprior.patches import index
from tests.reference.search import compute_all_distances


def assert_exact_neighbors(result, distances, positions):
    """Assert that the distances are minimal and belong to distinct positions, for any tie-breaking order."""
    k = result.ssd.shape[2]
    ssd = result.ssd.reshape(-1, k)
    column_indices = {position: column for column, position in enumerate(positions)}
    columns = np.array(
        [column_indices[tuple(position)] for position in result.positions.reshape(-1, 3).tolist()]
    ).reshape(-1, k)
    np.testing.assert_allclose(ssd, np.sort(distances)[:, :k], rtol=1e-4, atol=0.01)
    np.testing.assert_allclose(ssd, np.take_along_axis(distances, columns, 1), rtol=1e-4, atol=0.01)
    assert (np.diff(ssd) >= 0).all()
    assert np.diff(np.sort(columns)).all()


@pytest.mark.parametrize("fixture_name", ["gray_image", "color_image"])
@pytest.mark.parametrize("remove_mean", [True, False])
@pytest.mark.parametrize(("patch_size", "k"), [(3, 1), (5, 9), (8, 40), (12, 2)])
def test_search_of_separate_source_matches_brute_force(fixture_name, remove_mean, patch_size, k, request):
    source = request.getfixturevalue(fixture_name)
    image = source[20:45, 70:40:-1]
    assert_exact_neighbors(
        nearest_patches(image, source, k, patch_size, remove_mean),
        *compute_all_distances(image, [source], patch_size, remove_mean),
    )


def test_search_returns_1000_neighbors_from_multilevel_tree(gray_image):
    image = gray_image[:9, :20]
    source = data.camera()[200:, 100:300]
    assert_exact_neighbors(nearest_patches(image, source, 1000), *compute_all_distances(image, [source]))


@pytest.mark.parametrize(("vicinity", "expected_vicinity"), [(None, 5), (1, 1), (0, 0)])
def test_self_search_excludes_vicinity(gray_image, vicinity, expected_vicinity):
    image = gray_image[:30, :40]
    assert_exact_neighbors(
        nearest_patches(image, k=3, vicinity=vicinity),
        *compute_all_distances(image, [image], vicinity=expected_vicinity),
    )


def test_pyramid_search_matches_brute_force(gray_image):
    image = gray_image[:30, :40]
    assert_exact_neighbors(
        nearest_patches(image, "pyramid", 4), *compute_all_distances(image, pyramid(image), vicinity=5)
    )


def test_search_ignores_sources_smaller_than_patch(gray_image):
    sources = [gray_image[:3], gray_image[:30, :20], gray_image[:40, :4], gray_image[50:55, 50:55], gray_image[60:]]
    assert_exact_neighbors(
        nearest_patches(gray_image[30:50, 30:50], iter(sources), 5),
        *compute_all_distances(gray_image[30:50, 30:50], sources),
    )


@pytest.mark.parametrize("level_count", [1, 2])
def test_search_returns_distinct_neighbors_for_tied_distances(level_count, rng):
    image = rng.integers(0, level_count, (40, 40), np.uint8) * 200
    assert_exact_neighbors(
        nearest_patches(image, k=7, patch_size=3), *compute_all_distances(image, [image], 3, vicinity=3)
    )


@pytest.mark.parametrize("remove_mean", [True, False])
def test_search_respects_per_patch_radius(color_image, remove_mean, rng):
    image = color_image[:28, :45]
    radius = rng.choice([9, 10.5, 20, np.inf], (24, 41))
    result = nearest_patches(image, "pyramid", 6, remove_mean=remove_mean, radius=radius)
    assert_exact_neighbors(
        result, *compute_all_distances(image, pyramid(image), 5, remove_mean, vicinity=5, radius=radius)
    )


def test_distances_scale_with_image_units(gray_image):
    expected = nearest_patches(gray_image).ssd
    np.testing.assert_allclose(nearest_patches(gray_image * 1e-9 + 1e-5).ssd * 1e18, expected, rtol=1e-3, atol=0.01)


@pytest.mark.parametrize(("load_image", "patch_size"), [(data.camera, 5), (data.grass, 5), (data.astronaut, 8)])
def test_approximate_search_has_recall_above_80_percent(load_image, patch_size):
    image = load_image()[100:260, 150:310]
    exact, approximate = (
        nearest_patches(image, rescale(image, 0.75), 3, patch_size, exact=exact).ssd for exact in (True, False)
    )
    assert np.isclose(approximate, exact, rtol=1e-3).mean() > 0.8
    assert 1 <= approximate.mean() / exact.mean() < 1.02


def test_result_is_independent_of_worker_count(gray_image):
    serial, parallel = (
        nearest_patches(np.tile(gray_image, (2, 1)), gray_image.T, 2, exact=False, workers=workers)
        for workers in (1, 2)
    )
    np.testing.assert_array_equal(serial.positions, parallel.positions)


def test_streamed_blocks_equal_query_result(gray_image, monkeypatch):
    monkeypatch.setattr(index, "_MAX_NEIGHBORS_PER_BLOCK", 5000)
    patch_index = PatchIndex(gray_image)
    rows, blocks = zip(*patch_index.stream(gray_image.T, 4), strict=True)
    assert len(blocks) > 5
    assert (rows[0].start, rows[-1].stop) == (0, 108)
    np.testing.assert_array_equal(
        np.concatenate([block.ssd for block in blocks]), patch_index.query(gray_image.T, 4).ssd
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"source": []}, "empty"),
        ({"source": np.zeros((4, 30))}, "every source is smaller"),
        ({"source": np.zeros((6, 6)), "k": 5}, "k=5 exceeds the 4 patches"),
        ({"k": 200}, "k=200 exceeds the 175 candidates"),
        ({"radius": 3}, "increase radius"),
        ({"radius": np.ones((2, 2))}, r"got shape \(2, 2\)"),
        ({"k": 1001}, "1 to 1000"),
        ({"patch_size": 13}, "3 to 12"),
        ({"source": np.zeros((9, 9, 3))}, "1 channels but source 0 has 3"),
        ({"source": np.full((9, 9), np.nan)}, "missing"),
        ({"source": "photo.png"}, "pyramid"),
    ],
)
def test_nearest_patches_rejects_invalid_arguments(gray_image, arguments, message):
    with pytest.raises(InputError, match=message):
        nearest_patches(gray_image[:20, :20], **arguments)
