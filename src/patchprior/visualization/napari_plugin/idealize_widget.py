"""The widget that idealizes a layer."""

from typing import Any

import napari
import numpy as np
from napari.layers import Image
from qtpy.QtWidgets import QCheckBox, QDoubleSpinBox, QSpinBox

import patchprior
from patchprior.visualization.napari_plugin import layers
from patchprior.visualization.napari_plugin.layer_widget import LayerWidget, Operation
from patchprior.visualization.napari_plugin.tasks import ProgressCallback

PRIOR_NAMES = "bm3d", "tv", "foe", "cross-scale", "nlm"


class IdealizeWidget(LayerWidget):
    """Idealizes each plane and channel of the selected layer."""

    def __init__(self, napari_viewer: napari.Viewer) -> None:
        super().__init__(napari_viewer, "Idealize the layer", "idealized", PRIOR_NAMES)
        self.iterations_input = QSpinBox(minimum=1, maximum=1000, value=50)
        self.strength_input = QDoubleSpinBox(decimals=1, maximum=200, specialValueText="Default")
        self.strength_input.setToolTip("The prior's sigma, with each plane's range scaled to 0-255.")
        self.scale_input = QDoubleSpinBox(minimum=0.01, maximum=1, singleStep=0.1, value=1)
        self.scale_input.setToolTip("The fraction of the resolution at which to estimate the flow.")
        self.plane_checkbox = QCheckBox("Only the displayed plane")
        self.build_form(
            [
                ("Iterations", self.iterations_input),
                ("Strength", self.strength_input),
                ("Working scale", self.scale_input),
                ("", self.plane_checkbox),
            ]
        )

    def select_region(self, layer: Image) -> layers.Region:
        """Return the displayed plane if the form asks for it, or else the whole layer."""
        if self.plane_checkbox.isChecked():
            return layers.get_displayed_plane(layer, self.viewer.dims, self.get_axes())
        return super().select_region(layer)

    def create_operation(self) -> Operation:
        """Return `idealize` of each plane, with the form's current settings."""
        prior = self.prior_input.currentText()
        iteration_count = self.iterations_input.value()
        options = {"strength": self.strength_input.value() or None, "scale": self.scale_input.value()}

        def idealize_planes(image_data: patchprior.ImageData, progress_callback: ProgressCallback) -> Any:
            planes = list(image_data.split_images().values())
            warped_planes: list[Any] = []
            displacements = []

            def report_iteration(description: str, completed: int, total: int) -> None:
                progress_callback(description, len(warped_planes) * total + completed, len(planes) * total)

            for plane in planes:
                result = patchprior.idealize(
                    plane, prior, iteration_count, progress_callback=report_iteration, **options
                )
                warped_planes.append(result.image)
                displacements.append(result.history[-1].displacement)
            return image_data.with_images(warped_planes), f"Mean displacement: {np.mean(displacements):.2f} px"

        return idealize_planes
