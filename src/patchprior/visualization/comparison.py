"""Report sections for a comparison of priors."""

import math
from collections.abc import Mapping

import numpy as np
from matplotlib.figure import Figure

from patchprior._utils.typing import Array
from patchprior.analysis.comparison import MAX_ANIMATED_IMAGES
from patchprior.analysis.result import Comparison
from patchprior.idealization.result import Idealization
from patchprior.io.tables import Table
from patchprior.visualization.idealization import METHOD_TEXT
from patchprior.visualization.measures import IDEALIZATION_MEASURES
from patchprior.visualization.plots import (
    DIVERGING_COLORMAP,
    compute_label_height,
    compute_legend_height,
    create_subplots,
    move_legend_outside,
    plot_curves,
    plot_maps,
    wrap_label,
)
from patchprior.visualization.rendering import DisplayMapper, make_animation_frame
from patchprior.visualization.report import REPORT_FILENAME, Section
from patchprior.visualization.viewer import build_viewer_data

COMPARISON_FILENAMES = (
    REPORT_FILENAME,
    "summary.csv",
    "grid.png",
    "matrix.png",
    "orientation.png",
    "curvature.png",
    "settings.csv",
)
"""The main output files, whose paths are validated before a long run."""

_IMPULSE_RADIUS = 20  # Pixels displayed around the impulse.
_MAX_GRID_HEIGHT = 36.0  # Inches.
_MAX_CELL_SIZE = 2.6  # Inches.
_MATRIX_LABEL_WIDTH = 2.2  # Inches.
_MAX_UNWRAPPED_COLUMNS = 8
_WRAPPED_COLUMN_COUNT = 5


def build_comparison_sections(comparison: Comparison) -> list[Section]:
    """Return the summary, a viewer per image, the image grid, the gain matrix, edge statistics and settings."""
    displayed_results = dict(list(comparison.results.items())[:MAX_ANIMATED_IMAGES])
    matrix_table = comparison.matrix()
    edge_tables = {"orientation": comparison.orientation(), "curvature": comparison.curvature()}
    settings = {"footing": comparison.strength_selection, **comparison.settings}  # A released key of settings.csv.
    settings_table = Table(
        "Settings of this comparison", {"setting": list(settings), "value": list(map(str, settings.values()))}
    )
    summary_text = (
        f"{METHOD_TEXT} Priors are {comparison.strength_selection}. A Gaussian blur runs beside them as a baseline. "
        f"{len(displayed_results)} of {len(comparison.results)} images are shown."
    )
    return [
        Section("Summary", summary_text, tables={"summary": comparison.summary()}, measures=IDEALIZATION_MEASURES),
        *(Section(image_name, viewer=build_viewer_data(runs)) for image_name, runs in displayed_results.items()),
        Section(
            "Side by side", "The final results as one figure.", plots={"grid": _plot_image_grid(displayed_results)}
        ),
        Section(
            "Denoising gain across priors",
            "Each column is an idealized image, and each row a prior that denoises it. Priors that gain from each "
            "other's images prefer a similar geometry.",
            plots={"matrix": _plot_gain_matrix(comparison, matrix_table)},
            tables={"matrix": matrix_table},
            measures=IDEALIZATION_MEASURES,
        ),
        Section(
            "Edges",
            "How idealization changed the distribution of edge angles and curvatures. Peaks at 0 and 90 degrees are a "
            "preference for the axes, and a rise at low curvature is one for straight edges. The baseline is an "
            "isotropic blur, so its changes are due to the method and the image, not to a prior.",
            plots={name: _plot_edge_changes(table, name == "curvature") for name, table in edge_tables.items()},
            tables=edge_tables,
            measures=IDEALIZATION_MEASURES,
        ),
        Section("Settings", tables={"settings": settings_table}),
    ]


def build_impulse_section(responses: Mapping[str, Array], pixel: tuple[int, int]) -> Section:
    """Return a section that plots each impulse response in a window around `pixel`, `(row, column)`."""
    row, column = pixel
    top, left = (max(coordinate - _IMPULSE_RADIUS, 0) for coordinate in pixel)
    window = np.s_[top : row + _IMPULSE_RADIUS + 1, left : column + _IMPULSE_RADIUS + 1]
    text = (
        f"The change in each denoiser's output per unit change of the input pixel at column {column}, row {row}. "
        "It shows which pixels the prior treats as belonging together."
    )
    cropped_responses = {name: response[window] for name, response in responses.items()}
    figure = plot_maps(cropped_responses, "Response (ratio)", DIVERGING_COLORMAP, origin=(top, left))
    return Section("Impulse responses", text, plots={"impulse": figure})


def _plot_image_grid(results: Mapping[str, Mapping[str, Idealization]]) -> Figure:
    """Plot each original with its runs in one row, or in several rows if there are many runs."""
    panel_count = len(next(iter(results.values()))) + 1
    column_count = panel_count if panel_count <= _MAX_UNWRAPPED_COLUMNS else _WRAPPED_COLUMN_COUNT
    cells_per_image = math.ceil(panel_count / column_count) * column_count
    cell_count = cells_per_image * len(results)
    cell_size = min(_MAX_CELL_SIZE, _MAX_GRID_HEIGHT * column_count / cell_count)
    shapes = [run.original.shape for runs in results.values() for run in runs.values()]
    image_height = cell_size * min(max(shape[0] / shape[1] for shape in shapes), 1)
    cell_height = image_height + compute_label_height(next(iter(results.values())), cell_size) + 0.1
    figure, subplots = create_subplots(cell_count, cell_size, cell_height, column_count)
    for axes in subplots:
        axes.set_axis_off()
    for image_index, runs in enumerate(results.values()):
        original = next(iter(runs.values())).original
        display_mapper = DisplayMapper(original)
        panels = [("original", original), *((name, run.image) for name, run in runs.items())]
        for axes, (name, image) in zip(subplots[image_index * cells_per_image :], panels, strict=False):
            axes.imshow(make_animation_frame(display_mapper(image)).convert("RGB"))
            axes.set_title(wrap_label(name, cell_size), fontsize=10)
    return figure


def _plot_gain_matrix(comparison: Comparison, table: Table) -> Figure:
    """Plot an annotated heat map with a row per denoising prior and a column per idealization run."""
    run_count = len(comparison.runs)
    prior_count = len(comparison.priors)
    gains = table["gain (dB)"].reshape(run_count, -1).T
    standard_errors = table["gain (dB) standard error"].reshape(run_count, -1).T
    label_height = compute_label_height(comparison.runs, _MATRIX_LABEL_WIDTH)
    width = 2 + _MATRIX_LABEL_WIDTH + max(0.75, 1.5 * label_height) * run_count
    figure, (axes,) = create_subplots(1, width, 2.2 + label_height + max(0.5, label_height) * prior_count)
    figure.colorbar(axes.imshow(gains, "cividis", aspect="auto"), label="Gain (dB)")
    for (row, column), gain in np.ndenumerate(gains):
        error_text = "" if np.isnan(standard_errors[row, column]) else f"\n±{standard_errors[row, column]:.2f}"
        text_color = "black" if gain > (gains.min() + gains.max()) / 2 else "white"
        axes.text(column, row, f"{gain:.2f}{error_text}", ha="center", va="center", color=text_color, fontsize=8)
    run_labels = [wrap_label(name, _MATRIX_LABEL_WIDTH) for name in comparison.runs]
    axes.set_xticks(range(run_count), run_labels, rotation=45, ha="right", rotation_mode="anchor")
    axes.set_yticks(range(prior_count), [wrap_label(name, _MATRIX_LABEL_WIDTH) for name in comparison.priors])
    axes.set(xlabel="Idealized by", ylabel="Denoised by")
    return figure


def _plot_edge_changes(table: Table, is_curvature: bool) -> Figure:
    """Plot the change in an edge histogram, with one curve per run."""
    run_names, bin_centers, changes, standard_errors = (table[name] for name in table.columns)
    row_masks = {name: run_names == name for name in run_names.tolist()}
    series = {name: (bin_centers[mask], changes[mask], standard_errors[mask]) for name, mask in row_masks.items()}
    figure, (axes,) = create_subplots(1, 7.5, max(3.8, compute_legend_height(series)))
    plot_curves(
        axes,
        series,
        xlabel=list(table.columns)[1].capitalize() + ("" if is_curvature else "; 0 is horizontal"),
        ylabel="Change in fraction of edges\n(percentage points)",
        xscale="log" if is_curvature else "linear",
    )
    move_legend_outside(axes)
    return figure
