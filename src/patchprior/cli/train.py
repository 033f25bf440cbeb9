"""`patchprior train`."""

from pathlib import Path
from typing import Annotated

import typer

from patchprior.cli import options as shared
from patchprior.cli.terminal import Terminal
from patchprior.priors.catalog import LEARNED_PRIOR_NAMES


def train(
    terminal: Terminal,
    prior: Annotated[
        str, typer.Argument(help=f"{', '.join(LEARNED_PRIOR_NAMES)}, auto, auto-colour, auto-blind or upscale.")
    ],
    data: shared.DataDirectory,
    output: Annotated[Path, typer.Option("--output", "-o", help="A .safetensors file, or .onnx for a network.")],
    steps: Annotated[
        int | None, typer.Option(min=1, help="Batches.", show_default="as for the shipped weights")
    ] = None,
    seed: shared.Seed = 0,
    credit: Annotated[str, typer.Option(help="The images' attribution, which is stored with the weights.")] = "",
    start_from: Annotated[Path | None, typer.Option(help="A network to fine-tune.")] = None,
    device: shared.Device = None,
    force: shared.Force = False,
) -> None:
    """Train a prior on your own images, and plot the learned weights. An interrupted run resumes."""
    import patchprior
    from patchprior.io.atomic import validate_output_paths
    from patchprior.priors.registry import LEARNED_PRIORS
    from patchprior.visualization.learned_weights import plot_learned_weights
    from patchprior.visualization.report import build_figure_writers, write_files

    stem = f"{output.stem}-learned"
    figure_paths = [output.with_name(f"{stem}.{suffix}") for suffix in ("png", "pdf") if prior in LEARNED_PRIORS]
    validate_output_paths([output, *figure_paths], [start_from] if start_from else [], overwrite=force)
    losses = []
    with terminal.show_progress() as progress_callback:
        updates = patchprior.training_steps(
            prior, data, output, steps=steps, seed=seed, credit=credit, start_from=start_from, device=device
        )
        for step, total, loss in updates:
            losses.append(loss)
            progress_callback(f"Training {prior}, loss {loss:.4g}", step, total)
    if losses:
        terminal.report_result(
            f"loss {losses[0]:.4g} initially, {losses[-1]:.4g} finally", first=losses[0], last=losses[-1]
        )
    terminal.report_written_files([output])
    if figure_paths:
        terminal.report_written_files(
            write_files(
                output.parent, build_figure_writers(stem, plot_learned_weights(LEARNED_PRIORS[prior](weights=output)))
            )
        )
