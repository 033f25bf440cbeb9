"""`patchprior idealize`."""

import operator
from collections.abc import Callable, Iterator
from contextvars import copy_context
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from patchprior.cli import options as shared
from patchprior.cli.terminal import Terminal

if TYPE_CHECKING:
    from patchprior._utils.typing import Array
    from patchprior.idealization.result import Idealization
    from patchprior.image.data import ImageData

MAX_REPORT_SECTIONS = 12
"""Each section embeds its images, so this bounds the size of the HTML report."""


def idealize(
    terminal: Terminal,
    images: shared.InputPaths,
    output: shared.OutputDirectory = Path("out"),
    prior: shared.Prior = "bm3d",
    iterations: shared.Iterations = 50,
    strength: Annotated[
        float | None,
        typer.Option(help="The prior's sigma, in 8-bit intensity units.", show_default="selected for the prior"),
    ] = None,
    alpha: shared.Alpha = 200.0,
    scale: shared.WorkingScale = None,
    mask: Annotated[Path | None, typer.Option(help="An image of the same size. Its black pixels do not move.")] = None,
    initial_flow: Annotated[
        Path | None, typer.Option(help="A .flo file to start from, such as an earlier output.")
    ] = None,
    plain: Annotated[bool, typer.Option("--plain", help="Run the published loop, which usually collapses.")] = False,
    fresh_noise: shared.FreshNoise = False,
    seed: shared.Seed = 0,
    crop: shared.Crop = None,
    channels: shared.Channels = "auto",
    data_range: shared.DataRange = None,
    device: shared.Device = None,
    force: shared.Force = False,
) -> None:
    """Warp images toward those that a prior denoises best."""
    from patchprior._utils.parallelism import map_parallel
    from patchprior.cli.batch import Batch
    from patchprior.cli.inputs import read_input_file
    from patchprior.cli.prior_parsing import make_prior_label, parse_prior
    from patchprior.idealization.api import idealize_rounds
    from patchprior.idealization.problem import IdealizationSettings
    from patchprior.image.containers import restore_mask
    from patchprior.io.flo import read_flow
    from patchprior.io.writing import select_lossless_suffix
    from patchprior.priors.provenance import describe_provenance
    from patchprior.visualization.idealization import (
        OUTPUT_SUFFIXES,
        build_idealization_section,
        build_idealization_writers,
    )
    from patchprior.visualization.report import REPORT_FILENAME, Report, Section, write_files

    settings = IdealizationSettings(
        strength=strength,
        alpha=alpha,
        scale=1.0 if scale is None else scale,
        plain=plain,
        fresh_noise=fresh_noise,
        seed=seed,
    )
    mask_array = None if mask is None else read_mask(mask)
    flow_array = None if initial_flow is None else read_flow(initial_flow)
    resolved_prior = parse_prior(prior, data_range, device)
    label = make_prior_label(prior)
    batch = Batch(terminal, images, output, force, [mask, initial_flow])
    report = Report(f"Idealized by {prior}", [], terminal.command)
    batch.validate_outputs([output / REPORT_FILENAME])

    def write_visualizations(
        result: Idealization, name: str, source: ImageData, metrics: dict[str, object]
    ) -> list[Path]:
        if len(report.sections) < MAX_REPORT_SECTIONS:
            report.sections.append(build_idealization_section(result, name, label, metrics))
        return write_files(output, build_idealization_writers(result, name, label, source.metadata))

    def idealize_file(path: Path) -> None:
        image_data = read_input_file(path, crop)
        stem = f"{batch.get_output_stem(path)}-{label}"
        planes = {stem + suffix: plane for suffix, plane in image_data.split_images(channels).items()}
        output_path = output / f"{stem}-idealized{select_lossless_suffix(image_data, path)}"
        output_paths = [output_path, *(output / f"{name}-{suffix}" for name in planes for suffix in OUTPUT_SUFFIXES)]
        batch.validate_outputs(output_paths)
        warped_planes = []
        for name, plane in planes.items():
            options: dict[str, Any] = vars(settings) | {"scale": resolve_scale(terminal, scale, plane.shape, name)}
            states = idealize_rounds(plane, resolved_prior, mask=mask_array, initial_flow=flow_array, **options)
            result, metrics = run_iterations(terminal, states, iterations, name)
            warped_planes.append(restore_mask(plane, result.image))
            jobs: list[Callable[[], Any]] = [partial(write_visualizations, result, name, image_data, metrics)]
            if len(warped_planes) == len(planes):
                warped = image_data.with_images(warped_planes, channels).map_series(
                    lambda series: series.with_history_entry("idealize", prior=label, iterations=iterations)
                )
                jobs.append(partial(batch.save_output, output_path, warped))
            # The encoders are serial, so the two jobs overlap. Each needs this thread's output checks.
            context_jobs = [partial(copy_context().run, job) for job in jobs]
            batch.record_outputs(map_parallel(operator.call, context_jobs)[0])

    batch.process_files(idealize_file)
    if report.sections:
        report.sections.append(Section("Provenance", metrics=describe_provenance({label: resolved_prior})))
        batch.write_report(output, report)


def read_mask(path: Path) -> Array:
    """Return where the image at `path` is brighter than halfway from 0 to its maximum, ignoring alpha."""
    from patchprior.image.arrays import strip_alpha, to_planes
    from patchprior.io.reading import read_image

    brightness: Array = to_planes(strip_alpha(read_image(path))).max(axis=0)
    return brightness > float(brightness.max()) / 2


def resolve_scale(terminal: Terminal, scale: float | None, shape: tuple[int, ...], name: str) -> float:
    """Return `scale`, or select one for an image of `shape` and announce it if it is below 1."""
    from patchprior.idealization.resampling import select_scale

    if scale is not None:
        return scale
    height, width = shape[:2]
    if (scale := select_scale(height, width)) < 1:
        terminal.print_message(
            f"{name} is {width}x{height}: estimating the flow at --scale {scale:g} and warping the original with it. "
            "--scale 1 uses the full resolution."
        )
    return scale


def run_iterations(
    terminal: Terminal, states: Iterator[Idealization], iteration_count: int, name: str
) -> tuple[Idealization, dict[str, object]]:
    """Run the solver under a progress bar, print its validation, and return the result with its metrics."""
    from patchprior.idealization.result import collect_results

    with terminal.show_progress(name) as progress_callback:
        result = collect_results(states, iteration_count, progress_callback)
    validation = result.validate()
    metrics: dict[str, object] = {
        **validation._asdict(),
        "sharpness": validation.sharpness,
        "displacement": result.history[-1].displacement,
        "strength": result.strength,
        "scale": result.scale,
    }
    text = (
        "gain {gain:+.2f} dB, contrast {contrast:.2f}, sharpness {sharpness:.2f}, folded {folded:.2%}, "
        "moved {displacement:.2f} px on average, at strength {strength:.3g}"
    )
    terminal.report_result(f"{name}: {text.format(**metrics)}", name=name, **metrics)
    labels = {"gain": "gain (dB)", "displacement": "mean displacement (px)"}
    return result, {labels.get(key, key): value for key, value in metrics.items()}
