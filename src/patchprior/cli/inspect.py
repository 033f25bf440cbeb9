"""`patchprior inspect`."""

from pathlib import Path
from typing import Annotated

import typer

from patchprior.cli import options as shared
from patchprior.cli.terminal import Terminal


def inspect(
    terminal: Terminal,
    image: Annotated[Path, typer.Argument(dir_okay=False, help="A clean gray or RGB image.")],
    output: shared.OutputDirectory = Path("out"),
    prior: shared.Prior = "bm3d",
    view_size: Annotated[
        int, typer.Option(help="The size of the samples, and of the center crop for impulse responses and modes.")
    ] = 48,
    sigma: Annotated[
        float, typer.Option(help="The noise level of impulse responses and eigenmodes, in 8-bit intensity units.")
    ] = 25.0,
    iterations: shared.Iterations = 50,
    scale: shared.WorkingScale = None,
    fresh_noise: shared.FreshNoise = False,
    seed: shared.Seed = 0,
    crop: shared.Crop = None,
    data_range: shared.DataRange = None,
    device: shared.Device = None,
    force: shared.Force = False,
) -> None:
    """Write one report with every view of a prior, beside BM3D and a blur."""
    from patchprior.analysis.inspection import inspect_prior
    from patchprior.cli.batch import Batch
    from patchprior.cli.idealize import resolve_scale
    from patchprior.cli.inputs import read_input_file
    from patchprior.cli.prior_parsing import make_prior_label, parse_prior
    from patchprior.image.arrays import as_image
    from patchprior.visualization.inspection import INSPECTION_FILENAMES, build_inspection_sections
    from patchprior.visualization.report import Report

    pixels = as_image(read_input_file(image, crop), str(image))
    batch = Batch(terminal, [image], output, force)
    batch.validate_outputs(output / name for name in INSPECTION_FILENAMES)
    resolved_prior = parse_prior(prior, data_range, device)
    label = make_prior_label(prior)
    scale = resolve_scale(terminal, scale, pixels.shape, image.name)
    with terminal.show_progress() as progress_callback:
        inspection = inspect_prior(
            pixels,
            resolved_prior,
            iterations,
            label=label,
            view_size=view_size,
            sigma=sigma,
            scale=scale,
            fresh_noise=fresh_noise,
            seed=seed,
            progress_callback=progress_callback,
        )
    gains = inspection.idealizations.summary()["gain (dB)"].tolist()
    for (name, views), gain in zip(inspection.views.items(), gains, strict=True):
        modes = views.eigenmodes
        terminal.report_result(
            f"{name}: gain {gain:+.2f} dB, eigenvalues {modes.values[0]:.3f} to {modes.values[-1]:.3f}, "
            f"asymmetry {modes.asymmetry:.2f}, stable mode {views.stable_mode.value:.3f}",
            name=name,
            gain=gain,
            eigenvalues=modes.values.tolist(),
            asymmetry=modes.asymmetry,
            stable_mode_eigenvalue=views.stable_mode.value,
        )
    report = Report(f"Inspection of {label}", build_inspection_sections(inspection), terminal.command)
    batch.write_report(output, report)
