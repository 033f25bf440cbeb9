"""Tests in a real napari viewer. `test_napari_plugin.py` runs them in their own process, under Xvfb."""

import threading
import time
import unicodedata

import numpy as np
import pytest
from skimage import data

import patchprior

EVENT_TIMEOUT = 500  # Seconds. Includes JIT compilation with an empty kernel cache.

# The viewer's dependencies emit deprecation warnings that this project cannot fix.
pytestmark = pytest.mark.filterwarnings(
    "ignore::DeprecationWarning", "ignore::FutureWarning", "ignore::ResourceWarning"
)


def wait_until(predicate):
    from qtpy.QtWidgets import QApplication

    deadline = time.monotonic() + EVENT_TIMEOUT
    while not predicate():
        assert time.monotonic() < deadline
        QApplication.processEvents()
        time.sleep(0.005)


def run_job(widget):
    widget.run_button.click()
    wait_until(lambda: not widget.runner.is_running)


def start_preview(widget):
    widget.preview_checkbox.click()
    wait_until(lambda: not widget.preview_runner.is_running)
    assert widget.preview_layer is not None, widget.status_label.text()
    return widget.preview_layer


def open_widget(viewer, name):
    _, widget = viewer.window.add_plugin_dock_widget("patchprior", name)
    widget.prior_input.setCurrentText("tv")
    return widget


@pytest.fixture(scope="module")
def shared_viewer():
    import napari

    viewer = napari.Viewer()
    yield viewer
    viewer.close()


@pytest.fixture
def viewer(shared_viewer, monkeypatch):
    """An empty viewer, which fails its test on an exception in any Qt slot."""
    exceptions = []
    monkeypatch.setattr("sys.excepthook", lambda _, exception, __: exceptions.append(exception))
    yield shared_viewer
    shared_viewer.layers.clear()
    assert exceptions == []


@pytest.fixture
def clean_stack():
    planes = [image[100:260, 150:350] for image in (data.camera(), data.moon())]
    return np.stack([np.roll(planes, shift, axis=2) for shift in range(3)]).astype(np.uint16) * 10 + 1000


@pytest.fixture
def layer(viewer, clean_stack, rng):
    return viewer.add_image(
        rng.normal(clean_stack, 200).clip(0).astype(np.uint16),
        name="<b>cells</b>",
        axis_labels=("z", "channel", "y", "x"),
        scale=(2, 1, 0.25, 0.25),
        units=("um", "pixel", "um", "um"),
        translate=(4, 0, 10, 20),
        colormap="green",
    )


@pytest.fixture
def denoise_widget(viewer, layer):
    widget = open_widget(viewer, "Denoise")
    widget.sigma_input.setValue(200)
    widget.amount_slider.setValue(100)
    return widget


def test_denoise_adds_a_layer_with_the_axes_and_scale_of_a_zcyx_stack(
    viewer, layer, denoise_widget, clean_stack, monkeypatch
):
    calls = []
    denoise = patchprior.denoise

    def record_call(image, **options):
        calls.append((image, threading.current_thread()))
        return denoise(image, **options)

    monkeypatch.setattr(patchprior, "denoise", record_call)
    denoise_widget.amount_slider.setValue(80)

    run_job(denoise_widget)

    ((image, thread),) = calls
    assert thread is not threading.main_thread()
    assert image.axes == "ZCYX"
    assert {axis: step for axis, (step, _) in image.spacing.items()} == {"Z": 2, "Y": 0.25, "X": 0.25}
    assert {unicodedata.normalize("NFKC", unit) for _, unit in image.spacing.values()} == {"\N{GREEK SMALL LETTER MU}m"}
    _, result = viewer.layers
    np.testing.assert_array_equal(result.data, denoise(layer.data, 200, "tv", axes="ZCYX", amount=0.8))
    assert np.std(result.data - clean_stack.astype(float)) < 120
    assert (result.name, result.colormap.name) == ("<b>cells</b> denoised", "green")
    assert (result.axis_labels, result.units) == (layer.axis_labels, layer.units)
    np.testing.assert_allclose(result.extent.world, layer.extent.world)


def test_preview_follows_the_visible_region_the_plane_and_the_amount(viewer, layer, denoise_widget):
    viewer.dims.point = layer.data_to_world((1, 1, 0, 0))
    viewer.scene.camera.center = layer.data_to_world((1, 1, 80, 120))[-2:]
    viewer.scene.camera.zoom *= 8

    preview = start_preview(denoise_widget)

    z, channel, top, left = np.rint(layer.world_to_data(preview.data_to_world((0, 0, 0, 0)))).astype(int)
    assert (z, channel, preview.data.shape) == (1, 1, (1, 1, 128, 128))
    assert (top + 64, left + 64) == pytest.approx((80, 120), abs=2)
    assert viewer.layers.selection.active == layer
    noisy = layer.data[1, 1, top : top + 128, left : left + 128]
    for amount in (100, 40, 0):
        denoise_widget.amount_slider.setValue(amount)
        np.testing.assert_allclose(
            preview.data[0, 0], patchprior.denoise(noisy, 200, "tv", amount=amount / 100), atol=1
        )

    denoise_widget.float_checkbox.click()
    assert preview.data.dtype == np.float32
    denoise_widget.float_checkbox.click()

    viewer.dims.point = layer.data_to_world((2, 0, 0, 0))
    wait_until(lambda: tuple(preview.translate[:2]) == (8, 0))
    np.testing.assert_array_equal(preview.data[0, 0], layer.data[2, 0, top : top + 128, left : left + 128])

    denoise_widget.preview_checkbox.click()
    assert list(viewer.layers) == [layer]


def test_idealize_warps_the_displayed_plane_or_all_planes(viewer, layer):
    widget = open_widget(viewer, "Idealize")
    widget.iterations_input.setValue(2)
    viewer.dims.point = layer.data_to_world((2, 1, 0, 0))
    expected = patchprior.idealize(layer.data[2, 1], "tv", 2).image

    for is_single_plane in (True, False):
        viewer.layers.selection.active = layer
        widget.plane_checkbox.setChecked(is_single_plane)
        run_job(widget)

    _, plane, stack = viewer.layers
    np.testing.assert_array_equal(plane.data, expected[None, None])
    np.testing.assert_allclose(plane.translate, (8, 1, 10, 20))
    np.testing.assert_array_equal(stack.data[2, 1], expected)
    assert stack.data.shape == layer.data.shape


def test_cancel_stops_a_job_that_reports_progress(viewer, layer):
    widget = open_widget(viewer, "Idealize")
    widget.plane_checkbox.setChecked(False)
    widget.iterations_input.setValue(1000)

    widget.run_button.click()
    wait_until(lambda: widget.progress_bar.value() > 0)
    widget.cancel_button.click()
    wait_until(widget.run_button.isEnabled)

    assert widget.progress_bar.value() < widget.progress_bar.maximum() == 6000
    assert (list(viewer.layers), widget.status_label.text()) == ([layer], "Canceled")


def test_invalid_axes_give_a_message_and_no_layer(viewer, layer, denoise_widget):
    denoise_widget.axes_input.setText("ZYX")

    run_job(denoise_widget)

    assert "axes='ZYX' names 3 axes" in denoise_widget.status_label.text()
    assert list(viewer.layers) == [layer]


def test_preview_and_result_of_a_rotated_multiscale_rgb_layer_are_aligned(viewer):
    image = data.astronaut()[:160, :192]
    layer = viewer.add_image([image, image[::2, ::2]], rotate=30, translate=(5, 7), affine=np.diag([2.0, 3.0, 1.0]))
    widget = open_widget(viewer, "Denoise")
    widget.sigma_input.setValue(20)
    widget.amount_slider.setValue(0)
    viewer.scene.camera.center = layer.data_to_world((140, 170))
    viewer.scene.camera.zoom *= 8

    preview = start_preview(widget)
    run_job(widget)

    row, column = np.rint(layer.world_to_data(preview.data_to_world((50, 60)))).astype(int)
    assert (row, column) == (160 - 128 + 50, 192 - 128 + 60)
    np.testing.assert_array_equal(preview.data[50:58, 60:68], image[row : row + 8, column : column + 8])
    _, result = viewer.layers
    assert result.rgb
    np.testing.assert_allclose(result.data_to_world((9, 4)), layer.data_to_world((9, 4)))


@pytest.mark.parametrize(
    ("shape", "labels", "expected_axes"),
    [
        ((9, 8), None, "YX"),
        ((7, 9, 8), None, "ZYX"),
        ((2, 9, 8), None, "CYX"),
        ((7, 2, 9, 8), None, "ZCYX"),
        ((2, 7, 9, 8), None, "CZYX"),
        ((6, 7, 9, 8), None, "TZYX"),
        ((6, 5, 7, 9, 8), None, "TCZYX"),
        ((2, 9, 8), ("Time", "row", "col"), "TYX"),
        ((9, 8, 7), ("X", "Y", "Z"), "XYZ"),
    ],
)
def test_infer_axes_prefers_labels_and_takes_a_short_axis_for_channels(shape, labels, expected_axes):
    from napari.layers import Image

    from patchprior.visualization.napari_plugin.layers import infer_axes

    assert infer_axes(Image(np.zeros(shape), axis_labels=labels)) == expected_axes
