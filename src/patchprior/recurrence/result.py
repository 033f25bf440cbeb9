"""Measured recurrence: its tables, and the law that fits them."""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
import scipy
from numpy.typing import ArrayLike

from patchprior._utils.errors import InputError
from patchprior._utils.notebook import render_html
from patchprior._utils.typing import Array
from patchprior.io.tables import Table
from patchprior.recurrence.law import (
    PUBLISHED_LAW,
    FloatOrArray,
    RecurrenceLaw,
    as_nonnegative_array,
    expected_neighbors,
    unwrap_scalar,
)
from patchprior.recurrence.sampling import BinTotals, estimate_bin_means

DISTANCES = np.array([1, 2, 3, 4, 6, 8, 11, 16, 23, 32, 45, 64, 90, 128, 181, 256, 362, 512], float)
"""Search radii in pixels, about half an octave apart."""
GRADIENT_BIN_WIDTH = 2
"""In 8-bit intensity units."""
SCALE_RATIO = 0.8
"""With `SCALE_COUNT`, the pyramid of Zontak and Irani 2011."""
SCALE_COUNT = 7
FIT_DISTANCE_RANGE = (2, 128)
"""The radii, in pixels, on which laws are fitted and evaluated. Larger disks extend beyond a typical image."""
MAX_FIT_GRADIENT = 50
"""In 8-bit intensity units. About 1% of the patches of photographs exceed it."""
MIN_NEIGHBOR_COUNT = 0.01
"""The floor on measured counts that keeps their ratios to a law finite."""
_LOG_EPSILON = 1e-12


class LawFitError(NamedTuple):
    """The deviation of a law from measured neighbor counts."""

    median_log_ratio: float
    """The median of `|log(law / measured)|`."""
    mean_error: float
    """The mean of `|law / measured - 1|`."""


@dataclass(frozen=True, eq=False)
class Recurrence:
    """Measured good neighbors by distance, in pixels, and by gradient, in 8-bit intensity units.

    `measure_recurrence` creates it.

    Parameters
    ----------
    totals : mapping of str to ndarray
        The sums over the patches of each gradient bin.

    Examples
    --------
    >>> recurrence = patchprior.measure_recurrence(np.full((32, 32), 128, np.uint8))
    >>> list(recurrence.table().columns)[:3]
    ['distance', 'gradient', 'neighbors']
    """

    totals: BinTotals = field(repr=False)

    @property
    def gradients(self) -> Array:
        """The mean gradient in each non-empty bin."""
        return estimate_bin_means(self.totals, "gradient").mean

    def neighbors(self, distance: ArrayLike, gradient: ArrayLike) -> FloatOrArray:
        """Return the mean number of good neighbors within `distance`. Extrapolation is constant."""
        return self._interpolate("neighbors", distance, gradient)

    def density(self, distance: ArrayLike, gradient: ArrayLike) -> FloatOrArray:
        """Return the good neighbors per candidate patch within `distance` and inside the image."""
        return self._interpolate("density", distance, gradient)

    def _interpolate(self, name: str, distance: ArrayLike, gradient: ArrayLike) -> FloatOrArray:
        row = np.interp(
            np.log(as_nonnegative_array("distance", distance) + _LOG_EPSILON),
            np.log(DISTANCES),
            np.arange(len(DISTANCES)),
        )
        column = np.interp(as_nonnegative_array("gradient", gradient), self.gradients, np.arange(len(self.gradients)))
        coordinates = np.array(np.broadcast_arrays(row, column))
        log_means = np.log(estimate_bin_means(self.totals, name).mean + _LOG_EPSILON)
        interpolated = scipy.ndimage.map_coordinates(log_means, coordinates.reshape(2, -1), order=1, mode="nearest")
        return unwrap_scalar(np.exp(interpolated).reshape(coordinates.shape[1:]))

    def compute_smooth_fraction(self, gradient: int = 20) -> float:
        """Return the fraction of patches below `gradient`, a multiple of `GRADIENT_BIN_WIDTH`."""
        return float(self.totals["patches"][: gradient // GRADIENT_BIN_WIDTH].sum() / self.totals["patches"].sum())

    def compute_scale_slope(self) -> float:
        """Return the slope of log neighbors against `n` at the scales `0.8 ** n`, over all patches.

        It is `2 log 0.8 = -0.446` if the neighbor density is the same at every scale. Scales with no neighbor, as
        those smaller than a patch, are omitted; with fewer than two others the slope is NaN.
        """
        neighbors = self.totals["scale neighbors"].sum(axis=1)
        levels = np.flatnonzero(neighbors)
        return float(np.polyfit(levels, np.log(neighbors[levels]), 1)[0]) if len(levels) > 1 else np.nan

    def compute_law_error(self, law: RecurrenceLaw = PUBLISHED_LAW) -> LawFitError:
        """Compare `law` with the measurements within `FIT_DISTANCE_RANGE` and `MAX_FIT_GRADIENT`."""
        log_ratios = self._compute_log_ratios(law)
        return LawFitError(float(np.median(np.abs(log_ratios))), float(np.mean(np.abs(np.expm1(log_ratios)))))

    def fit(self) -> RecurrenceLaw:
        """Fit the law's seven coefficients to the log of the measured neighbors."""
        if np.count_nonzero(self.gradients <= MAX_FIT_GRADIENT) < 3:
            raise InputError(
                f"fitting a law requires 3 gradient bins up to {MAX_FIT_GRADIENT}, and the images have fewer; "
                "check data_range"
            )
        initial_parameters = np.array([*PUBLISHED_LAW.offset, *PUBLISHED_LAW.growth, PUBLISHED_LAW.gradient_scale])

        def build_law(factors: Array) -> RecurrenceLaw:
            parameters = (initial_parameters * factors).tolist()
            return RecurrenceLaw(tuple(parameters[:3]), tuple(parameters[3:6]), parameters[6])

        def compute_residuals(factors: Array) -> Array:
            return self._compute_log_ratios(build_law(factors))

        solution = scipy.optimize.least_squares(
            compute_residuals, np.ones(7), bounds=([0, 0, 0, 0, 1e-3, 0, 0.05], np.inf)
        )
        return replace(build_law(solution.x), mean_error=self.compute_law_error(build_law(solution.x)).mean_error)

    def _compute_log_ratios(self, law: RecurrenceLaw) -> Array:
        predicted, measured = evaluate_on_fit_range(self, law)
        return np.asarray(np.log(predicted / measured)).ravel()

    def _repr_html_(self) -> str:
        return render_html(self)

    def table(self) -> Table:
        """Return the neighbor counts and densities by distance and gradient."""
        return self._build_table("Good neighbors within each distance (px)", "distance", DISTANCES, "")

    def scale_table(self) -> Table:
        """Return the neighbor counts and densities by scale and gradient."""
        return self._build_table(
            "Good neighbors in the whole image at scale 0.8^n", "n", np.arange(SCALE_COUNT), "scale "
        )

    def _build_table(self, title: str, heading: str, row_values: Array, prefix: str) -> Table:
        is_nonempty = self.totals["patches"] > 0
        columns = {heading: row_values[:, None], "gradient": self.gradients}
        for column_name in ("neighbors", "density"):
            columns[column_name], columns[f"{column_name} standard error"] = estimate_bin_means(
                self.totals, prefix + column_name
            )
        columns |= {column_name: self.totals[column_name][is_nonempty] for column_name in ("patches", "samples")}
        samples, patches, image_count = (
            self.totals[column_name].sum() for column_name in ("samples", "patches", "images")
        )
        caption = (
            f"{title}, by gradient (8-bit intensity units). "
            f"{samples:,} of {patches:,} patches, from {image_count} images."
        )
        return Table(caption, dict(zip(columns, map(np.ravel, np.broadcast_arrays(*columns.values())), strict=True)))


def evaluate_on_fit_range(recurrence: Recurrence, law: RecurrenceLaw) -> tuple[Array, Array]:
    """Return the predicted and the measured neighbor counts within `FIT_DISTANCE_RANGE` and `MAX_FIT_GRADIENT`."""
    gradients = recurrence.gradients
    rows = (FIT_DISTANCE_RANGE[0] <= DISTANCES) & (FIT_DISTANCE_RANGE[1] >= DISTANCES)
    columns = gradients <= max(MAX_FIT_GRADIENT, gradients[0])
    measured = estimate_bin_means(recurrence.totals, "neighbors").mean[rows][:, columns]
    predicted = expected_neighbors(DISTANCES[rows, None], gradients[columns], law=law)
    return predicted, np.maximum(measured, MIN_NEIGHBOR_COUNT)
