"""`patchprior reproduce`."""

import re
from pathlib import Path
from typing import Annotated

import typer

from patchprior.cli import options as shared
from patchprior.cli.terminal import Terminal


def reproduce(
    terminal: Terminal,
    data: shared.DataDirectory,
    figures: Annotated[list[str] | None, typer.Argument(help="Such as 1 5 9.", show_default="1 to 10")] = None,
    output: shared.OutputDirectory = Path("out"),
    quick: Annotated[bool, typer.Option("--quick", help="Use few images and small databases.")] = False,
    sweeps_only: Annotated[
        bool, typer.Option("--sweeps-only", help="Run only the paper's protocol over its open settings.")
    ] = False,
    seed: shared.Seed = 0,
    data_range: shared.DataRange = None,
    scheduler: shared.Scheduler = None,
    force: shared.Force = False,
) -> None:
    """Run the experiments of Zontak and Irani 2011. An interrupted run resumes."""
    import patchprior
    from patchprior.cli.run_directory import RunDirectory
    from patchprior.visualization.experiments import build_reproduction_sections
    from patchprior.visualization.report import Report

    if not all(re.fullmatch(r"(fig)?\d+", figure) for figure in figures or ()):
        raise typer.BadParameter(f"figures must be numbers from 1 to 10; got {figures}.")
    figure_numbers = sorted({int(figure.removeprefix("fig")) for figure in figures} if figures else range(1, 11))
    run_directory = RunDirectory(output, (data, figure_numbers, quick, sweeps_only, seed, data_range), force)
    with terminal.show_progress() as progress_callback:
        reproduction = patchprior.reproduce(
            data,
            figure_numbers,
            quick=quick,
            sweeps_only=sweeps_only,
            seed=seed,
            data_range=data_range,
            cache_directory=run_directory.cache_directory,
            scheduler=scheduler,
            progress_callback=progress_callback,
            excluded_directory=output,
        )
    for cause in reproduction.corpus.load_errors:
        terminal.report_error(cause)
    terminal.print_message(
        f"{len(reproduction.corpus.all_images)} images, {len(reproduction.corpus.load_errors)} skipped"
    )
    sections = build_reproduction_sections(reproduction)
    for section in sections:
        if section.metrics:
            terminal.report_metrics(section.heading, dict(section.metrics))
    terminal.report_written_files(
        run_directory.write_outputs(Report("Internal statistics", sections, terminal.command).build_writers())
    )
