import numpy as np
import pytest

from patchprior import idealize, probe, read_image
from patchprior.visualization.idealization import build_idealization_writers
from patchprior.visualization.rendering import DisplayMapper, colorize_flow
from patchprior.visualization.viewer import build_flow_data


def test_colorize_flow_matches_the_middlebury_color_wheel():
    flow = np.array([[[0, 0], [2, 0], [1, 0], [0, 2], [-2, 0], [0, -2]]], np.float32)

    colors = colorize_flow(flow)[0]

    np.testing.assert_array_equal(colors[:3], [[255, 255, 255], [255, 0, 0], [255, 128, 128]])
    np.testing.assert_allclose(colors[3:], [[255, 230, 0], [0, 209, 255], [88, 0, 255]], atol=15)


def test_colorize_flow_saturates_at_a_given_displacement():
    colors = colorize_flow(np.array([[[2, 0], [8, 0]]], np.float32), max_displacement=4)[0]

    np.testing.assert_array_equal(colors, [[255, 128, 128], [255, 0, 0]])


def test_display_mapper_uses_the_range_of_the_original():
    original = np.array([[30000, 30400, 31000]], np.uint16)

    assert np.array(DisplayMapper(original)(original + 200)).tolist() == [[51, 153, 255]]


def test_warped_grid_moves_opposite_to_the_backward_flow():
    flow = np.full((8, 12, 2), [2, -1], np.float32)

    polylines = build_flow_data(flow)["gridPath"].split("M")[1:]

    assert len(polylines) == 2 + 3
    assert polylines[0].startswith("-1.5 1.5 -0.5 1.5 ")
    assert polylines[2].startswith("-1.5 1.5 -1.5 2.5 ")


@pytest.mark.parametrize("label", ["tv", "original", "flow"])
def test_montage_has_three_panels_for_any_prior_label(tmp_path, label):
    result = idealize(probe("curves", 32), "tv", iterations=1)

    build_idealization_writers(result, "curves", label, {})["curves-side-by-side.png"](tmp_path / "montage.png")

    assert read_image(tmp_path / "montage.png").shape[1] == 3 * 32 + 2 * 8
