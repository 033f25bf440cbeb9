"""`patchprior upscale`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from patchprior.cli import options as shared
from patchprior.cli.terminal import Terminal


def upscale(
    terminal: Terminal,
    images: shared.InputPaths,
    output: shared.OutputPath,
    scale: Annotated[float, typer.Option(min=1, max=8, help="The factor for the height and width.")] = 2.0,
    examples: Annotated[
        str, typer.Option(help="auto, internal, or a file or directory of high-resolution images.")
    ] = "auto",
    uncertainty: Annotated[
        Path | None,
        typer.Option(
            parser=shared.parse_output_path, metavar="PATH", help="A file or directory for the examples' spread."
        ),
    ] = None,
    weights: Annotated[Path | None, typer.Option(help="A network from `patchprior train upscale`.")] = None,
    channels: shared.Channels = "auto",
    device: shared.Device = None,
    force: shared.Force = False,
) -> None:
    """Upscale images and stacks, with detail from examples."""
    import numpy as np

    from patchprior.cli.batch import Batch, validate_second_output
    from patchprior.cli.inputs import read_input_file
    from patchprior.image.containers import map_images
    from patchprior.image.metadata import HistoryEntry
    from patchprior.image.resampling import rescale
    from patchprior.restoration.upscaling.upscale import upscale_with_uncertainty, validate_network_options

    validate_network_options(examples == "auto", weights, device)
    validate_second_output("--uncertainty", uncertainty, output)
    example_paths: list[Path] = []
    resolved_examples: Any = examples
    if examples not in ("auto", "internal"):
        resolved_examples = []
        example_batch = Batch(terminal, [Path(examples)], output, force)
        example_batch.process_files(
            lambda path: resolved_examples.extend(read_input_file(path).split_images().values())
        )
        example_paths = list(example_batch.relative_paths)
        if not resolved_examples:
            return
    batch = Batch(terminal, images, output, force, [weights, *example_paths])

    def upscale_alpha(alpha: Any) -> Any:
        return rescale(alpha, scale, kernel="bilinear")

    def upscale_file(path: Path) -> None:
        image_data = read_input_file(path)
        plane_count = len(image_data.split_images(channels))
        output_paths = [batch.resolve_output_path(path, output, image_data)]
        if uncertainty:
            placeholder = image_data.with_images([np.zeros((1, 1), np.float32)] * plane_count, channels)
            output_paths.append(batch.resolve_output_path(path, uncertainty, placeholder))
        uncertainties: list[Any] = []
        with terminal.show_progress(path.name) as progress_callback:

            def upscale_plane(plane: Any) -> Any:
                progress_callback("Upscaling", len(uncertainties), plane_count)
                result = upscale_with_uncertainty(plane, scale, resolved_examples, weights=weights, device=device)
                uncertainties.append(result.uncertainty)
                return result.image

            upscaled = map_images(
                upscale_plane,
                image_data,
                channels=channels,
                alpha_function=upscale_alpha,
                history_entry=HistoryEntry("upscale", {"scale": scale}),
            )
        batch.save_output(output_paths[0], upscaled)
        if uncertainty:
            batch.save_output(output_paths[1], image_data.with_images(uncertainties, channels))

    batch.process_files(upscale_file)
