"""The result of a comparison, and its tables."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from patchprior._utils.notebook import render_html
from patchprior._utils.typing import Array
from patchprior.analysis.edges import CURVATURE_BINS, ORIENTATION_BINS, compute_axis_preference
from patchprior.idealization.result import Idealization
from patchprior.io.tables import Table

BASELINE_NAME = "Gaussian blur (baseline)"


@dataclass(frozen=True, eq=False)
class Comparison:
    """The result of `compare`. Its tables hold means and standard errors over the images and noise seeds.

    Examples
    --------
    >>> comparison = patchprior.compare(patchprior.probe("curves", 32), ["tv"], iterations=2, seeds=1)
    >>> comparison.summary()["folded"].tolist()
    [0.0, 0.0]
    """

    strength_selection: str
    """How the priors' strengths were selected."""
    settings: Mapping[str, Any]
    priors: Sequence[str]
    results: Mapping[str, Mapping[str, Idealization]] = field(repr=False)
    """By image, then by run: one for each prior and strength, and last the baseline."""
    metrics: Mapping[str, Array] = field(repr=False)
    """Each has the axes `(images, seeds, runs, ...)`."""

    @property
    def runs(self) -> list[str]:
        """The run names, with the baseline last."""
        return list(next(iter(self.results.values())))

    def summary(self) -> Table:
        """Return one row of metrics for each run."""
        names = "strength", "displacement (px)", "gain (dB)", "contrast", "folded"
        metrics = {name: self.metrics[name] for name in names}
        metrics["change in axis preference (points)"] = compute_axis_preference(self.metrics["orientation"])
        metrics["sharpness"] = self.metrics["sharpness"]
        return self._build_table("Each run", {"run": self.runs}, metrics)

    def matrix(self) -> Table:
        """Return the gain of each prior on the result of each run."""
        title = "How much better each prior denoises each idealized image than an equally sharp original, at sigma 25"
        axes = {"idealised by": self.runs, "denoised by": self.priors}
        return self._build_table(title, axes, {"gain (dB)": self.metrics["matrix"]})

    def orientation(self) -> Table:
        """Return the change in the histogram of edge orientations for each run."""
        axes = {"run": self.runs, "edge angle (degrees)": ORIENTATION_BINS}
        return self._build_table("The change in edges by angle", axes, {"change (points)": self.metrics["orientation"]})

    def curvature(self) -> Table:
        """Return the change in the histogram of edge curvatures for each run."""
        axes = {"run": self.runs, "curvature (1/px)": CURVATURE_BINS}
        return self._build_table(
            "The change in edges by curvature", axes, {"change (points)": self.metrics["curvature"]}
        )

    def _build_table(self, title: str, axes: Mapping[str, Any], metrics: Mapping[str, Array]) -> Table:
        columns = dict(zip(axes, map(np.ravel, np.meshgrid(*axes.values(), indexing="ij")), strict=True))
        for name, values in metrics.items():
            columns[name] = values.mean(axis=(0, 1)).ravel()
            columns[f"{name} standard error"] = _compute_standard_error(values).ravel()
        sample_description = f"{len(self.results)} images and {self.settings['seeds']} noise seeds"
        return Table(
            f"{title}. Priors are {self.strength_selection}. Means and standard errors over {sample_description}.",
            columns,
        )

    def _repr_html_(self) -> str:
        return render_html(self)


def _compute_standard_error(values: Array) -> Array:
    """Return the standard error over the images, or over the seeds if there is only one image."""
    samples = values.mean(axis=1) if len(values) > 1 else values[0]
    return samples.std(axis=0, ddof=1) / len(samples) ** 0.5 if len(samples) > 1 else np.full(values.shape[2:], np.nan)
