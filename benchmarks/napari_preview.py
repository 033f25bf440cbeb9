"""The latency of the napari plugin's preview. Without a display, run the benchmark under `xvfb-run`."""

import statistics
import time

import numpy as np
from skimage import data as samples

from benchmarks.measurement import format_milliseconds

RUN_COUNT = 5


def measure_preview(viewer, widget):
    """Return the seconds from checking the box until the canvas has drawn the preview."""
    from qtpy.QtWidgets import QApplication

    widget.preview_checkbox.setChecked(False)
    QApplication.processEvents()
    viewer.reset_view()
    viewer.screenshot(flash=False)
    start = time.perf_counter()
    widget.preview_checkbox.setChecked(True)
    while widget.preview_runner.is_running:
        QApplication.processEvents()
        time.sleep(0.002)
    viewer.screenshot(flash=False)
    assert widget.preview_layer.data.shape == (1, 1, 512, 512)
    return time.perf_counter() - start


def run(data):
    import napari

    stack = np.random.default_rng(0).poisson(samples.camera() / 8, (8, 2, 512, 512)).astype(np.uint16)
    viewer = napari.Viewer()
    _, widget = viewer.window.add_plugin_dock_widget("patchprior", "Denoise")
    viewer.add_image(stack, axis_labels=tuple("ZCYX"))
    _, *durations = (measure_preview(viewer, widget) for _ in range(RUN_COUNT + 1))
    viewer.close()
    yield "napari's preview of 512x512, with default settings", format_milliseconds(statistics.median(durations))
