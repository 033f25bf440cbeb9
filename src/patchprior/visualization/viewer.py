"""The JSON data of the before-and-after viewer in `templates/viewer.js`."""

import math
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import PIL.Image
import scipy
from numpy.typing import NDArray

from patchprior._utils.parallelism import map_parallel
from patchprior._utils.typing import Image
from patchprior.idealization.result import Idealization
from patchprior.image.normalization import saturate_to_dtype
from patchprior.image.resampling import rescale
from patchprior.priors.base import Prior
from patchprior.visualization.prior_descriptions import describe_prior
from patchprior.visualization.rendering import (
    MAX_DISPLAY_SIZE,
    DisplayMapper,
    colorize_flow,
    compute_downsampling_factor,
    compute_max_displacement,
    encode_data_uri,
)

_MIN_PREVIEW_SIZE = 800  # Pixels, along the longer dimension.
_GRID_LINE_COUNT = 32  # Along the longer dimension.
_MIN_GRID_SPACING = 4  # Pixels.
_VERTICES_PER_GRID_CELL = 4
_FLOW_INVERSION_ITERATIONS = 8
_preview_cache = WeakKeyDictionary[Idealization, Idealization]()


def build_preview(result: Idealization) -> Idealization:
    """Return `result` with its original reduced to the working resolution, or to `_MIN_PREVIEW_SIZE` if larger."""
    ratio = max(result.scale, _MIN_PREVIEW_SIZE / max(result.original.shape[:2]))
    if ratio >= 1:
        return result
    if result not in _preview_cache:
        dtype = result.original.dtype
        original = saturate_to_dtype(rescale(result.original, ratio), dtype).astype(dtype)
        _preview_cache[result] = replace(result, problem=replace(result.problem, original=original))
    return _preview_cache[result]


def build_viewer_data(results: Mapping[str, Idealization], hidden_names: Collection[str] = ()) -> dict[str, Any]:
    """Return one panel per result of a single image, with one flow scale for all.

    Only the original and the last iteration are lossless. The panels of `hidden_names` start deselected.
    """
    first_result = next(iter(results.values()))
    height, width = first_result.original.shape[:2]
    original = build_preview(first_result).original
    display_mapper = DisplayMapper(original)
    max_displacement = max(compute_max_displacement(result.flow) for result in results.values())

    def build_panel(name: str) -> dict[str, Any]:
        result = results[name]
        frames = [
            build_frame_data(iterate, display_mapper, original, lossless=iterate is result)
            for iterate in (*result.intermediate_results, result)
        ]
        frames[-1] |= build_flow_data(result.flow, max(original.shape[:2]), max_displacement)
        return {**build_panel_caption(name, result.prior), "isHidden": name in hidden_names, "frames": frames}

    return {
        "width": width,
        "height": height,
        "downsamplingFactor": round(width / original.shape[1] * compute_downsampling_factor(*original.shape[:2]), 1),
        "originalName": "Original",
        "original": encode_data_uri(display_mapper(original)),
        "panels": map_parallel(build_panel, list(results)),
    }


def build_panel_caption(name: str, prior: Prior) -> dict[str, str]:
    """Return the name of a panel, its prior's full name, and what to look for."""
    title, effect = describe_prior(prior)
    return {"name": name, "title": title, "description": effect and f"Look for {effect}."}


def build_frame_data(
    result: Idealization, display_mapper: DisplayMapper, original: Image | None = None, lossless: bool = True
) -> dict[str, Any]:
    """Return the iteration number, mean displacement and encoded image of `result`, warped from `original` if given."""
    return {
        "iteration": len(result.history),
        "meanDisplacement": round(result.history[-1].displacement, 2),
        "image": encode_data_uri(display_mapper(result.compute_warped_image(original)), lossless),
    }


def build_flow_data(
    flow: NDArray[np.float32], max_size: int = MAX_DISPLAY_SIZE, max_displacement: float | None = None
) -> dict[str, Any]:
    """Return the warped grid of `flow`, and its color coding at up to `max_size` pixels with that coding's scale."""
    stride = math.ceil(max(flow.shape[:2]) / min(max_size, MAX_DISPLAY_SIZE))
    max_displacement = max_displacement or compute_max_displacement(flow)
    flow_image = PIL.Image.fromarray(colorize_flow(flow[::stride, ::stride], max_displacement))
    return {
        "flowImage": encode_data_uri(flow_image, lossless=False),
        "maxDisplacement": float(f"{max_displacement:.3g}"),
        "gridPath": _build_warped_grid_path(flow),
    }


def _build_warped_grid_path(flow: NDArray[np.float32]) -> str:
    """Return the SVG path data of a square grid on the original, after warping."""
    height, width, _ = flow.shape
    line_spacing = max(max(flow.shape) // _GRID_LINE_COUNT, _MIN_GRID_SPACING)
    vertex_spacing = line_spacing / _VERTICES_PER_GRID_CELL
    rows = _map_forward(flow, np.mgrid[:height:line_spacing, :width:vertex_spacing])
    columns = _map_forward(flow, np.mgrid[:height:vertex_spacing, :width:line_spacing])
    polylines = [*rows, *columns.swapaxes(0, 1)]
    return "".join("M" + " ".join(map(str, polyline.ravel().tolist())) for polyline in polylines)


def _map_forward(flow: NDArray[np.float32], source_coordinates: NDArray[np.float64]) -> NDArray[np.float64]:
    """Map `(2, ...)` row and column coordinates to `(..., 2)` SVG points by inverting the backward `flow`."""
    coordinates = source_coordinates
    for _ in range(_FLOW_INVERSION_ITERATIONS):  # Damped fixed-point iteration.
        sampled_flow = [
            scipy.ndimage.map_coordinates(flow[..., component], coordinates, order=1, mode="nearest")
            for component in (1, 0)
        ]
        coordinates = (coordinates + source_coordinates - sampled_flow) / 2
    return np.moveaxis(coordinates[::-1] + 0.5, 0, -1).round(1)
