"""`patchprior stats`."""

from pathlib import Path
from typing import Annotated

import typer

from patchprior.cli import options as shared
from patchprior.cli.terminal import Terminal


def stats(
    terminal: Terminal,
    images: shared.InputPaths,
    output: shared.OutputDirectory = Path("out"),
    samples: Annotated[
        int | None,
        typer.Option(min=2, help="Patches from each image in each gradient bin.", show_default="16 to 300"),
    ] = None,
    seed: shared.Seed = 0,
    data_range: shared.DataRange = None,
    scheduler: shared.Scheduler = None,
    force: shared.Force = False,
) -> None:
    """Measure how patches recur within images, and fit the law to them."""
    from patchprior._utils.errors import InputError
    from patchprior.cli.batch import Batch
    from patchprior.cli.inputs import suppress_stderr
    from patchprior.cli.run_directory import RunDirectory
    from patchprior.experiments.corpus import scan_images
    from patchprior.experiments.recurrence import measure_file_recurrence
    from patchprior.experiments.runner import JobRunner
    from patchprior.recurrence.measurement import choose_sample_count
    from patchprior.visualization.experiments import build_skipped_files_section
    from patchprior.visualization.recurrence import (
        build_maps_section,
        build_recurrence_section,
        compute_recurrence_metrics,
    )
    from patchprior.visualization.report import Report

    batch = Batch(terminal, images, output, True)
    run_directory = RunDirectory(output, (images, samples, seed, data_range), force)
    if not batch.relative_paths:
        return
    with suppress_stderr():
        corpus_images, load_errors = scan_images(batch.relative_paths, data_range)
    for cause in load_errors:
        terminal.report_error(cause)
    with terminal.show_progress() as progress_callback:
        runner = JobRunner(
            cache_directory=run_directory.cache_directory, scheduler=scheduler, progress_callback=progress_callback
        )
        recurrence = measure_file_recurrence(
            corpus_images, runner, samples or choose_sample_count(len(corpus_images)), seed
        )
    try:
        law = recurrence.fit()
    except InputError as error:
        law = None
        terminal.print_notice(f"warning: {error}")
    terminal.report_metrics(
        f"{len(corpus_images)} images measured, {len(load_errors)} skipped", compute_recurrence_metrics(recurrence, law)
    )
    sections = [
        build_recurrence_section(recurrence, "", law),
        build_maps_section(corpus_images[0].path.name, corpus_images[0].load_luma()),
    ]
    writers = Report(
        "How patches recur", sections + build_skipped_files_section(load_errors), terminal.command
    ).build_writers()
    batch.validate_outputs(output / name for name in writers)
    terminal.report_written_files(run_directory.write_outputs(writers | ({"law.json": law.save} if law else {})))
