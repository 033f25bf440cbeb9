"""Report sections for the inspection of a prior."""

from collections.abc import Mapping, Sequence

import matplotlib as mpl
import numpy as np
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from patchprior._utils.typing import Array
from patchprior.analysis.inspection import Inspection, PriorViews
from patchprior.io.tables import Table
from patchprior.visualization.measures import IDEALIZATION_MEASURES, Measure
from patchprior.visualization.plots import (
    DIVERGING_COLORMAP,
    compute_label_height,
    create_subplots,
    plot_curves,
    wrap_label,
)
from patchprior.visualization.rendering import disambiguate_prior_label
from patchprior.visualization.report import REPORT_FILENAME, Section
from patchprior.visualization.viewer import build_viewer_data

_PLOT_STEMS = "test-patterns", "impulse-responses", "eigenmodes", "eigenvalues", "stable-modes", "samples"
_TABLE_STEMS = "summary", "eigenvalues", "jacobians", "stable-modes", "settings"
INSPECTION_FILENAMES = (
    REPORT_FILENAME,
    *(f"{stem}.{suffix}" for stem in _PLOT_STEMS for suffix in ("png", "pdf")),
    *(f"{stem}.csv" for stem in _TABLE_STEMS),
)
"""The output files, whose paths are validated before a long run."""

_DISPLAYED_MODE_INDICES = 0, 1, 2, 3, 7, 15
_CELL_SIZE = 1.7  # Inches.
_LABEL_PADDING = 0.15  # Inches.
_SAMPLE_QUANTILES = 0.005, 0.995
_EIGENPAIR_DEFINITION = "The norm of J v - lambda v for the Jacobian J and a unit mode v. It is 0 for an exact mode."
_EIGENMODE_MEASURES = {
    "asymmetry": Measure("Asymmetry (ratio)", "The norm of the Jacobian minus its transpose, over the Jacobian's."),
    "real part": Measure("Eigenvalue, real part (ratio)", "The fraction of the mode that the denoiser preserves."),
    "imaginary part": Measure("Eigenvalue, imaginary part (ratio)", "It is 0 for a symmetric Jacobian."),
    "residual": Measure("Residual (ratio)", _EIGENPAIR_DEFINITION),
    "largest residual": Measure("Largest residual (ratio)", "The maximum over the modes."),
}
_STABLE_MODE_MEASURES = {
    "eigenvalue": Measure("Eigenvalue (ratio)", "The fraction of the mode that one denoising preserves."),
    "residual": Measure("Residual (ratio)", "The norm of the mode's change in the last iteration, over its own."),
}

type Panel = tuple[str, Array]
"""A title, and a gray or RGB image from 0 to 1."""


def build_inspection_sections(inspection: Inspection) -> list[Section]:
    """Return one section for each view, with what it shows and its limits, and the settings."""
    views = inspection.views
    (image_runs,) = inspection.idealizations.results.values()
    settings = {"setting": list(inspection.settings), "value": list(map(str, inspection.settings.values()))}
    return [
        Section(
            "Idealization",
            "The image, warped toward the geometry that each prior denoises best. A warp cannot show preferences of "
            "intensity or color. The blur has no geometric preference, so what it changes is due to the method.",
            viewer=build_viewer_data(image_runs),
            tables={"summary": inspection.idealizations.summary()},
            measures=IDEALIZATION_MEASURES,
        ),
        Section(
            "Test patterns",
            "The same idealization on patterns that vary one property each. They are unlike a network's training "
            "images, so confirm a finding on a photograph.",
            plots={"test-patterns": _plot_test_patterns(inspection)},
        ),
        Section(
            "Impulse responses",
            f"Where the output changes when the marked pixel does, at sigma {inspection.settings['sigma']:g}: red is "
            "positive and blue negative, on each panel's own scale. They hold for these pixels only.",
            plots={"impulse-responses": _plot_impulse_responses(inspection)},
        ),
        Section(
            "Eigenmodes",
            "The perturbations of the noisy crop that each denoiser preserves best, with the preserved fraction. "
            "Modes of nearly equal eigenvalues mix arbitrarily. They describe the neighborhood of this image only, and "
            "are orthogonal only if the asymmetry is near 0.",
            plots={"eigenmodes": _plot_eigenmodes(inspection), "eigenvalues": _plot_eigenvalues(views)},
            tables={"jacobians": _build_jacobian_table(views), "eigenvalues": _build_eigenvalue_table(views)},
            measures=_EIGENMODE_MEASURES,
        ),
        Section(
            "Stable modes",
            "What remains of the crop under repeated denoising at constant variance. It depends on the starting image, "
            "and is an exact mode only if the residual is near 0.",
            plots={"stable-modes": _plot_stable_modes(inspection)},
            tables={"stable-modes": _build_stable_mode_table(views)},
            measures=_STABLE_MODE_MEASURES,
        ),
        Section(
            "Samples",
            "Noise, denoised at falling noise levels, with the same seeds for each prior. Each is stretched from the "
            "range in its title. They are samples of a distribution only for a denoiser that is a posterior mean at "
            "every sigma; otherwise they show the textures that it makes from noise.",
            plots={"samples": _plot_samples(views)},
        ),
        Section("Settings", tables={"settings": Table("Settings, weights and versions", settings)}),
    ]


def _plot_panel_rows(rows: Mapping[str, Sequence[Panel]]) -> Figure:
    """Plot equally long rows of panels, with each key as its row's label."""
    column_count = len(next(iter(rows.values())))
    titles = [title for row in rows.values() for title, _ in row]
    cell_width = _CELL_SIZE + (compute_label_height(rows, _CELL_SIZE) + _LABEL_PADDING) / column_count
    cell_height = _CELL_SIZE + compute_label_height(titles, _CELL_SIZE) + _LABEL_PADDING
    figure, subplots = create_subplots(len(rows) * column_count, cell_width, cell_height, column_count)
    for axes, (title, image) in zip(subplots, (panel for row in rows.values() for panel in row), strict=True):
        axes.imshow(image.clip(0, 1), "gray", vmin=0, vmax=1, interpolation="none")
        axes.set(xticks=[], yticks=[])
        axes.set_title(wrap_label(title, _CELL_SIZE), fontsize=9)
    for axes, name in zip(subplots[::column_count], rows, strict=True):
        axes.set_ylabel(wrap_label(name, _CELL_SIZE), fontsize=9)
    return figure


def _scale_signed_image(image: Array) -> Array:
    """Map 0 to 0.5, and the largest magnitude to 0 or 1."""
    return np.asarray(0.5 + image / (2 * np.abs(image).max() or 1))


def _plot_test_patterns(inspection: Inspection) -> Figure:
    results = inspection.test_patterns.results
    rows = {"original": [(name, next(iter(runs.values())).original / 255) for name, runs in results.items()]}
    for run_name in inspection.test_patterns.runs:
        panels = [("", runs[run_name].image / 255) for runs in results.values()]
        rows[disambiguate_prior_label(run_name, rows)] = panels
    return _plot_panel_rows(rows)


def _plot_impulse_responses(inspection: Inspection) -> Figure:
    colormap = mpl.colormaps[DIVERGING_COLORMAP]
    rows = {}
    for pixel_name in inspection.impulse_pixels:
        responses = {name: views.impulse_responses[pixel_name] for name, views in inspection.views.items()}
        panels = [(name, colormap(_scale_signed_image(response))) for name, response in responses.items()]
        rows[pixel_name] = [("crop", inspection.crop), *panels]
    figure = _plot_panel_rows(rows)
    crop_subplots = figure.axes[:: len(inspection.views) + 1]
    for axes, (row, column) in zip(crop_subplots, inspection.impulse_pixels.values(), strict=True):
        axes.plot(column, row, "+", color="red", markersize=10)
    return figure


def _plot_eigenmodes(inspection: Inspection) -> Figure:
    rows = {}
    for name, views in inspection.views.items():
        modes = views.eigenmodes
        panels = [
            (f"mode {index + 1}: {modes.values[index]:.3f}", _scale_signed_image(modes.vectors[index]))
            for index in _DISPLAYED_MODE_INDICES
        ]
        rows[name] = [("noisy crop", inspection.noisy_crop), *panels]
    return _plot_panel_rows(rows)


def _plot_eigenvalues(named_views: Mapping[str, PriorViews]) -> Figure:
    figure, (axes,) = create_subplots(1, 6, 3.4)
    spectra = {name: views.eigenmodes.values for name, views in named_views.items()}
    series = {name: (np.arange(len(values)) + 1, values, None) for name, values in spectra.items()}
    plot_curves(axes, series, xlabel="Mode", ylabel="Eigenvalue (real part)")
    return figure


def _plot_stable_modes(inspection: Inspection) -> Figure:
    panels = [(name, views.stable_mode.image) for name, views in inspection.views.items()]
    return _plot_panel_rows({"": [("crop", inspection.crop), *panels]})


def _plot_samples(named_views: Mapping[str, PriorViews]) -> Figure:
    def stretch_sample(sample: Array) -> Panel:
        low, high = np.quantile(sample, _SAMPLE_QUANTILES)
        return f"{low:.2f} to {high:.2f}", (sample - low) / (high - low or 1)

    return _plot_panel_rows({name: list(map(stretch_sample, views.samples)) for name, views in named_views.items()})


def _build_jacobian_table(named_views: Mapping[str, PriorViews]) -> Table:
    all_modes = [views.eigenmodes for views in named_views.values()]
    columns: dict[str, ArrayLike] = {
        "prior": list(named_views),
        "method": [modes.method for modes in all_modes],
        "asymmetry": [modes.asymmetry for modes in all_modes],
        "largest residual": [modes.residuals.max() for modes in all_modes],
    }
    return Table("Jacobians. Asymmetry is 0 for a posterior mean, and 1.41 for a random matrix.", columns)


def _build_eigenvalue_table(named_views: Mapping[str, PriorViews]) -> Table:
    all_modes = [views.eigenmodes for views in named_views.values()]
    mode_count = len(all_modes[0].values)
    columns: dict[str, ArrayLike] = {
        "prior": np.repeat(list(named_views), mode_count),
        "mode": np.tile(np.arange(mode_count) + 1, len(all_modes)),
        "real part": np.concatenate([modes.values for modes in all_modes]),
        "imaginary part": np.concatenate([modes.imaginary_parts for modes in all_modes]),
        "residual": np.concatenate([modes.residuals for modes in all_modes]),
    }
    return Table("Eigenvalues", columns)


def _build_stable_mode_table(named_views: Mapping[str, PriorViews]) -> Table:
    modes = [views.stable_mode for views in named_views.values()]
    columns: dict[str, ArrayLike] = {
        "prior": list(named_views),
        "eigenvalue": [mode.value for mode in modes],
        "residual": [mode.residual for mode in modes],
        "iterations": [len(mode.history) for mode in modes],
    }
    return Table("Stable modes", columns)
