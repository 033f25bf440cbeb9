"""The settings of a sweep, and the summary of its measurements."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from patchprior._utils.typing import Array
from patchprior.experiments.base import (
    GRADIENT_GROUPS,
    ExperimentResult,
    MapGroup,
    summarize_by_gradient,
)
from patchprior.io.tables import Table
from patchprior.recurrence.sampling import BinTotals, sum_totals

DIFFERENCE_QUANTITY = "difference"
"""Ends the name of a paired difference, whose standard error is below those of its two terms."""


class SweepGrid(NamedTuple):
    """The product of a categorical setting and a numeric one. A measurement is `(patches, modes, values)`."""

    modes: Sequence[str]
    parameter: str
    """The name and unit of the numeric setting."""
    values: Sequence[float]
    reference_value: float
    """With the first mode, the setting of the table by gradient and of the maps."""

    @property
    def reference_index(self) -> tuple[int, int]:
        """The mode index and the value index of the reference setting."""
        return 0, self.values.index(self.reference_value)


@dataclass(frozen=True, eq=False)
class Sweep:
    """The result of one figure's protocol."""

    table: Table
    """One row for each mode, group of patches and parameter value, which are its first three columns."""
    reference: ExperimentResult | None = None
    """The table by gradient at the reference setting."""


def subtract_baseline(measurements: Mapping[str, Array], quantity: str, baseline: str) -> dict[str, Array]:
    """Return the paired difference of each source of `quantity` from the source `baseline`."""
    prefix = f"{quantity}: "
    return {
        f"{quantity} {DIFFERENCE_QUANTITY}: {name.removeprefix(prefix)} - {baseline}": values
        - measurements[prefix + baseline]
        for name, values in measurements.items()
        if name.startswith(prefix) and name != prefix + baseline
    }


def summarize_sweep(
    title: str, job_totals: Iterable[BinTotals], image_count: int, grid: SweepGrid, maps: Sequence[MapGroup] = ()
) -> Sweep:
    """Sum `job_totals`, and tabulate the mean of each measurement for each setting and group of patches."""
    totals = sum_totals(job_totals)
    series = sorted((name for name in totals if f"{name} variance" in totals), key=_build_sort_key)
    columns = defaultdict[str, list[object]](list)
    for mode_index, mode in enumerate(grid.modes):
        for group, bins in GRADIENT_GROUPS.items():
            if patch_count := totals["patches"][bins].sum():
                columns["mode"] += [mode] * len(grid.values)
                columns["group"] += [group] * len(grid.values)
                columns[grid.parameter] += grid.values
                columns["samples"] += [totals["samples"][bins].sum()] * len(grid.values)
                for name in series:
                    total, variance = (totals[key][mode_index, :, bins].sum(1) for key in (name, f"{name} variance"))
                    columns[name] += list(total / patch_count)
                    columns[f"{name} standard error"] += list(np.sqrt(variance) / patch_count)
    reference_totals = {
        name: values[grid.reference_index] if values.ndim > 1 else values for name, values in totals.items()
    }
    reference = summarize_by_gradient(
        f"{title} Shown for {grid.modes[0]} and {grid.parameter} = {grid.reference_value:g}.",
        [reference_totals],
        image_count,
        [name for name in series if not name.partition(": ")[0].endswith(DIFFERENCE_QUANTITY)],
    )
    return Sweep(
        Table(f"{title} All settings.", {name: np.array(values) for name, values in columns.items()}),
        ExperimentResult(reference.caption, reference.columns, reference.metrics, maps),
    )


def _build_sort_key(name: str) -> tuple[str, int, str]:
    """Order series by quantity, then by database size. Job results do not preserve the order of their keys."""
    quantity, _, source = name.partition(": ")
    first_word = source.split()[0]
    return quantity, int(first_word) if first_word.isdigit() else 0, source
