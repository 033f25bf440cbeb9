"""`patchprior denoise`."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Literal

import typer

from patchprior._utils.progress import ignore_progress
from patchprior.cli import options as shared
from patchprior.cli.terminal import Terminal


def denoise(
    terminal: Terminal,
    images: shared.InputPaths,
    output: shared.OutputPath,
    prior: shared.Prior = "auto",
    sigma: shared.NoiseSigma = None,
    noise: Annotated[Path | None, typer.Option(help="A noise model to use, as JSON.")] = None,
    shared_noise: Annotated[bool, typer.Option("--shared-noise", help="Apply one fitted model to all files.")] = False,
    save_noise: Annotated[
        Path | None, typer.Option(help="Write one model of all files here. Results do not change.")
    ] = None,
    channels: shared.Channels = "auto",
    bayer: Annotated[
        Literal["RGGB", "BGGR", "GRBG", "GBRG"] | None,
        typer.Option(case_sensitive=False, help="A raw mosaic's pattern."),
    ] = None,
    per_plane: Annotated[bool, typer.Option("--per-plane", help="Do not use neighboring planes.")] = False,
    amount: Annotated[float, typer.Option(min=0, max=1, help="The fraction of the noise to remove.")] = 1.0,
    dtype: Annotated[
        Literal["uint8", "uint16", "int16", "int32", "float32", "float64"] | None,
        typer.Option(help="The result's type, in the same units.", show_default="the input's"),
    ] = None,
    residual: Annotated[
        Path | None,
        typer.Option(
            parser=shared.parse_output_path,
            metavar="PATH",
            help="A file or directory for the removed noise, as floats.",
        ),
    ] = None,
    report: Annotated[
        Path | None, typer.Option(help="An .html file, or a directory, for a page of before, after and the residual.")
    ] = None,
    data_range: shared.DataRange = None,
    device: shared.Device = None,
    scheduler: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="A Dask scheduler, whose workers denoise the chunks.")
    ] = None,
    force: shared.Force = False,
) -> None:
    """Remove noise from images and stacks. A large stack is processed in chunks, and resumes if interrupted."""
    import numpy as np

    import patchprior
    from patchprior._utils.errors import InputError
    from patchprior._utils.paths import quote_path
    from patchprior.cli.batch import Batch, validate_second_output
    from patchprior.cli.inputs import read_sampled_files, suppress_stderr
    from patchprior.cli.prior_parsing import parse_prior
    from patchprior.io.reading import is_large_stack
    from patchprior.restoration.denoising.channel_layout import ChannelLayout
    from patchprior.restoration.denoising.series import fit_shared_noise
    from patchprior.restoration.denoising.stacks import DenoisingSettings
    from patchprior.restoration.streaming.files import InputFile, write_denoised_file
    from patchprior.visualization.denoising import DenoisingReport, resolve_report_path

    if sigma is not None and (noise or shared_noise or save_noise):
        raise InputError(f"--sigma {sigma:g} excludes --noise, --shared-noise and --save-noise; give one of them")
    validate_second_output("--residual", residual, output)
    resolved_prior = parse_prior(prior, data_range, device)
    batch = Batch(terminal, images, output, force, [noise])
    batch.validate_outputs([save_noise] if save_noise else [])
    report_path = report and resolve_report_path(report)
    batch.validate_outputs([report_path] if report_path else [])
    denoising_report = DenoisingReport(prior, sigma is None and noise is None, channels, terminal.command)
    noise_model = patchprior.NoiseModel.load(noise) if noise else None
    common_model = noise_model
    if common_model is None and (shared_noise or save_noise):
        common_model = fit_shared_noise(read_sampled_files(list(batch.relative_paths)), channels, bayer)
    if shared_noise:
        noise_model = common_model
    settings = DenoisingSettings(
        prior=resolved_prior,
        sigma=sigma,
        noise=noise_model,
        layout=ChannelLayout(channels, bayer),
        amount=amount,
        dtype=None if dtype is None else np.dtype(dtype),
        workers=None,
        progress_callback=ignore_progress,
        per_plane=per_plane,
    )

    def denoise_file(path: Path) -> None:
        with suppress_stderr():
            input_file = InputFile.open(path, channels)
        noisy = input_file.image
        output_path = batch.resolve_output_path(path, output, noisy.make_placeholder(dtype))
        residual_path = residual and batch.resolve_output_path(path, residual, input_file.make_residual_placeholder())
        with terminal.show_progress(path.name, is_logged=is_large_stack(noisy)) as progress_callback:
            file_settings = replace(settings, progress_callback=progress_callback)
            with write_denoised_file(input_file, file_settings, output_path, residual_path, scheduler) as denoised:
                applied_models = [series.history[-1].parameters["noise"] for series in denoised.list_series()]
                if report_path:  # A streamed result is readable only in this block.
                    denoising_report.add_result(str(batch.relative_paths[path]), noisy, denoised)
        for applied_noise in applied_models:
            text = f"{'estimated' if sigma is None and noise is None else 'given'} {applied_noise}"
            if batch.has_multiple_inputs:
                text += f" in {quote_path(path)}"
            terminal.report_result(text, file=str(path), sigma=applied_noise.white_sigma, noise=applied_noise.as_dict())
        batch.record_outputs([output_path, residual_path] if residual_path else [output_path])

    batch.process_files(denoise_file)
    if common_model is not None and save_noise:  # Last, so that it does not exist when an interrupted command is rerun.
        batch.validate_outputs([save_noise])
        common_model.save(save_noise)
        batch.record_outputs([save_noise])
    if report_path:
        batch.validate_outputs([report_path])
        batch.record_outputs(denoising_report.write(report_path))
