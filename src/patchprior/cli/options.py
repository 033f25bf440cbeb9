"""Options that several commands share."""

import os
from pathlib import Path
from typing import Annotated, Literal, NamedTuple

import typer

from patchprior.priors.catalog import PRIOR_CATALOG, VOLUME_PRIOR_CATALOG

PRIOR_HELP = (
    f"{', '.join(PRIOR_CATALOG)}; for stacks, {', '.join(VOLUME_PRIOR_CATALOG)}; "
    "or your own: package.module:name, model.py:name(arguments), model.onnx, weights.safetensors, "
    "diffusers:NAME_OR_PATH. "
    "Settings follow commas, as in model.onnx,predicts=noise,label=DnCNN."
)


class DirectoryPath(Path):
    """A path that was given with a trailing separator, which `Path` discards."""


def parse_output_path(text: str) -> Path:
    """Return a `DirectoryPath` if `text` ends in a separator."""
    return DirectoryPath(text) if text.endswith(("/", os.sep)) else Path(text)


class Rectangle(NamedTuple):
    """The value of `--crop`, in pixels."""

    left: int
    top: int
    width: int
    height: int


def parse_rectangle(text: str) -> Rectangle:
    """Parse the value of `--crop`."""
    return Rectangle(*parse_integers(text, 4, "--crop"))


InputPaths = Annotated[list[Path], typer.Argument(help="Files, or directories of them.")]
OutputDirectory = Annotated[Path, typer.Option("--output", "-o", help="The directory to write to.")]
OutputPath = Annotated[
    Path,
    typer.Option(
        "--output",
        "-o",
        parser=parse_output_path,
        metavar="PATH",
        help="The file to write, or a directory for several.",
    ),
]
Prior = Annotated[str, typer.Option(help=PRIOR_HELP)]
Force = Annotated[bool, typer.Option("--force", help="Replace outputs that exist. Inputs are never replaced.")]
Workers = Annotated[
    int | None, typer.Option(min=1, help="The maximum number of threads.", show_default="every available core")
]
Quiet = Annotated[bool, typer.Option("--quiet", "-q", help="Print only errors.")]
Json = Annotated[bool, typer.Option("--json", help="Print the results and output paths as JSON.")]
Seed = Annotated[int, typer.Option(min=0, help="The seed of all random number generators.")]
NoiseSigma = Annotated[
    float | None, typer.Option(help="White noise's standard deviation, in the file's units.", show_default="fitted")
]
Iterations = Annotated[int, typer.Option(min=1, help="Iterations of denoising and flow.")]
Alpha = Annotated[float, typer.Option(help="The weight of the flow's smoothness.")]
WorkingScale = Annotated[
    float | None,
    typer.Option(
        help="Estimate the flow at this fraction of the resolution.", show_default="1, or less above 1024x1024"
    ),
]
FreshNoise = Annotated[bool, typer.Option("--fresh-noise", help="Add noise before each denoising.")]
Crop = Annotated[
    Rectangle | None,
    typer.Option(parser=parse_rectangle, metavar="LEFT,TOP,WIDTH,HEIGHT", help="Process this rectangle of each image."),
]
Device = Annotated[str | None, typer.Option(help="A PyTorch device to run on, such as cuda. Needs the torch extra.")]
DataDirectory = Annotated[Path, typer.Option(help="A directory of clean images.")]
DataRange = Annotated[
    float | None, typer.Option(help="Black to white, such as 4095. The recurrence law needs it beyond 8 bits.")
]
Scheduler = Annotated[str | None, typer.Option(metavar="ADDRESS", help="A Dask cluster that has the same file paths.")]
Channels = Annotated[
    Literal["auto", "colour", "independent"],
    typer.Option(help="Whether channels are colors and alpha. With auto the file decides."),
]


def parse_integers(text: str, count: int, option: str) -> list[int]:
    """Parse the value of `option` as `count` comma-separated non-negative integers."""
    parts = [part.strip() for part in text.split(",")]
    if len(parts) != count or not all(part.isdecimal() for part in parts):
        raise typer.BadParameter(f"expected {count} comma-separated integers; got {text!r}.", param_hint=option)
    return [int(part) for part in parts]
