"""The form that both widgets share: the selected layer, its axes, a prior, and a job with progress."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import psutil
from napari.layers import Image
from qtpy.QtCore import QCoreApplication, Qt
from qtpy.QtWidgets import QComboBox, QFormLayout, QLabel, QLineEdit, QProgressBar, QPushButton, QWidget

import patchprior
from patchprior.visualization.napari_plugin import layers
from patchprior.visualization.napari_plugin.tasks import Job, ProgressCallback, TaskRunner

PREVIEW_METADATA_KEY = "patchprior preview"
_BYTES_PER_VALUE = 16
"""A lower bound on the memory that a job needs: its input, its result, and two float32 copies."""

type Operation = Callable[[patchprior.ImageData, ProgressCallback], Any]
"""It runs off the interface thread, so it must not read a widget."""


class LayerWidget(QWidget):  # type: ignore[misc]
    """Applies an operation to the selected image layer, and adds the result as a new layer."""

    def __init__(self, viewer: Any, action_name: str, result_suffix: str, prior_names: Sequence[str]) -> None:
        super().__init__()
        self.viewer = viewer
        self.layer: Image | None = None
        self._result_suffix = result_suffix
        self._pending_output: tuple[Image, dict[str, Any]] | None = None
        self.layer_label = _create_text_label()
        self.axes_input = QLineEdit(toolTip="One letter for each dimension: T, Z, C, Y, X, and S for RGB samples.")
        self.prior_input = QComboBox(editable=True, toolTip="The name of a prior, or the path of a weight file.")
        self.prior_input.addItems(prior_names)
        self.run_button = QPushButton(action_name)
        self.cancel_button = QPushButton("Cancel", enabled=False)
        self.progress_bar = QProgressBar(visible=False)
        self.status_label = _create_text_label()
        self.runner = TaskRunner()
        self.run_button.clicked.connect(self._start_job)
        self.cancel_button.clicked.connect(self.cancel_job)
        self.runner.progressed.connect(self._show_progress)
        self.runner.succeeded.connect(self._add_result)
        self.runner.failed.connect(self.show_error)
        self.runner.finished.connect(self._update_controls)
        self.destroyed.connect(self.runner.cancel)
        QCoreApplication.instance().aboutToQuit.connect(self.runner.cancel)

    def build_form(self, rows: Sequence[tuple[str, QWidget]]) -> None:
        """Lay out the shared controls around a subclass's `rows`, and start to follow the selection."""
        form = QFormLayout(self)
        for row in (("Layer", self.layer_label), ("Axes", self.axes_input), ("Prior", self.prior_input), *rows):
            form.addRow(*row)
        for widget in (self.run_button, self.cancel_button, self.progress_bar, self.status_label):
            form.addRow(widget)
        self.viewer.layers.selection.events.active.connect(self._follow_selection)
        self.viewer.layers.events.removed.connect(self._follow_selection)
        self._follow_selection()

    def create_operation(self) -> Operation:
        """Return the operation with the form's current settings. It returns an `ImageData` and a status text."""
        raise NotImplementedError

    def select_region(self, layer: Image) -> layers.Region:
        """Return the part of `layer` to process."""
        return layers.get_full_region(layer)

    def handle_layer_change(self) -> None:
        """React to a new `layer`, or to new data in it."""

    def get_axes(self) -> str:
        """Return the axes in the form."""
        return str(self.axes_input.text()).strip().upper()

    def create_job(self, layer: Image, region: layers.Region, operation: Operation) -> Job:
        """Return a job that loads `region` of `layer`, and applies `operation`."""
        data = layers.get_full_resolution_data(layer)
        axes = self.get_axes()
        spacing = layers.get_spacing(layer, axes)
        value_count = np.prod([axis_slice.stop - axis_slice.start for axis_slice in region], dtype=float)
        if value_count * _BYTES_PER_VALUE > psutil.virtual_memory().total:
            raise patchprior.InputError(
                f"layer {layer.name!r} of shape {data.shape} does not fit in memory; run patchprior denoise on its file"
            )
        return lambda progress_callback: operation(
            patchprior.ImageData(np.asarray(data[region]), axes, spacing=spacing), progress_callback
        )

    def cancel_job(self) -> None:
        """Stop the running job, without adding a layer."""
        self.runner.cancel()
        self.cancel_button.setEnabled(False)
        self.status_label.setText("Canceled")

    def show_error(self, message: str) -> None:
        """Display `message` in the form."""
        self.status_label.setText(f"Error: {message}")

    def _follow_selection(self) -> None:
        """Use the active image layer. Selecting a preview or another kind of layer keeps the current one."""
        layer = self.viewer.layers.selection.active
        if not isinstance(layer, Image) or PREVIEW_METADATA_KEY in layer.metadata:
            layer = self.layer if self.layer is not None and self.layer in self.viewer.layers else None
        if layer != self.layer:  # Plugins receive a new proxy object on each access.
            if self.layer is not None:
                self.layer.events.axis_labels.disconnect(self._reset_axes)
                self.layer.events.data.disconnect(self.handle_layer_change)
                self.layer.events.name.disconnect(self._update_controls)
            self.layer = layer
            if layer is not None:
                layer.events.axis_labels.connect(self._reset_axes)
                layer.events.data.connect(self.handle_layer_change)
                layer.events.name.connect(self._update_controls)
            self._reset_axes()
            self.handle_layer_change()
        self._update_controls()

    def _reset_axes(self) -> None:
        self.axes_input.setText("" if self.layer is None else layers.infer_axes(self.layer))

    def _update_controls(self) -> None:
        self.layer_label.setText("Select an image layer" if self.layer is None else self.layer.name)
        self.run_button.setEnabled(self.layer is not None and not self.runner.is_running)
        self.cancel_button.setEnabled(self.runner.is_running)
        self.progress_bar.setVisible(self.runner.is_running)

    def _start_job(self) -> None:
        layer = self.layer
        assert layer is not None
        try:
            region = self.select_region(layer)
            self.runner.start(self.create_job(layer, region, self.create_operation()))
        except patchprior.PatchpriorError as error:
            self.show_error(str(error))
            return
        properties = {"name": f"{layer.name} {self._result_suffix}", "blending": layer.blending}
        self._pending_output = layer, layers.get_layer_properties(layer, region) | properties
        self.status_label.setText("Running. The first run compiles for several seconds.")
        self.progress_bar.setRange(0, 0)
        self._update_controls()

    def _show_progress(self, description: str, completed: int, total: int) -> None:
        self.progress_bar.setRange(0, total)
        self.progress_bar.setValue(completed)
        if completed and self.cancel_button.isEnabled():
            self.status_label.setText(description)

    def _add_result(self, result: tuple[patchprior.ImageData, str]) -> None:
        assert self._pending_output is not None
        image_data, status_text = result
        source_layer, properties = self._pending_output
        self._pending_output = None
        if source_layer.blending == "additive":  # Otherwise the viewer would show the sum of both.
            source_layer.visible = False
        self.viewer.add_image(image_data.data, **properties)
        self.status_label.setText(status_text)


def _create_text_label() -> QLabel:
    return QLabel(textFormat=Qt.TextFormat.PlainText, wordWrap=True)
