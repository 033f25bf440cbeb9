"""Conversion between napari's image layers and `ImageData`."""

from typing import Any

import numpy as np
from napari.layers import Image
from numpy.typing import NDArray

import patchprior

type Region = tuple[slice, ...]
"""One slice for each dimension of a layer, without its color samples, at full resolution."""

MAX_CHANNEL_COUNT = 4
"""An unlabeled axis of at most this length is taken for channels."""
MIN_PREVIEW_SIZE = 128
"""In pixels. A smaller region gives an unreliable noise estimate."""
MAX_PREVIEW_SIZE = 1024
"""In pixels."""
_LABELS_BY_AXIS = {
    "T": ("t", "time", "frame", "frames"),
    "Z": ("z", "depth", "plane", "planes", "slice", "slices"),
    "C": ("c", "ch", "channel", "channels"),
    "Y": ("y", "row", "rows", "height"),
    "X": ("x", "col", "column", "columns", "width"),
}
_COPIED_PROPERTIES = (
    *("affine", "axis_labels", "rotate", "scale", "shear", "units"),
    *("colormap", "contrast_limits", "gamma", "interpolation2d", "rgb"),
)


def get_full_resolution_data(layer: Image) -> Any:
    """Return the array of `layer`, or the first level of its pyramid. It may be lazy."""
    return layer.data[0] if layer.multiscale else layer.data


def get_shape(layer: Image) -> tuple[int, ...]:
    """Return the full-resolution shape of `layer`, without its color samples."""
    return tuple(get_full_resolution_data(layer).shape[: layer.ndim])


def infer_axes(layer: Image) -> str:
    """Return the axes that the layer's labels name, completed by convention. ``?`` marks an axis without a letter."""
    axis_by_label = {label: axis for axis, labels in _LABELS_BY_AXIS.items() for label in labels}
    axes = [axis_by_label.get(label.lower(), "?") for label in layer.axis_labels]
    shape = get_shape(layer)
    for axis in "XYCZT":
        indices = [index for index, letter in enumerate(axes) if letter == "?"]
        if axis == "C" and len(indices) <= len(set("ZT") - set(axes)):
            indices = [index for index in indices if shape[index] <= MAX_CHANNEL_COUNT]
        elif axis == "C":
            indices.sort(key=shape.__getitem__, reverse=True)
        if indices and axis not in axes:
            axes[indices[-1]] = axis
    return "".join(axes) + ("S" if layer.rgb else "")


def get_full_region(layer: Image) -> Region:
    """Return the region that contains all of `layer`."""
    return tuple(slice(0, size) for size in get_shape(layer))


def get_displayed_plane(layer: Image, dims: Any, axes: str) -> Region:
    """Return the whole YX plane at the position of the viewer's `dims`."""
    if len(axes) != layer.ndim + layer.rgb:
        raise patchprior.InputError(f"axes={axes!r} must have {layer.ndim + layer.rgb} letters for this layer")
    dimension_offset = dims.ndim - layer.ndim
    if {axes[index - dimension_offset] for index in dims.displayed if index >= dimension_offset} != {"Y", "X"}:
        raise patchprior.InputError(f"the viewer must display the Y and X of axes={axes!r}, in 2D")
    position = np.clip(np.rint(layer.world_to_data(dims.point)), 0, np.subtract(get_shape(layer), 1)).astype(int)
    return tuple(
        full_slice if axis in "YX" else slice(index, index + 1)
        for axis, index, full_slice in zip(axes, position.tolist(), get_full_region(layer), strict=False)
    )


def get_visible_region(layer: Image, viewer: Any, axes: str) -> Region:
    """Return the part of the displayed plane that is on screen, resized about its center to the preview's limits."""
    region = list(get_displayed_plane(layer, viewer.dims, axes))
    # Layer.corner_pixels is unsuitable: for a multiscale layer it is the loaded tile, which zooming in does not shrink.
    camera = viewer.scene.camera
    offsets = np.array([(-1, -1), (-1, 1), (1, -1), (1, 1)]) * viewer.canvas.size / (2 * camera.zoom)
    world_corners = np.tile(np.array(viewer.dims.point, float), (len(offsets), 1))
    world_corners[:, list(viewer.dims.displayed)] = offsets + camera.center[-2:]
    corners = np.array([layer.world_to_data(corner) for corner in world_corners])
    for index in map(axes.index, "YX"):
        start = max(round(corners[:, index].min()), 0)
        stop = min(round(corners[:, index].max()) + 1, region[index].stop)
        length = min(max(stop - start, MIN_PREVIEW_SIZE), MAX_PREVIEW_SIZE, region[index].stop)
        start = min(max((start + stop - length) // 2, 0), region[index].stop - length)
        region[index] = slice(start, start + length)
    return tuple(region)


def get_spacing(layer: Image, axes: str) -> dict[str, patchprior.Spacing]:
    """Return the layer's scale and units, for each of its axes that has a spacing."""
    return {
        axis: patchprior.Spacing(abs(float(step)), "" if str(unit) == "pixel" else f"{unit:~}")
        for axis, step, unit in zip(axes, layer.scale, layer.units, strict=False)
        if axis in "TZYX"
    }


def get_layer_properties(layer: Image, region: Region) -> dict[str, Any]:
    """Return the arguments of `add_image` for a layer that looks like `layer`, and covers its `region`."""
    origin = layer.data_to_world([axis_slice.start for axis_slice in region])
    translate: NDArray[np.float64] = layer.affine.inverse(np.asarray(origin))
    properties = {name: getattr(layer, name) for name in _COPIED_PROPERTIES}
    return properties | {"affine": layer.affine.affine_matrix, "translate": translate, "multiscale": False}
