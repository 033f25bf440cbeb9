"""Plots of measured and parametric recurrence, after Fig. 1 of Zontak and Irani 2011."""

import matplotlib as mpl
import numpy as np
from matplotlib.figure import Figure

from patchprior._utils.typing import Array
from patchprior.recurrence.law import PUBLISHED_LAW, RecurrenceLaw, expected_density, expected_neighbors
from patchprior.recurrence.measurement import gradient_map, recurrence_map
from patchprior.recurrence.result import FIT_DISTANCE_RANGE, MAX_FIT_GRADIENT, SCALE_COUNT, SCALE_RATIO, Recurrence
from patchprior.visualization.measures import RECURRENCE_MEASURES, Measure
from patchprior.visualization.plots import GRADIENT_AXIS_LABEL, create_subplots, cycle_line_styles, plot_maps
from patchprior.visualization.report import Section

_CONTOUR_LEVELS = 1, 4, 16, 64, 256, 1024  # Neighbor counts.
_PLOTTED_GRADIENTS = 2, 10, 20, 35, 50  # 8-bit intensity units.
_SURFACE_GRID_SIZE = 60  # Samples per axis.
_NEIGHBOR_COLOR_LIMITS = 0.5, 3e4
_DENSITY_COLOR_LIMITS = 1e-3, 1
_MIN_PLOTTED_NEIGHBORS = 0.1  # Keeps the logarithm finite.
_LAW_ERROR = "median absolute log ratio to the paper's law"
_FIT_ERROR = "mean relative error of the fitted law"
_SCALE_SLOPE = "slope of log neighbors against scale (paper: -0.446)"
_SMOOTH_FRACTION = "fraction of patches with a gradient up to 20"
_MEASURES = {
    **RECURRENCE_MEASURES,
    _LAW_ERROR: Measure(
        "Error of the published law (natural log)",
        "The median of |log(law / measured)| over distances and gradients. 0.69 is a factor of two.",
    ),
    _FIT_ERROR: Measure("Error of the fitted law (fraction)", "The mean of |law / measured - 1|."),
    _SCALE_SLOPE: Measure(
        "Slope across scales (natural log per level)",
        "Of the log of good neighbors against n. The paper's -0.446 means an equal density at every scale.",
    ),
    _SMOOTH_FRACTION: Measure("Smooth patches (fraction)", "The patches with a gradient under 20 gray levels."),
}
_METHOD_TEXT = (
    "For a sample of 5x5 patches, this counts the similar patches around each one, and compares the counts with the "
    "law of Zontak and Irani 2011: NN good neighbors lie within b1 + b2 exp(gradient / 10) pixels, where b1 and b2 "
    "are quadratics in sqrt(NN). Smooth patches, at the bottom of each map, recur often and nearby; detailed ones "
    "recur rarely and farther away. The last plot repeats the search in downscaled copies of the image."
)


def compute_recurrence_metrics(measured: Recurrence, fitted_law: RecurrenceLaw | None = None) -> dict[str, object]:
    """Return the summary statistics of `measured`, keyed by their names."""
    return {
        _LAW_ERROR: measured.compute_law_error().median_log_ratio,
        **({_FIT_ERROR: fitted_law.mean_error} if fitted_law else {}),
        _SCALE_SLOPE: measured.compute_scale_slope(),
        _SMOOTH_FRACTION: measured.compute_smooth_fraction(),
    }


def build_recurrence_section(measured: Recurrence, stem: str = "", fitted_law: RecurrenceLaw | None = None) -> Section:
    """Return a section that compares `measured` with the published law and with `fitted_law`."""
    distance, gradient = np.meshgrid(
        np.geomspace(*FIT_DISTANCE_RANGE, _SURFACE_GRID_SIZE), np.linspace(0, MAX_FIT_GRADIENT, _SURFACE_GRID_SIZE)
    )
    laws = {"Published law": PUBLISHED_LAW, **({"Fitted law": fitted_law} if fitted_law else {})}
    is_measured = (measured.gradients[0] <= gradient + 1) & (gradient - 1 <= measured.gradients[-1])
    plots = {}
    for quantity, evaluate_law in {"density": expected_density, "neighbors": expected_neighbors}.items():
        surfaces = {"Measured": np.where(is_measured, getattr(measured, quantity)(distance, gradient), np.nan)}
        surfaces |= {title: evaluate_law(distance, gradient, law=law) for title, law in laws.items()}
        plots[stem + quantity] = _plot_surfaces(distance, gradient, surfaces, is_count=quantity == "neighbors")
    plots[f"{stem}scales"] = _plot_neighbors_by_scale(measured)
    tables = {f"{stem}recurrence": measured.table(), f"{stem}scales": measured.scale_table()}
    metrics = compute_recurrence_metrics(measured, fitted_law)
    return Section("Recurrence", _METHOD_TEXT, plots=plots, tables=tables, metrics=metrics, measures=_MEASURES)


def build_maps_section(heading: str, luma: Array) -> Section:
    """Return a section with the gradient and recurrence maps of `luma`, which is in 8-bit intensity units."""
    log_neighbors = np.log10(np.maximum(recurrence_map(luma, data_range=255), _MIN_PLOTTED_NEIGHBORS))
    plots = {
        "gradient-map": plot_maps({"Gradient content": gradient_map(luma, data_range=255)}, GRADIENT_AXIS_LABEL),
        "recurrence-map": plot_maps({"Recurrence": log_neighbors}, "log10 of good neighbors within 16 px"),
    }
    text = (
        "A center crop of the first image, of at most 512x512 pixels: the gradient of the patch at each pixel, and its "
        "good neighbors nearby. Where one map is bright, the other is usually dark."
    )
    return Section(heading, text, plots=plots)


def _plot_surfaces(distance: Array, gradient: Array, surfaces: dict[str, Array], is_count: bool) -> Figure:
    """Plot neighbor counts, with contours, or densities as heat maps on one logarithmic scale."""
    figure, subplots = create_subplots(len(surfaces), 4.2)
    vmin, vmax = _NEIGHBOR_COLOR_LIMITS if is_count else _DENSITY_COLOR_LIMITS
    norm = mpl.colors.LogNorm(vmin, vmax, clip=True)
    for axes, (title, surface) in zip(subplots, surfaces.items(), strict=True):
        mesh = axes.pcolormesh(distance, gradient, surface, norm=norm, rasterized=True)
        if is_count:
            contours = axes.contour(distance, gradient, surface, _CONTOUR_LEVELS, colors="white", linewidths=0.8)
            axes.clabel(contours, fmt="%g")
        axes.set(title=title, xlabel="Distance (px)", ylabel=GRADIENT_AXIS_LABEL)
    figure.colorbar(mesh, ax=subplots, label="Good neighbors" + ("" if is_count else " per patch searched"))
    return figure


def _plot_neighbors_by_scale(measured: Recurrence) -> Figure:
    """Plot neighbor counts against pyramid level for several gradient bins, with the law's slope dotted."""
    figure, (axes,) = create_subplots(1, 7, 4)
    neighbors = measured.scale_table()["neighbors"].reshape(SCALE_COUNT, -1)
    scale_indices = np.arange(SCALE_COUNT)
    bin_indices = np.unique(np.abs(measured.gradients[:, None] - _PLOTTED_GRADIENTS).argmin(axis=0))
    for bin_index, style in zip(bin_indices, cycle_line_styles(), strict=False):
        predicted_neighbors = neighbors[0, bin_index] * SCALE_RATIO ** (2 * scale_indices)
        axes.plot(
            scale_indices, neighbors[:, bin_index], label=f"gradient {measured.gradients[bin_index]:.0f}", **style
        )
        axes.plot(scale_indices, predicted_neighbors, ":", color=style["color"])
    axes.set(xlabel="Pyramid level $n$, at the scale $0.8^n$", ylabel="Good neighbors", yscale="log")
    axes.set_title("Measured, and the law (dotted)")
    axes.legend(fontsize=8, loc="upper left", bbox_to_anchor=(1, 1))
    return figure
