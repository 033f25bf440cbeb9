"""The report of `patchprior demo`."""

from collections.abc import Collection, Mapping

from numpy.typing import ArrayLike

from patchprior.idealization.result import Idealization
from patchprior.io.tables import Table
from patchprior.visualization.idealization import METHOD_TEXT
from patchprior.visualization.measures import IDEALIZATION_MEASURES
from patchprior.visualization.prior_descriptions import describe_prior
from patchprior.visualization.report import Report, Section
from patchprior.visualization.viewer import build_viewer_data


def build_demo_report(
    results: Mapping[str, Idealization], hidden_names: Collection[str], summary: Table, command: str
) -> Report:
    """Return a report of `results`. The panels of `hidden_names` start deselected."""
    sections = [
        Section(
            "A photograph",
            "Each panel is the same photograph, warped by one prior. Compare the rim of the cup and the edge of the "
            "saucer with the original's. Select any priors to put them side by side, or move the iteration slider to "
            "watch the shapes form.",
            build_viewer_data(results, hidden_names),
        ),
        Section(
            "Measurements",
            "These check that each result is more plausible to its prior, and not merely blurred.",
            tables={"summary": summary},
            measures=IDEALIZATION_MEASURES,
        ),
        Section(
            "Next steps",
            "The command 'patchprior demo --all' shows every prior. For your own image, 'patchprior explore photo.jpg' "
            "is interactive, and 'patchprior compare photo.jpg' writes a report. This page's images, flows and "
            "animations are in its directory. The photograph is by Rachel Michetti, under CC0.",
        ),
    ]
    return Report("What each image prior prefers", sections, command, METHOD_TEXT)


def build_demo_summary(results: Mapping[str, Idealization]) -> Table:
    """Return one row of measurements for each prior."""
    validations = [result.validate() for result in results.values()]
    columns: dict[str, ArrayLike] = {
        "prior": list(results),
        "full name": [describe_prior(result.prior).title for result in results.values()],
        "strength": [float(result.strength) for result in results.values()],
        "displacement (px)": [result.history[-1].displacement for result in results.values()],
        "gain (dB)": [validation.gain for validation in validations],
        "contrast": [validation.contrast for validation in validations],
        "sharpness": [validation.sharpness for validation in validations],
        "folded": [validation.folded for validation in validations],
    }
    return Table("Each prior, at its default strength.", columns)
