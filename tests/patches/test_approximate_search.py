import numpy as np
import pytest

from patchprior import InputError, nearest_patches
from patchprior.backends.cpu.neighbor_moments import average_neighbor_moments
from patchprior.backends.cpu.search.atlas import PatchAtlas
from patchprior.backends.cpu.search.cell_search import CellBudget, search_cells
from patchprior.backends.cpu.search.cell_selection import select_cells
from patchprior.backends.cpu.search.heap import unpack_entries
from patchprior.backends.cpu.search.propagation import refine_neighbors
from patchprior.backends.cpu.search.tree import LOWER_BOUND, UPPER_BOUND, build_tree
from patchprior.patches.extraction import make_gaussian_window, make_grid_coordinates
from tests.helpers import add_gaussian_noise
from tests.reference.search import compute_all_distances


def build_atlas(image, remove_mean=True):
    return PatchAtlas([image[None].astype(np.float32)], 5, remove_mean)


def assert_valid_neighbors(result, distances, positions):
    """Assert that the neighbors are distinct, sorted, not excluded, and at the reported distances."""
    ssd = result.ssd.reshape(len(distances), -1)
    column_indices = {position: column for column, position in enumerate(positions)}
    columns = np.reshape([column_indices[tuple(row)] for row in result.positions.reshape(-1, 3).tolist()], ssd.shape)
    np.testing.assert_allclose(ssd, np.take_along_axis(distances, columns, 1), rtol=1e-4, atol=0.01)
    assert (np.diff(ssd) >= 0).all()
    assert np.diff(np.sort(columns)).all()


def test_selected_cells_have_the_smallest_box_distances(gray_image):
    atlas = build_atlas(gray_image)
    tree = build_tree(atlas, None)
    coordinates, probes = select_cells(tree, atlas.buffer, atlas.list_patch_indices()[::50].copy(), 7)
    boxes = tree.boxes[tree.first_child < 0]
    points = coordinates[:, None, : boxes.shape[1]]
    nearest_points = points.clip(boxes[:, :, LOWER_BOUND].min(axis=-1), boxes[:, :, UPPER_BOUND].max(axis=-1))
    box_distances = np.square(nearest_points - points).sum(axis=-1)
    distances, cells = unpack_entries(probes)
    np.testing.assert_allclose(distances, np.sort(box_distances)[:, :7], rtol=1e-4, atol=1e-6)
    np.testing.assert_allclose(distances, np.take_along_axis(box_distances, cells, 1), rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize("k", [1, 9, 16, 40])
def test_unlimited_cell_search_matches_brute_force(gray_image, k):
    image = gray_image[20:41, 70:40:-1]
    source = build_atlas(gray_image)
    queries = build_atlas(image)
    arguments = build_tree(source, None), source.buffer, queries.buffer, queries.list_patch_indices()
    distances = np.sort(unpack_entries(search_cells(*arguments, k, CellBudget(1.0, 1000), 0))[0])
    expected = np.sort(compute_all_distances(image, [gray_image])[0])[:, :k]
    np.testing.assert_allclose(distances, expected, rtol=1e-3, atol=0.1)


def test_propagation_finds_a_shifted_copy_from_one_cell(rng):
    image = rng.normal(size=(100, 100))
    source = build_atlas(image)
    queries = build_atlas(add_gaussian_noise(image[30:70, 20:60], 0.3))
    arguments = build_tree(source, None), source.buffer, queries.buffer, queries.list_patch_indices()
    expected = source.compute_grid_indices(np.arange(30, 66), np.arange(20, 56)).reshape(-1, 1)
    heaps = search_cells(*arguments, 1, CellBudget(1.0, 1), 0)
    assert (unpack_entries(heaps)[1] == expected).mean() < 0.8
    refine_neighbors(*arguments, 0, heaps)
    assert (unpack_entries(heaps)[1] == expected).mean() > 0.99


@pytest.mark.parametrize(
    ("fixture_name", "patch_size", "k", "vicinity"),
    [("gray_image", 5, 1, 5), ("gray_image", 3, 300, 1), ("gray_image", 5, 20, 22), ("color_image", 8, 4, 8)],
)
def test_approximate_neighbors_are_valid(fixture_name, patch_size, k, vicinity, request):
    image = request.getfixturevalue(fixture_name)[:50, :53]
    assert_valid_neighbors(
        nearest_patches(image, None, k, patch_size, exact=False, vicinity=vicinity),
        *compute_all_distances(image, [image], patch_size, vicinity=vicinity),
    )


def test_approximate_search_returns_distinct_neighbors_of_a_constant_image():
    image = np.full((40, 40), 7, np.uint8)
    assert_valid_neighbors(nearest_patches(image, k=7, exact=False), *compute_all_distances(image, [image], vicinity=5))


def test_approximate_search_rejects_too_many_neighbors(gray_image):
    with pytest.raises(InputError, match="k=200 exceeds the 175 candidates"):
        nearest_patches(gray_image[:20, :20], k=200, exact=False)


def test_neighbor_moments_match_brute_force(rng):
    plane = rng.normal(size=(20, 30))
    source = build_atlas(plane, remove_mean=False)
    queries = build_atlas(np.zeros((12, 15)))
    grid = make_grid_coordinates((12, 15), 5, 2)
    window = make_gaussian_window(5, 2.0)
    neighbor_indices = rng.choice(source.list_patch_indices(), (queries.buffer.pixels.shape[1], 3))
    weights = rng.dirichlet(np.ones(3), len(neighbor_indices)).astype(np.float32)
    sums = np.zeros((3, 12, 15))
    for query_index in queries.compute_grid_indices(*grid).ravel():
        y, x = divmod(query_index, queries.buffer.pitch)
        patches = source.gather_patches(neighbor_indices[query_index]).reshape(3, 5, 5)
        mean = np.average(patches, 0, weights[query_index])
        variance = np.average((patches - mean) ** 2, 0, weights[query_index]).mean()
        sums[:, y : y + 5, x : x + 5] += window * mean, window * variance, window
    result = average_neighbor_moments(
        queries, source, grid, window, 12, lambda indices: (neighbor_indices[indices], weights[indices])
    )
    np.testing.assert_allclose(result, sums[:2] / sums[2], atol=1e-5)
