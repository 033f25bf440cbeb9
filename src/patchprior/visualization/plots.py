"""Line plots and heat maps that all reports use."""

import itertools
import math
import textwrap
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from patchprior._utils.typing import Array

GRADIENT_AXIS_LABEL = "Mean gradient magnitude (gray levels)"
DIVERGING_COLORMAP = "RdBu_r"
OKABE_ITO_COLORS = "#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000"
"""Okabe and Ito's palette, which readers with a color vision deficiency can distinguish."""

_MAX_LABEL_LINES = 4
_CHARACTERS_PER_INCH = 11  # At the default font size of 10 points, with a margin for wide characters.
_LINE_HEIGHT = 0.18  # Inches.
_LEGEND_WIDTH = 2.4  # Inches.
_MAP_WIDTH = 3.0  # Inches.
_MARKERS = "os^Dv<>P"
_COLOR_LIMIT_QUANTILES = 0.002, 0.998  # Outliers saturate instead of compressing the color scale.


def escape_label(text: str) -> str:
    """Escape `text` so that Matplotlib draws it literally, without interpreting mathtext."""
    return "".join(character if character.isprintable() else "?" for character in text).replace("$", r"\$")


def wrap_label(text: str, width: float) -> str:
    """Return `text` escaped, in lines of at most `width` inches. Beyond `_MAX_LABEL_LINES`, its middle is elided."""
    line_length = max(int(width * _CHARACTERS_PER_INCH), 4)
    lines = textwrap.wrap(text, line_length)
    if len(lines) > _MAX_LABEL_LINES:
        lines = [*lines[: _MAX_LABEL_LINES - 1], "…" + text[1 - line_length :]]
    return "\n".join(map(escape_label, lines))


def compute_label_height(labels: Iterable[str], width: float) -> float:
    """Return the height in inches of the tallest of `labels`, when wrapped to `width`."""
    return _LINE_HEIGHT * max(wrap_label(label, width).count("\n") + 1 for label in labels)


def compute_legend_height(labels: Iterable[str]) -> float:
    """Return an upper bound, in inches, on the height of the legend of `plot_curves`."""
    return sum(compute_label_height([label], _LEGEND_WIDTH) for label in labels) + 3 * _LINE_HEIGHT


def create_subplots(
    count: int, width: float = 4.6, height: float = 3.6, max_columns: int = 3
) -> tuple[Figure, list[Axes]]:
    """Create a figure with `count` subplots, each `width` by `height` inches."""
    row_count = math.ceil(count / max_columns)
    column_count = min(count, max_columns)
    figure = Figure((width * column_count, height * row_count), layout="constrained")
    return figure, [figure.add_subplot(row_count, column_count, index + 1) for index in range(count)]


def cycle_line_styles() -> Iterator[dict[str, Any]]:
    """Yield keyword arguments for successive curves, indefinitely."""
    for color, marker in zip(itertools.cycle(OKABE_ITO_COLORS), itertools.cycle(_MARKERS), strict=False):
        yield {"color": color, "marker": marker, "markersize": 3.5, "linewidth": 1.3}


def plot_curves(
    axes: Axes, series: Mapping[str, tuple[ArrayLike, ArrayLike, ArrayLike | None]], **axes_properties: Any
) -> None:
    """Plot `series`, which maps each legend label to `(x, y, standard_errors)`."""
    styled_curves = zip(series.values(), cycle_line_styles(), strict=False)
    handles = [axes.errorbar(*curve, **style) for curve, style in styled_curves]
    axes.set(**axes_properties)
    axes.grid(alpha=0.25)
    if len(series) > 1:
        axes.legend(handles, [wrap_label(name, _LEGEND_WIDTH) for name in series], fontsize=8)


def move_legend_outside(axes: Axes) -> None:
    """Put the legend, if there is one, to the right of `axes`, where it hides no curve."""
    if (legend := axes.get_legend()) is not None:
        legend.set_loc("upper left")
        legend.set_bbox_to_anchor((1, 1))


def plot_maps(
    planes: Mapping[str, Array],
    label: str,
    colormap: Any = "viridis",
    class_names: Sequence[str] = (),
    stride: int = 1,
    origin: tuple[int, int] = (0, 0),
) -> Figure:
    """Plot `planes` with one colorbar. With `class_names`, values are class indices.

    The planes are sampled every `stride` pixels, starting at `origin`, `(row, column)`.
    """
    height, width = next(iter(planes.values())).shape
    map_height = _MAP_WIDTH * float(np.clip(height / width, 0.4, 1.4))
    subplot_width = _MAP_WIDTH + 0.6 + 1.3 / min(len(planes), 3)
    subplot_height = map_height + 0.6 + compute_label_height(planes, _MAP_WIDTH)
    figure, subplots = create_subplots(len(planes), subplot_width, subplot_height, 4 if len(planes) == 4 else 3)
    vmin, vmax = np.quantile(np.concatenate([np.ravel(plane) for plane in planes.values()]), _COLOR_LIMIT_QUANTILES)
    if class_names:
        colormap = mpl.colors.ListedColormap(OKABE_ITO_COLORS[: len(class_names)])
        vmin = -0.5
        vmax = len(class_names) - 0.5
    elif colormap == DIVERGING_COLORMAP:
        vmax = max(-vmin, vmax)
        vmin = -vmax
    top, left = (coordinate - 0.5 for coordinate in origin)  # Pixel centers have integer coordinates.
    extent = left, left + width * stride, top + height * stride, top
    for axes, (name, plane) in zip(subplots, planes.items(), strict=True):
        image = axes.imshow(plane, colormap, vmin=vmin, vmax=vmax, interpolation="none", extent=extent)
        axes.set(xlabel="Column (px)", ylabel="Row (px)")
        axes.set_title(wrap_label(name, _MAP_WIDTH), fontsize=10)
    colorbar = figure.colorbar(image, ax=subplots, label=wrap_label(label, map_height), shrink=0.9)
    if class_names:
        colorbar.set_ticks(range(len(class_names)), labels=class_names)
    return figure
