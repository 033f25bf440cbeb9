"""Output files and the report section for one idealization."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import PIL.Image

from patchprior.idealization.result import Idealization
from patchprior.io.flo import write_flow
from patchprior.io.tables import Table
from patchprior.io.writing import write_figure, write_image
from patchprior.visualization.measures import IDEALIZATION_MEASURES
from patchprior.visualization.plots import create_subplots, plot_curves
from patchprior.visualization.rendering import (
    DisplayMapper,
    colorize_flow,
    compose_side_by_side,
    disambiguate_prior_label,
    make_animation_frame,
    write_animation,
)
from patchprior.visualization.report import FileWriters, Section
from patchprior.visualization.viewer import build_preview, build_viewer_data

OUTPUT_SUFFIXES = "side-by-side.png", "flow.png", "flow.flo", "rounds.gif"
METHOD_TEXT = (
    "A prior is a denoiser's assumption about what clean images look like. Idealization makes it visible: the image is "
    "repeatedly denoised, and the original is warped toward the result. Pixels only move, so every change of shape "
    "shows a geometry that the prior prefers."
)
_MAX_DISPLACEMENT_MAP_SIZE = 1024  # Pixels; a larger flow is subsampled for plotting.


def build_idealization_writers(
    result: Idealization, stem: str, caption: str, metadata: Mapping[str, Any]
) -> FileWriters:
    """Return a writer for each of `OUTPUT_SUFFIXES`. The montage takes its color space from the input's `metadata`."""
    preview = build_preview(result)
    flow_image = colorize_flow(preview.flow)
    display_mapper = DisplayMapper(preview.original)
    original = display_mapper(preview.original)
    idealized = display_mapper(preview.image)
    caption = disambiguate_prior_label(caption, ("original", "flow"))
    montage = compose_side_by_side({"original": original, caption: idealized, "flow": PIL.Image.fromarray(flow_image)})
    intermediate_frames = [
        display_mapper(iterate.compute_warped_image(preview.original)) for iterate in result.intermediate_results
    ]
    writers: tuple[Callable[[Path], object], ...] = (
        lambda path: write_figure(path, np.asarray(montage), metadata),
        lambda path: write_image(path, flow_image),
        lambda path: write_flow(path, result.flow),
        lambda path: write_animation(path, map(make_animation_frame, [original, *intermediate_frames, idealized])),
    )
    return {f"{stem}-{suffix}": writer for suffix, writer in zip(OUTPUT_SUFFIXES, writers, strict=True)}


def build_idealization_section(result: Idealization, stem: str, caption: str, metrics: dict[str, object]) -> Section:
    """Return a section with the viewer, the convergence history and the displacement map."""
    iterations = np.arange(1, len(result.history) + 1)
    objective, displacement = np.transpose(result.history)
    figure, (objective_axes, displacement_axes, map_axes) = create_subplots(3, 4, 3.2)
    for axes, values, ylabel in (
        (objective_axes, objective, "Objective (squared gray levels)"),
        (displacement_axes, displacement, "Mean displacement (px)"),
    ):
        plot_curves(axes, {"": (iterations, values, None)}, xlabel="Iteration", ylabel=ylabel)
    stride = max(result.flow.shape) // _MAX_DISPLACEMENT_MAP_SIZE + 1
    height, width, _ = result.flow.shape
    magnitude = np.linalg.norm(result.flow[::stride, ::stride], axis=-1)
    figure.colorbar(map_axes.imshow(magnitude, vmin=0, extent=(0, width, height, 0)), label="Displacement (px)")
    map_axes.set(xlabel="Column (px)", ylabel="Row (px)")
    # "round" is a released column name of the CSV file.
    table = Table("Iteration history", {"round": iterations, "objective": objective, "displacement (px)": displacement})
    return Section(
        stem,
        f"{METHOD_TEXT} The plots follow its {len(result.history)} iterations, and map how far each pixel moved.",
        viewer=build_viewer_data({caption: result}),
        plots={f"{stem}-history": figure},
        tables={f"{stem}-history": table},
        metrics=metrics,
        measures=IDEALIZATION_MEASURES,
    )
