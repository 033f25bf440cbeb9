"""`patchprior flow`."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from patchprior.cli.options import Device, Force
from patchprior.cli.terminal import Terminal


def flow(
    terminal: Terminal,
    reference: Annotated[Path, typer.Argument(help="The first frame.")],
    moving: Annotated[Path, typer.Argument(help="The second frame, which the flow warps onto the first.")],
    output: Annotated[
        Path,
        typer.Option("--output", "-o", help="A .flo file, or a directory for flow.flo. A PNG is written beside it."),
    ] = Path("out"),
    data_term: Annotated[Literal["charbonnier", "l2"], typer.Option(help="The penalty on residuals.")] = "charbonnier",
    smoothness: Annotated[float, typer.Option(help="Multiplies the weight of the smoothness term.")] = 1.0,
    device: Device = None,
    force: Force = False,
) -> None:
    """Estimate the optical flow between two frames, and write it as a .flo file and a color-coded image."""
    import numpy as np

    import patchprior
    from patchprior.cli.inputs import read_single_image
    from patchprior.io.atomic import validate_output_paths, write_atomically
    from patchprior.visualization.rendering import colorize_flow

    frames = read_single_image(reference), read_single_image(moving)
    flow_path = output.with_suffix(".flo") if output.suffix.lower() in (".flo", ".png") else output / "flow.flo"
    output_paths = flow_path, flow_path.with_suffix(".png")
    validate_output_paths(output_paths, [reference, moving], overwrite=force)
    vectors = patchprior.optical_flow(*frames, data_term=data_term, smoothness=smoothness, device=device or "cpu")
    with write_atomically(*output_paths) as (temporary_flow_path, temporary_image_path):
        patchprior.write_flow(temporary_flow_path, vectors)
        patchprior.write_image(temporary_image_path, colorize_flow(vectors))
    displacement = float(np.hypot(*vectors.T).mean())
    terminal.report_result(f"moved {displacement:.2f} px on average", displacement=displacement)
    terminal.report_written_files(output_paths)
