"""Self-contained HTML reports, whose plots and tables are also written as separate files."""

import base64
import functools
import io
import math
import os
import platform
import warnings
import weakref
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from importlib import metadata
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

import jinja2

from patchprior.io.atomic import write_atomically
from patchprior.io.tables import Table
from patchprior.visualization.measures import Measure, Measures

if TYPE_CHECKING:
    from matplotlib.figure import Figure

type FileWriters = dict[str, Callable[[Path], object]]
"""Maps each file name to a function that writes its contents to a given path."""

REPORT_FILENAME = "report.html"
_REPORTED_PACKAGES = "patchprior", "numpy", "scipy", "numba", "onnxruntime", "matplotlib"
_DPI_BY_FORMAT = {"png": 120, "pdf": 300}  # In a PDF, this applies only to the embedded raster images.
_TRUETYPE_FONT_TYPE = 42  # Publishers reject Matplotlib's default, Type 3.
_STANDARD_ERROR_SUFFIX = " standard error"
_encoded_figure_cache: weakref.WeakKeyDictionary[Figure, dict[str, bytes]] = weakref.WeakKeyDictionary()


@dataclass
class Section:
    """One section of a report. The keys of `plots` and `tables` are file name stems."""

    heading: str
    text: str = ""
    viewer: Mapping[str, Any] | None = None
    plots: Mapping[str, Figure] = field(default_factory=dict)
    tables: Mapping[str, Table] = field(default_factory=dict)
    metrics: Mapping[str, object] = field(default_factory=dict)
    measures: Measures = field(default_factory=dict)
    """Definitions, of which the section shows those that its tables and metrics use."""

    def get_label(self, name: str) -> str:
        """Return the display label of a column or metric."""
        return self.measures[name].label if name in self.measures else name

    def list_used_measures(self) -> list[Measure]:
        """Return the distinct measures of the metrics and the tables' columns."""
        names = [*self.metrics, *(name for table in self.tables.values() for name in table.columns)]
        return list(dict.fromkeys(self.measures[name] for name in names if name in self.measures))


@dataclass
class Report:
    """An HTML document of `sections`, with the command line that produced it in its footer."""

    title: str
    sections: list[Section]
    command: str = ""
    introduction: str = ""

    def render_html(self, links_files: bool = False) -> str:
        """Return the document, with everything inlined. With `links_files`, it links those of `build_writers`."""
        versions = [f"{name} {metadata.version(name)}" for name in _REPORTED_PACKAGES]
        versions.append(f"Python {platform.python_version()}")
        return render_template("report.html", report=self, versions=versions, links_files=links_files)

    def write_html(self, path: Path) -> None:
        """Write the document, with links to the other files of `build_writers`."""
        path.write_text(self.render_html(links_files=True), "utf-8", "replace")

    def build_writers(self) -> FileWriters:
        """Return writers for the document, for each plot as PNG and PDF, and for each table as CSV."""
        writers: FileWriters = {REPORT_FILENAME: self.write_html}
        for section in self.sections:
            for stem, figure in section.plots.items():
                writers |= build_figure_writers(stem, figure)
            writers |= {f"{stem}.csv": table.write_csv for stem, table in section.tables.items()}
        return writers


def build_figure_writers(stem: str, figure: Figure) -> FileWriters:
    """Return writers for `figure` as PNG and PDF."""

    def write_figure(path: Path) -> None:
        path.write_bytes(encode_figure(figure, path.suffix[1:]))

    return {f"{stem}.png": write_figure, f"{stem}.pdf": write_figure}


def write_files(output_directory: Path, writers: FileWriters) -> list[Path]:
    """Write all files atomically, and return their paths. If one writer fails, no file is created."""
    paths = [output_directory / name for name in writers]
    with write_atomically(*paths) as temporary_paths:
        for temporary_path, write_file in zip(temporary_paths, writers.values(), strict=True):
            write_file(temporary_path)
    return paths


def encode_figure(figure: Figure, file_format: str = "png") -> bytes:
    """Return `figure` encoded in `file_format`, cached for the lifetime of the figure."""
    import matplotlib as mpl

    bytes_by_format = _encoded_figure_cache.setdefault(figure, {})
    if file_format not in bytes_by_format:
        buffer = io.BytesIO()
        # A label may contain glyphs that the font lacks.
        with warnings.catch_warnings(action="ignore"), mpl.rc_context({"pdf.fonttype": _TRUETYPE_FONT_TYPE}):
            figure.savefig(buffer, format=file_format, dpi=_DPI_BY_FORMAT[file_format], bbox_inches="tight")
        figure.set_layout_engine("none")  # Recomputing the layout for the next format would double its cost.
        bytes_by_format[file_format] = buffer.getvalue()
    return bytes_by_format[file_format]


def make_data_uri(data: bytes, image_format: str = "png") -> str:
    """Return a base64 data URI for an encoded image."""
    return f"data:image/{image_format};base64,{base64.b64encode(data).decode()}"


def format_value(value: object) -> str:
    """Format a table cell: floats with four significant digits, and NaN as an empty string."""
    if isinstance(value, float):
        return "" if math.isnan(value) else f"{value:.4g}"
    return str(value)


def format_columns(table: Table) -> dict[str, list[str]]:
    """Return the formatted cells of each column, with each standard error appended to its value."""
    columns = {name: list(map(format_value, table[name].tolist())) for name in table.columns}
    for name in table.columns:
        if (error_name := name + _STANDARD_ERROR_SUFFIX) in columns:
            del columns[error_name]
            columns[name] = [
                cell if math.isnan(error) else f"{cell}\N{NO-BREAK SPACE}±\N{NO-BREAK SPACE}{error:.2g}"
                for cell, error in zip(columns[name], table[error_name].tolist(), strict=True)
            ]
    return columns


def make_relative_url(file_name: str) -> str:
    """Return the URL of a file beside the page."""
    return "./" + quote(os.fsencode(file_name))


def render_template(template_name: str, **context: Any) -> str:
    """Render a file of `templates/` with autoescaping."""
    return _get_template_environment().get_template(template_name).render(**context)


@functools.cache
def _get_template_environment() -> jinja2.Environment:
    loader = jinja2.PackageLoader("patchprior.visualization")
    environment = jinja2.Environment(loader=loader, autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    environment.filters |= {
        "make_data_uri": make_data_uri,
        "encode_figure": encode_figure,
        "format_value": format_value,
        "format_columns": format_columns,
        "make_relative_url": make_relative_url,
    }
    return environment
