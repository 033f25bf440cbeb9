"""HTML representations of results for Jupyter."""

import html

from patchprior.analysis.inspection import Inspection
from patchprior.analysis.result import Comparison
from patchprior.experiments.base import ExperimentResult
from patchprior.experiments.figures import Reproduction
from patchprior.idealization.result import Idealization
from patchprior.io.tables import Table
from patchprior.recurrence.result import Recurrence
from patchprior.visualization.comparison import build_comparison_sections
from patchprior.visualization.experiments import build_experiment_section, build_reproduction_sections
from patchprior.visualization.idealization import build_idealization_section
from patchprior.visualization.inspection import build_inspection_sections
from patchprior.visualization.recurrence import build_recurrence_section
from patchprior.visualization.report import Report, Section, render_template


def render_notebook_html(result: object) -> str:
    """Return the report of `result` in a sandboxed iframe, or a plain HTML table for a `Table`."""
    sections: list[Section]
    match result:
        case Idealization():
            prior_name = type(result.prior).__name__
            sections = [build_idealization_section(result, "", prior_name, {"strength": result.strength})]
        case Comparison():
            sections = build_comparison_sections(result)
        case Inspection():
            sections = build_inspection_sections(result)
        case Recurrence():
            sections = [build_recurrence_section(result)]
        case Reproduction():
            sections = build_reproduction_sections(result)
        case ExperimentResult():
            sections = [build_experiment_section(result, "experiment")]
        case Table():
            return render_template("table.html", table=result)
        case _:
            raise TypeError(f"result of type {type(result).__name__} has no HTML renderer")
    document = html.escape(Report(type(result).__name__, sections).render_html())
    return f'<iframe title="patchprior" sandbox="allow-scripts" srcdoc="{document}" width="100%" height="760"></iframe>'
