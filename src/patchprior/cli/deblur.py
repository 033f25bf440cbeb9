"""`patchprior deblur` and `patchprior estimate-blur-kernel`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from patchprior.cli import options as shared
from patchprior.cli.terminal import Terminal

if TYPE_CHECKING:
    from patchprior.image.data import ImageData

_SIZE_HELP = "The odd height and width of the estimated kernel, in pixels."


def deblur(
    terminal: Terminal,
    images: shared.InputPaths,
    output: shared.OutputPath,
    kernel: Annotated[
        str | None,
        typer.Option(
            metavar="PATH|WIDTH",
            help="An image of the blur kernel, or a Gaussian's standard deviation in pixels.",
            show_default="estimated",
        ),
    ] = None,
    kernel_size: Annotated[int | None, typer.Option(help=_SIZE_HELP, show_default="31")] = None,
    save_kernel: Annotated[
        Path | None,
        typer.Option(parser=shared.parse_output_path, metavar="PATH", help="A file or directory for the kernel."),
    ] = None,
    sigma: shared.NoiseSigma = None,
    prior: shared.Prior = "auto",
    channels: shared.Channels = "auto",
    data_range: shared.DataRange = None,
    device: shared.Device = None,
    force: shared.Force = False,
) -> None:
    """Remove camera shake or another uniform blur from images and stacks."""
    import numpy as np

    import patchprior
    from patchprior._utils.errors import InputError
    from patchprior.cli.batch import Batch, validate_second_output
    from patchprior.cli.inputs import read_input_file
    from patchprior.cli.prior_parsing import parse_prior
    from patchprior.restoration.deblurring.kernels import resolve_kernel

    if kernel is not None and (kernel_size is not None or save_kernel):
        raise InputError(f"--kernel {kernel} excludes --kernel-size and --save-kernel, which apply to an estimated one")
    validate_second_output("--save-kernel", save_kernel, output)
    kernel_source = None if kernel is None else _parse_kernel(kernel)
    resolved_kernel = None if kernel_source is None else resolve_kernel(kernel_source)
    resolved_prior = parse_prior(prior, data_range, device)
    batch = Batch(terminal, images, output, force, [kernel_source] if isinstance(kernel_source, Path) else [])

    def deblur_file(path: Path) -> None:
        blurred = read_input_file(path)
        output_path = batch.resolve_output_path(path, output, blurred)
        placeholder = _stack_kernels([np.ones((1, 1))] * len(blurred.split_images(channels))) if save_kernel else None
        kernel_path = save_kernel and placeholder and batch.resolve_output_path(path, save_kernel, placeholder)
        kernels: list[Any] = []
        with terminal.show_progress(path.name) as progress_callback:
            deblurred = patchprior.deblur(
                blurred,
                resolved_kernel,
                sigma,
                resolved_prior,
                kernel_size=kernel_size,
                channels=channels,
                progress_callback=progress_callback,
                kernel_callback=kernels.append,
            )
        if kernel is None:
            _report_kernels(terminal, path, kernels)
        batch.save_output(output_path, deblurred)
        if kernel_path:
            batch.save_output(kernel_path, _stack_kernels(kernels))

    batch.process_files(deblur_file)


def estimate_blur_kernel(
    terminal: Terminal,
    images: shared.InputPaths,
    output: shared.OutputPath,
    size: Annotated[int, typer.Option(help=_SIZE_HELP)] = 31,
    channels: shared.Channels = "auto",
    force: shared.Force = False,
) -> None:
    """Estimate the blur of each image, and write its kernel as an image."""
    import numpy as np

    import patchprior
    from patchprior._utils.progress import report_progress
    from patchprior.cli.batch import Batch
    from patchprior.cli.inputs import read_input_file

    batch = Batch(terminal, images, output, force)

    def estimate_file(path: Path) -> None:
        planes = read_input_file(path).split_images(channels).values()
        output_path = batch.resolve_output_path(path, output, _stack_kernels([np.ones((1, 1))] * len(planes)))
        with terminal.show_progress(path.name) as progress_callback:
            reported_planes = report_progress(planes, len(planes), "Estimating", progress_callback)
            kernels = [patchprior.estimate_blur_kernel(plane, size) for plane in reported_planes]
        _report_kernels(terminal, path, kernels)
        batch.save_output(output_path, _stack_kernels(kernels))

    batch.process_files(estimate_file)


def _parse_kernel(text: str) -> float | Path:
    try:
        return float(text)
    except ValueError:
        return Path(text)


def _stack_kernels(kernels: list[Any]) -> ImageData:
    """Return one plane for each kernel."""
    import numpy as np

    from patchprior.image.data import ImageData
    from patchprior.restoration.deblurring.kernels import convert_kernel_to_image

    return ImageData.from_stack(np.stack([convert_kernel_to_image(kernel) for kernel in kernels]))


def _report_kernels(terminal: Terminal, path: Path, kernels: list[Any]) -> None:
    from patchprior._utils.paths import quote_path
    from patchprior.restoration.deblurring.kernels import compute_kernel_radius

    for radius in map(compute_kernel_radius, kernels):
        text = f"a blur with an RMS radius of {radius:.1f} pixels" if radius else "no blur"
        terminal.report_result(f"found {text} in {quote_path(path)}", file=str(path), blur_radius=radius)
