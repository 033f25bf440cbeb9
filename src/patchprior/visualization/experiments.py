"""Report sections for the experiments of Zontak and Irani 2011."""

import itertools
from collections import defaultdict
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from patchprior._utils.typing import Array
from patchprior.experiments.base import (
    INTENSITY_LABEL,
    MAX_SMOOTH_GRADIENT,
    MIN_DETAILED_GRADIENT,
    MIN_EXTREME_GRADIENT,
    ExperimentResult,
)
from patchprior.experiments.figures import FIGURES, Reproduction
from patchprior.experiments.sweeps.summary import DIFFERENCE_QUANTITY, Sweep
from patchprior.io.tables import Table
from patchprior.recurrence.result import Recurrence
from patchprior.visualization.measures import RECURRENCE_MEASURES
from patchprior.visualization.plots import GRADIENT_AXIS_LABEL, create_subplots, plot_curves, plot_maps
from patchprior.visualization.recurrence import build_recurrence_section
from patchprior.visualization.report import Section

_UNIT_BY_FIRST_WORD = {
    "RMSE": "gray levels",
    "squared": "squared gray levels",
    "prediction": "squared gray levels",
    "uncertainty": "squared gray levels",
    "density": "neighbors per patch searched",
}
_MIN_SAMPLES_PER_BIN = 5  # Bins with fewer samples are tabulated but not plotted.


def build_reproduction_sections(reproduction: Reproduction) -> list[Section]:
    """Return each figure's sweep and its result at fixed settings, followed by the skipped files, if any."""
    sections = []
    for figure_number, (title, _) in FIGURES.items():
        stem = f"fig{figure_number}"
        if sweep := reproduction.sweeps.get(figure_number):
            sections.append(_build_sweep_section(sweep, stem))
            sections[-1].heading = f"Fig. {figure_number} sweep: {title}"
        if result := reproduction.figures.get(figure_number):
            sections.append(
                build_recurrence_section(result, f"{stem}-")
                if isinstance(result, Recurrence)
                else build_experiment_section(result, stem)
            )
            sections[-1].heading = f"Fig. {figure_number}: {title}"
    return sections + build_skipped_files_section(list(reproduction.corpus.load_errors))


def build_skipped_files_section(load_errors: list[str]) -> list[Section]:
    """Return a section that lists `load_errors`, or no section if there are none."""
    table = Table(f"{len(load_errors)} images could not be loaded", {"cause": load_errors})
    return [Section("Skipped files", tables={"unreadable": table})] if load_errors else []


def build_experiment_section(result: ExperimentResult, stem: str) -> Section:
    """Return the plots and tables of one experiment, with file names that start with `stem`."""
    plots = {stem: _plot_by_gradient(result)}
    tables = {stem: Table(result.caption, result.columns)}
    for group_number, (label, planes, class_names, stride) in enumerate(result.maps, 1):
        colormap = "gray" if label == INTENSITY_LABEL else "viridis"
        plots[f"{stem}-maps-{group_number}"] = plot_maps(planes, label, colormap, class_names, stride)
    if result.secondary_table is not None:
        plots[f"{stem}-tail"] = _plot_log_log(result.secondary_table)
        tables[f"{stem}-tail"] = result.secondary_table
    quantities = dict.fromkeys(
        name.partition(": ")[0] for name in result.columns if not name.endswith("standard error")
    )
    units = "; ".join(f"{quantity}, {unit}" for quantity in quantities if (unit := _get_unit(quantity)))
    text = (
        f"{result.caption} Smooth patches have a gradient under {MAX_SMOOTH_GRADIENT} gray levels, and detailed ones "
        f"{MIN_DETAILED_GRADIENT} or more. Error bars are standard errors.{f' Units: {units}.' if units else ''}"
    )
    return Section("", text, plots=plots, tables=tables, metrics=result.metrics, measures=RECURRENCE_MEASURES)


def _build_sweep_section(sweep: Sweep, stem: str) -> Section:
    """Return the section of the reference setting, extended by the table and the plot of all settings."""
    sweep_stem = f"{stem}-sweep"
    if sweep.reference is None:
        return Section("", tables={sweep_stem: sweep.table})
    section = build_experiment_section(sweep.reference, f"{stem}-protocol")
    section.text += f" Extreme patches have a gradient of {MIN_EXTREME_GRADIENT} or more."
    section.plots = {**section.plots, sweep_stem: _plot_sweep(sweep.table)}
    section.tables = {**section.tables, sweep_stem: sweep.table}
    return section


def _get_unit(quantity: str) -> str | None:
    return _UNIT_BY_FIRST_WORD.get(quantity.split()[0].rstrip(","))


def _plot_log_log(table: Table) -> Figure:
    """Plot the second column of `table` against the first, on logarithmic axes."""
    figure, (axes,) = create_subplots(1, 5.5)
    x_name, y_name = table.columns
    series = {"": (table[x_name], table[y_name], None)}
    plot_curves(axes, series, xlabel=x_name.capitalize(), ylabel=y_name.capitalize(), xscale="log", yscale="log")
    return figure


def _plot_by_gradient(result: ExperimentResult) -> Figure:
    """Plot each quantity against gradient magnitude, with one curve per source."""
    bin_mask = result["samples"] >= min(_MIN_SAMPLES_PER_BIN, result["samples"].max())
    series_by_quantity = _collect_series(result, "gradient", bin_mask)
    figure, subplots = create_subplots(len(series_by_quantity), 5.5, 4)
    for axes, (quantity, series) in zip(subplots, series_by_quantity.items(), strict=True):
        is_logarithmic = _get_unit(quantity) is not None and "RMSE" not in quantity
        _plot_quantity(axes, quantity, series, is_logarithmic, xlabel=GRADIENT_AXIS_LABEL)
    return figure


def _plot_sweep(table: Table) -> Figure:
    """Plot each quantity against the swept parameter, for each mode, on smooth and on detailed patches."""
    parameter = list(table.columns)[2]
    groups = [group for group in ("smooth", "detailed") if group in table["group"]] or ["all"]
    panels = []
    for mode, group in itertools.product(dict.fromkeys(table["mode"]), groups):
        row_mask = (table["mode"] == mode) & (table["group"] == group)
        panels += [
            (f"{mode}: {group} patches", quantity, series)
            for quantity, series in _collect_series(table, parameter, row_mask).items()
            if not quantity.endswith(DIFFERENCE_QUANTITY)
        ]
    figure, subplots = create_subplots(len(panels), 5.5, 4, max_columns=2)
    for axes, (title, quantity, series) in zip(subplots, panels, strict=True):
        _plot_quantity(axes, quantity, series, quantity == "density", title=title, xlabel=parameter.capitalize())
    return figure


def _collect_series(table: Table, x_name: str, row_mask: Array) -> dict[str, dict[str, Any]]:
    """Return `[x, y, standard error]` of the rows in `row_mask`, by quantity and source."""
    series_by_quantity: dict[str, dict[str, Any]] = defaultdict(dict)
    for name in table.columns:
        if (error_name := f"{name} standard error") in table.columns:
            quantity, _, source = name.partition(": ")
            series_by_quantity[quantity][source] = [table[key][row_mask] for key in (x_name, name, error_name)]
    return series_by_quantity


def _plot_quantity(
    axes: Axes, quantity: str, series: dict[str, Any], is_logarithmic: bool, **axes_properties: str
) -> None:
    """Plot the `series` of one quantity. A logarithmic axis requires a positive value."""
    unit = _get_unit(quantity)
    has_positive_value = any(np.any(values > 0) for _, values, _ in series.values())
    plot_curves(
        axes,
        series,
        ylabel=quantity[0].upper() + quantity[1:] + (f" ({unit})" if unit else ""),
        yscale="log" if is_logarithmic and has_positive_value else "linear",
        **axes_properties,
    )
