"""The label, unit and definition of each measure that a report shows."""

from collections.abc import Mapping
from typing import NamedTuple


class Measure(NamedTuple):
    """The display text of a table column or a metric. CSV files keep the column's own name."""

    label: str
    """With the unit in parentheses."""
    definition: str


type Measures = Mapping[str, Measure]
"""Keyed by column or metric name."""

_DISPLACEMENT = Measure("Mean displacement (px)", "The mean length of the flow vectors: how far the pixels moved.")

IDEALIZATION_MEASURES: Measures = {
    "strength": Measure(
        "Strength (8-bit intensity units)",
        "The noise level given to the prior, with the image's range scaled to 0-255. "
        "A higher one acts on structures of higher contrast.",
    ),
    "displacement (px)": _DISPLACEMENT,
    "mean displacement (px)": _DISPLACEMENT,
    "gain (dB)": Measure(
        "Gain (dB)",
        "How much better the prior denoises the idealized image than the original blurred to the same sharpness, "
        "at a noise sigma of 25/255 of the image's range. Above 0, the prior finds the result more plausible.",
    ),
    "contrast": Measure(
        "Contrast (ratio)", "The result's standard deviation over the original's. A valid result has 0.85 or more."
    ),
    "sharpness": Measure(
        "Sharpness (ratio)",
        "The standard deviation of the result's fine detail, its difference from a 1 px Gaussian blur, over the "
        "original's. A valid result has 0.85 to 1.15.",
    ),
    "folded": Measure(
        "Folded (fraction)", "The pixels at which the warp's Jacobian determinant is not positive. It should be 0."
    ),
    "scale": Measure("Working scale (ratio)", "The resolution at which the flow was estimated, over the image's."),
    "round": Measure("Iteration", "One denoising, followed by one update of the flow."),
    "objective": Measure(
        "Objective (squared gray levels)",
        "The mean of (target - warped)^2 + alpha (sqrt(|grad flow|^2 + epsilon^2) - epsilon). "
        "It omits the prior's own term, so it may rise.",
    ),
    "change in axis preference (points)": Measure(
        "Axis preference (percentage points)",
        "The change in the fraction of edges near the horizontal and vertical, minus that near the diagonals.",
    ),
    "edge angle (degrees)": Measure("Edge angle (degrees)", "Counterclockwise from the horizontal."),
    "curvature (1/px)": Measure("Curvature (1/px)", "The inverse radius of a line of constant intensity."),
    "change (points)": Measure(
        "Change (percentage points)",
        "The result's fraction of edges in this bin, weighted by gradient magnitude, minus the original's.",
    ),
}

RECURRENCE_MEASURES: Measures = {
    "distance": Measure("Distance (px)", "The radius of the search disk around a patch."),
    "gradient": Measure(
        "Gradient (gray levels)", "The mean gradient magnitude of a 5x5 patch, on a scale of 0-255. Low is smooth."
    ),
    "neighbors": Measure(
        "Good neighbors (count)",
        "The sum of exp(-MSE / 2h^2) over all patches searched. MSE is their mean squared difference from the patch, "
        "so an identical one counts as 1. By default h is 14.5 gray levels.",
    ),
    "density": Measure("Density (fraction)", "Good neighbors per patch searched."),
    "n": Measure("Pyramid level n", "The image that is searched is downscaled by 0.8^n."),
    "patches": Measure("Patches (count)", "All patches in this gradient bin."),
    "samples": Measure("Samples (count)", "The patches of this gradient bin that were measured."),
}
