"""`patchprior compare`."""

from pathlib import Path
from typing import Annotated

import typer

from patchprior.cli import options as shared
from patchprior.cli.terminal import Terminal


def compare(
    terminal: Terminal,
    inputs: Annotated[list[Path] | None, typer.Argument(help="Files, or directories of them.")] = None,
    output: shared.OutputDirectory = Path("out"),
    prior: Annotated[
        list[str] | None,
        typer.Option(help=f"Repeat it, or give all. {shared.PRIOR_HELP}", show_default="tv, nlm, bm3d"),
    ] = None,
    probe: Annotated[
        list[str] | None, typer.Option(help="Add a test pattern: edges, corners, curves or gratings.")
    ] = None,
    strength: Annotated[
        list[float] | None,
        typer.Option(
            help="One sigma for all, in 8-bit intensity units. Repeat it for a sweep.", show_default="per prior"
        ),
    ] = None,
    displacement: Annotated[float | None, typer.Option(help="Compare at this mean displacement, in pixels.")] = None,
    seeds: Annotated[int, typer.Option(min=1, help="The number of noise realizations for each gain.")] = 3,
    impulse: Annotated[
        str | None, typer.Option(metavar="X,Y", help="Show each prior's impulse response in the first image.")
    ] = None,
    iterations: shared.Iterations = 50,
    alpha: shared.Alpha = 200.0,
    scale: shared.WorkingScale = None,
    fresh_noise: shared.FreshNoise = False,
    seed: shared.Seed = 0,
    crop: shared.Crop = None,
    channels: shared.Channels = "auto",
    data_range: shared.DataRange = None,
    device: shared.Device = None,
    force: shared.Force = False,
) -> None:
    """Idealize images with several priors, and measure how the results differ."""
    import patchprior
    from patchprior.cli.batch import Batch
    from patchprior.cli.idealize import resolve_scale
    from patchprior.cli.inputs import read_input_file
    from patchprior.cli.prior_parsing import name_prior_texts, parse_prior
    from patchprior.image.normalization import NormalizedImage
    from patchprior.priors.placement import move_to_device
    from patchprior.priors.registry import PRIORS
    from patchprior.visualization.comparison import (
        COMPARISON_FILENAMES,
        build_comparison_sections,
        build_impulse_section,
    )
    from patchprior.visualization.report import Report

    if not inputs and not probe:
        raise typer.BadParameter("give at least one input image or --probe.")
    names = [name for text in prior or ("tv", "nlm", "bm3d") for name in (PRIORS if text == "all" else [text])]
    priors = {name: parse_prior(text, data_range) for name, text in name_prior_texts(names).items()}
    priors = dict(zip(priors, move_to_device(priors.values(), device), strict=True))
    batch = Batch(terminal, inputs or [], output, force)
    images = {}
    batch.validate_outputs(output / name for name in COMPARISON_FILENAMES)

    def load_file(path: Path) -> None:
        planes = read_input_file(path, crop).split_images(channels)
        images.update(
            {f"{batch.relative_paths[path]}{suffix}": NormalizedImage(image).image for suffix, image in planes.items()}
        )

    batch.process_files(load_file)
    if not (images := images | {f"probe: {name}": patchprior.probe(name) for name in probe or ()}):
        return
    smallest_name = min(images, key=lambda name: images[name].shape[0] * images[name].shape[1])
    scale = resolve_scale(terminal, scale, images[smallest_name].shape, smallest_name)
    impulse_sections = []
    if impulse is not None:
        column, row = shared.parse_integers(impulse, 2, "--impulse")
        first_image = next(iter(images.values()))
        responses = {
            name: patchprior.impulse_response(first_image, resolved_prior, (row, column), seed=seed)
            for name, resolved_prior in priors.items()
        }
        impulse_sections.append(build_impulse_section(responses, (row, column)))
    with terminal.show_progress() as progress_callback:
        comparison = patchprior.compare(
            images,
            priors,
            iterations,
            strength=strength,
            displacement=displacement,
            seeds=seeds,
            progress_callback=progress_callback,
            alpha=alpha,
            scale=scale,
            fresh_noise=fresh_noise,
            seed=seed,
        )
    terminal.print_message(f"Priors are {comparison.strength_selection}.")
    summary = comparison.summary()
    for values in summary.rows():
        row_fields = dict(zip(summary.columns, values, strict=True))
        text = (
            "{run}: gain {gain (dB):+.2f} dB, contrast {contrast:.2f}, sharpness {sharpness:.2f}, "
            "moved {displacement (px):.2f} px"
        ).format(**row_fields)
        terminal.report_result(text, footing=comparison.strength_selection, **row_fields)
    report = Report("Priors compared", build_comparison_sections(comparison) + impulse_sections, terminal.command)
    batch.write_report(output, report)
