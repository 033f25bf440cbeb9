"""Tables of results."""

import csv
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from patchprior._utils.notebook import render_html
from patchprior._utils.paths import PathLike
from patchprior._utils.typing import Array
from patchprior.io.atomic import write_atomically

_FORMULA_PREFIXES = "=", "+", "-", "@", "\t", "\r"


@dataclass(frozen=True, eq=False)
class Table:
    """Named columns of equal length. ``pandas.DataFrame(table.columns)`` converts it.

    Parameters
    ----------
    caption : str
        What was measured, and the sample size.
    columns : mapping of str to array_like
        ``table[name]`` returns one as an array.

    Examples
    --------
    >>> list(patchprior.Table("Gain", {"prior": ["tv", "nlm"], "dB": [1.5, 2.0]}).rows())
    [('tv', 1.5), ('nlm', 2.0)]
    """

    caption: str
    columns: Mapping[str, ArrayLike]

    def __getitem__(self, name: str) -> Array:
        return np.asarray(self.columns[name])

    def rows(self) -> Iterator[tuple[Any, ...]]:
        """Yield each row as a tuple of Python values."""
        return zip(*(self[name].tolist() for name in self.columns), strict=True)

    def write_csv(self, path: PathLike) -> None:
        """Write a CSV file. Text that a spreadsheet would evaluate as a formula gets a leading apostrophe."""
        with (
            write_atomically(path) as (temporary_path,),
            temporary_path.open("w", newline="", encoding="utf-8", errors="replace") as file,
        ):
            csv.writer(file).writerows(map(_format_cell, row) for row in (tuple(self.columns), *self.rows()))

    def _repr_html_(self) -> str:
        return render_html(self)


def _format_cell(value: object) -> object:
    if isinstance(value, float):
        return "" if np.isnan(value) else f"{value:.6g}"
    return f"'{value}" if isinstance(value, str) and value.lstrip(" ").startswith(_FORMULA_PREFIXES) else value
