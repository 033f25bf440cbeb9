import io
import itertools

import numpy as np
import PIL.Image
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg

from patchprior import compare, measure_recurrence, probe
from patchprior.visualization.comparison import build_comparison_sections, build_impulse_section
from patchprior.visualization.recurrence import build_maps_section, build_recurrence_section
from patchprior.visualization.report import encode_figure

LONG_NAME = "checkpoints/experiment-2026/dncnn_gray_blind.onnx,predicts=noise,value_range=255,version="


def assert_labels_fit(figure):
    """Assert that nothing touches the border of the PNG file, and that no two labels with prior names overlap."""
    is_blank = (np.asarray(PIL.Image.open(io.BytesIO(encode_figure(figure)))) == 255).all(axis=-1)
    assert is_blank[[0, -1]].all()
    assert is_blank[:, [0, -1]].all()
    renderer = FigureCanvasAgg(figure).get_renderer()
    texts = [text for axes in figure.axes for text in (axes.title, *axes.get_yticklabels())]
    boxes = [text.get_window_extent(renderer) for text in texts if "checkpoints" in text.get_text()]
    assert not any(first.overlaps(second) for first, second in itertools.combinations(boxes, 2))


def test_comparison_figures_fit_long_prior_names():
    names = [f"{LONG_NAME}{index}" for index in range(3)]
    comparison = compare(probe("curves", 32), dict.fromkeys(names, "tv"), 1, seeds=1)
    impulse_section = build_impulse_section(dict.fromkeys(names, np.eye(32)), (5, 5))

    for section in (*build_comparison_sections(comparison), impulse_section):
        for figure in section.plots.values():
            assert_labels_fit(figure)


def test_recurrence_figures_fit_their_colorbar_labels(gray_image):
    wide_image = gray_image[:32]

    for section in (build_recurrence_section(measure_recurrence(wide_image)), build_maps_section("", wide_image)):
        for figure in section.plots.values():
            assert_labels_fit(figure)


@pytest.mark.parametrize(("row", "column"), [(30, 40), (2, 63)])
def test_impulse_is_drawn_at_its_image_coordinates(row, column):
    response = np.zeros((64, 64))
    response[row, column] = 1

    (image,) = build_impulse_section({"tv": response}, (row, column)).plots["impulse"].axes[0].images

    left, _, _, top = image.get_extent()
    np.testing.assert_array_equal(np.argwhere(image.get_array()) + np.add((top, left), 0.5), [(row, column)])


def test_pdf_embeds_truetype_fonts():
    pdf = encode_figure(build_impulse_section({"tv": np.eye(8)}, (4, 4)).plots["impulse"], "pdf")

    assert b"/FontFile2" in pdf
    assert b"/Type3" not in pdf
