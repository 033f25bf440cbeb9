"""`patchprior demo`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from patchprior.cli.options import OutputDirectory
from patchprior.cli.terminal import Terminal

if TYPE_CHECKING:
    from patchprior.idealization.result import Idealization

ITERATION_COUNT = 50
SAMPLE_IMAGE_PATH = Path(__file__).parents[1] / "samples/coffee.png"
WORKING_SIZE = 96
"""In pixels. At this resolution a displacement of a few pixels is obvious, and the slowest prior takes seconds."""
LEADING_PRIOR_NAMES = "tv", "foe", "bm3d", "cross-scale"
"""Four priors whose results differ plainly, from the fastest to compile and run to the slowest."""


def demo(
    terminal: Terminal,
    output: OutputDirectory = Path("out/demo"),
    all_priors: Annotated[bool, typer.Option("--all", help="Run every prior, instead of four.")] = False,
) -> None:
    """Idealize a sample photograph with four priors, or with all."""
    import patchprior
    from patchprior._utils.parallelism import map_parallel
    from patchprior.priors.registry import PRIORS
    from patchprior.visualization.demo import build_demo_report, build_demo_summary
    from patchprior.visualization.idealization import build_idealization_writers
    from patchprior.visualization.report import REPORT_FILENAME, write_files

    photograph = patchprior.read_image(SAMPLE_IMAGE_PATH)
    prior_names = list(dict.fromkeys([*LEADING_PRIOR_NAMES, *(PRIORS if all_priors else ())]))
    results: dict[str, Idealization] = {}

    def run_prior(prior_name: str) -> None:
        result = patchprior.idealize(photograph, prior_name, ITERATION_COUNT, scale=WORKING_SIZE / len(photograph))
        stem = f"{SAMPLE_IMAGE_PATH.stem}-{prior_name}"
        write_files(output, build_idealization_writers(result, stem, prior_name, {}))
        patchprior.write_image(output / f"{stem}-idealized.png", result.image)
        results[prior_name] = result
        progress_callback("Idealizing", len(results), len(prior_names))

    with terminal.show_progress() as progress_callback:
        progress_callback("Idealizing", 0, len(prior_names))
        # Compilation is serial, and takes most of a first run. The slowest priors start first, and overlap with it.
        map_parallel(run_prior, prior_names[::-1])
    ordered_results = {name: results[name] for name in prior_names}
    summary = build_demo_summary(ordered_results)
    for name, gain in zip(prior_names, summary["gain (dB)"].tolist(), strict=True):
        terminal.report_result(f"{name}: gain {gain:+.2f} dB", name=name, gain=gain)
    report = build_demo_report(ordered_results, prior_names[len(LEADING_PRIOR_NAMES) :], summary, terminal.command)
    terminal.report_written_files(write_files(output, report.build_writers()))
    terminal.print_message(f"The images are in {str(output.absolute())!r}. Open {REPORT_FILENAME} there in a browser.")
