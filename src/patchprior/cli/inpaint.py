"""`patchprior inpaint`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from patchprior.cli import options as shared
from patchprior.cli.terminal import Terminal


def inpaint(
    terminal: Terminal,
    images: shared.InputPaths,
    output: shared.OutputPath,
    mask: Annotated[
        Path | None,
        typer.Option(
            help="An image that is not black, or not transparent, at the pixels to fill.",
            show_default="the missing values",
        ),
    ] = None,
    prior: shared.Prior = "auto",
    channels: shared.Channels = "auto",
    data_range: shared.DataRange = None,
    device: shared.Device = None,
    force: shared.Force = False,
) -> None:
    """Fill masked or missing pixels of images and stacks."""
    import patchprior
    from patchprior._utils.errors import InputError
    from patchprior._utils.paths import quote_path
    from patchprior.cli.batch import Batch
    from patchprior.cli.inputs import read_input_file
    from patchprior.cli.prior_parsing import parse_prior
    from patchprior.restoration.inpainting.masks import convert_image_to_mask, find_missing_mask

    resolved_prior = parse_prior(prior, data_range, device)
    mask_array: Any = None if mask is None else convert_image_to_mask(read_input_file(mask))
    batch = Batch(terminal, images, output, force, [mask])

    def inpaint_file(path: Path) -> None:
        image_data = read_input_file(path)
        if mask is None and not any(find_missing_mask(series).any() for series in image_data.list_series()):
            raise InputError(f"{quote_path(path)} has no missing values; give --mask")
        output_path = batch.resolve_output_path(path, output, image_data)
        with terminal.show_progress(path.name) as progress_callback:
            filled = patchprior.inpaint(
                image_data, mask_array, resolved_prior, channels=channels, progress_callback=progress_callback
            )
        batch.save_output(output_path, filled)

    batch.process_files(inpaint_file)
