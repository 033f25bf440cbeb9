"""The widget that denoises a layer, with a live preview of the visible region."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import napari
import numpy as np
from napari.layers import Image
from numpy.typing import NDArray
from qtpy.QtCore import Qt, QTimer
from qtpy.QtWidgets import QCheckBox, QDoubleSpinBox
from superqt import QLabeledSlider

import patchprior
from patchprior.visualization.napari_plugin import layers
from patchprior.visualization.napari_plugin.layer_widget import PREVIEW_METADATA_KEY, LayerWidget, Operation
from patchprior.visualization.napari_plugin.tasks import ProgressCallback, TaskRunner

PRIOR_NAMES = "auto", "bm3d", "nlm", "tv"
PREVIEW_POLL_INTERVAL_MS = 100
_MAX_SIGMA = 1e9  # In the layer's units.


class PreviewRequest(NamedTuple):
    """Everything that determines a preview, except the amount and the dtype, which are applied afterwards."""

    layer: Image
    region: layers.Region
    axes: str
    prior: str
    sigma: float


class Preview(NamedTuple):
    """A region before and after denoising with an amount of 1."""

    noisy: NDArray[Any]
    denoised: NDArray[np.floating]
    noise_text: str

    def blend(self, amount: float, dtype: np.dtype[Any] | None) -> NDArray[Any]:
        """Return the result of `denoise` for this `amount` and `dtype`."""
        dtype = dtype or self.noisy.dtype
        values = self.noisy + amount * (self.denoised - self.noisy)
        if dtype.kind in "iu":
            values = np.rint(values).clip(np.iinfo(dtype).min, np.iinfo(dtype).max)
        return np.asarray(values, dtype)


class DenoiseWidget(LayerWidget):
    """Denoises the selected layer."""

    def __init__(self, napari_viewer: napari.Viewer) -> None:
        super().__init__(napari_viewer, "Denoise the layer", "denoised", PRIOR_NAMES)
        self.sigma_input = QDoubleSpinBox(
            decimals=4, maximum=_MAX_SIGMA, specialValueText="Estimate", keyboardTracking=False
        )
        self.sigma_input.setToolTip(
            "The standard deviation of white noise, in the layer's units. 0 estimates any noise."
        )
        self.amount_slider = QLabeledSlider(Qt.Orientation.Horizontal)
        self.amount_slider.setRange(0, 100)
        self.amount_slider.setValue(100)
        self.amount_slider.setToolTip("The percentage of the noise to remove.")
        self.neighbors_checkbox = QCheckBox("Use neighboring planes", checked=True)
        self.neighbors_checkbox.setToolTip("Along Z or T. The preview always uses the displayed plane alone.")
        self.float_checkbox = QCheckBox("Output float32", toolTip="Keeps low counts from being rounded.")
        self.preview_checkbox = QCheckBox("Preview the visible region")
        self.preview_layer: Image | None = None
        self.preview_runner = TaskRunner()
        self._request: PreviewRequest | None = None
        self._preview: Preview | None = None
        # napari has no event for the visible region, which depends on the camera, the sliders and the window's size.
        self._poll_timer = QTimer(self, interval=PREVIEW_POLL_INTERVAL_MS)
        self._poll_timer.timeout.connect(self._update_preview)
        self.preview_checkbox.toggled.connect(self._toggle_preview)
        self.amount_slider.valueChanged.connect(self._apply_amount)
        self.float_checkbox.toggled.connect(self._apply_amount)
        self.preview_runner.succeeded.connect(self._show_preview)
        self.preview_runner.failed.connect(self.show_error)
        self.run_button.clicked.connect(self._disable_preview)
        self.viewer.layers.events.removed.connect(self._handle_removed_layer)
        self.build_form(
            [
                ("Sigma", self.sigma_input),
                ("Amount (%)", self.amount_slider),
                ("", self.neighbors_checkbox),
                ("", self.float_checkbox),
                ("", self.preview_checkbox),
            ]
        )

    def create_operation(self) -> Operation:
        """Return `denoise` with the form's current settings."""
        denoise = self._bind_settings(
            amount=self._get_amount(), dtype=self._get_dtype(), per_plane=not self.neighbors_checkbox.isChecked()
        )

        def run_denoise(noisy: patchprior.ImageData, progress_callback: ProgressCallback) -> Any:
            denoised = denoise(noisy, progress_callback=progress_callback)
            return denoised, _describe_noise(denoised)

        return run_denoise

    def handle_layer_change(self) -> None:
        """End the preview of the previous data."""
        self._disable_preview()

    def hideEvent(self, event: Any) -> None:  # noqa: N802
        """End the preview when the widget is closed, but not when its window is minimized."""
        if not event.spontaneous():
            self._disable_preview()

    def _get_amount(self) -> float:
        return float(self.amount_slider.value()) / 100

    def _get_dtype(self) -> np.dtype[Any] | None:
        return np.dtype(np.float32) if self.float_checkbox.isChecked() else None

    def _bind_settings(self, **options: Any) -> Callable[..., Any]:
        sigma = self.sigma_input.value() or None
        return functools.partial(patchprior.denoise, sigma=sigma, prior=self.prior_input.currentText(), **options)

    def _disable_preview(self) -> None:
        self.preview_checkbox.setChecked(False)

    def _toggle_preview(self, is_enabled: bool) -> None:
        if is_enabled:
            self._poll_timer.start()
            self._update_preview()
        else:
            self._poll_timer.stop()
            self._discard_preview()

    def _discard_preview(self) -> None:
        self.preview_runner.cancel()
        self._request = None
        self._preview = None
        preview_layer = self.preview_layer
        self.preview_layer = None
        if preview_layer is not None and preview_layer in self.viewer.layers:
            self.viewer.layers.remove(preview_layer)

    def _handle_removed_layer(self) -> None:
        if self.preview_layer is not None and self.preview_layer not in self.viewer.layers:
            self._disable_preview()

    def _update_preview(self) -> None:
        """Start a preview if the view or the settings have changed, and keep the preview's contrast the layer's."""
        layer = self.layer
        if layer is None or self.preview_runner.is_running:
            return
        try:
            region = layers.get_visible_region(layer, self.viewer, self.get_axes())
        except patchprior.InputError as error:
            self._discard_preview()
            self.show_error(str(error))
            return
        settings = self.get_axes(), self.prior_input.currentText(), self.sigma_input.value()
        request = PreviewRequest(layer, region, *settings)
        if request == self._request:
            self._copy_display_settings(layer)
            return
        self._request = request
        denoise = self._bind_settings(dtype=np.result_type(layer.dtype, np.float32))

        def compute_preview(noisy: patchprior.ImageData, progress_callback: ProgressCallback) -> Preview:
            denoised = denoise(noisy, progress_callback=progress_callback)
            return Preview(noisy.data, denoised.data, _describe_noise(denoised))

        self.status_label.setText("Computing the preview")
        self.preview_runner.start(self.create_job(layer, region, compute_preview))

    def _show_preview(self, preview: Preview) -> None:
        assert self._request is not None
        layer = self._request.layer
        self._preview = preview
        properties = layers.get_layer_properties(layer, self._request.region)
        if self.preview_layer is None:
            with self.viewer.layers.selection.events.active.blocker():
                self.preview_layer = self.viewer.add_image(
                    preview.blend(self._get_amount(), self._get_dtype()),
                    name=f"{layer.name} preview",
                    metadata={PREVIEW_METADATA_KEY: True},
                    **properties,
                )
            self.viewer.layers.selection.active = layer
        else:
            self._apply_amount()
            self.preview_layer.translate = properties["translate"]
        self.status_label.setText(preview.noise_text)

    def _apply_amount(self) -> None:
        if self.preview_layer is not None and self._preview is not None:
            self.preview_layer.data = self._preview.blend(self._get_amount(), self._get_dtype())

    def _copy_display_settings(self, layer: Image) -> None:
        for name in ("contrast_limits", "gamma", "colormap"):
            if self.preview_layer is not None and getattr(self.preview_layer, name) != getattr(layer, name):
                setattr(self.preview_layer, name, getattr(layer, name))


def _describe_noise(denoised: patchprior.ImageData) -> str:
    return f"Noise: {denoised.history[-1].parameters['noise']}"
