"""Denoising one file into another, in memory or in chunks."""

import contextlib
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numpy.typing import DTypeLike

from patchprior._utils.cluster import connect_to_scheduler
from patchprior._utils.errors import FileError
from patchprior._utils.parallelism import limit_workers
from patchprior._utils.paths import PathLike, quote_path
from patchprior._utils.progress import ProgressCallback, ignore_progress
from patchprior._utils.tiling import TileSlices
from patchprior._utils.typing import Array
from patchprior.image.data import ImageData, join_series
from patchprior.image.lazy_array import LazyArray
from patchprior.image.metadata import BayerPattern, ChannelMode
from patchprior.io.atomic import validate_output_paths
from patchprior.io.reading import is_large_stack, open_image_lazily
from patchprior.io.slabs import load_series
from patchprior.io.writing import save_image, stage_image, validate_output_format
from patchprior.noise.model import NoiseModel
from patchprior.priors.registry import PriorLike, resolve_prior
from patchprior.restoration.denoising.residual import compute_residual
from patchprior.restoration.denoising.series import denoise_series
from patchprior.restoration.denoising.stacks import DenoisingSettings
from patchprior.restoration.streaming.job import StreamingJob
from patchprior.restoration.streaming.residual import compute_lazy_residual
from patchprior.restoration.streaming.work_directory import WORK_DIRECTORY_SUFFIX, WorkDirectory


@dataclass(frozen=True)
class InputFile:
    """An opened file, whose pixels stay on disk if it is large."""

    path: Path
    image: ImageData
    file_states: dict[str, tuple[int, int]]
    """The size and modification time of each of its files, from before it was opened."""

    @classmethod
    def open(cls, path: PathLike, channels: ChannelMode) -> InputFile:
        """Read the metadata, and the pixels unless they are read lazily."""
        file_states = _get_file_states(Path(path))
        image = open_image_lazily(path)
        return cls(Path(path), image.map_series(_label_inferred_colors) if channels == "colour" else image, file_states)

    def make_residual_placeholder(self) -> ImageData:
        """Return zeros in the residual's dtype, to check an output format in advance."""
        return self.image.make_placeholder(np.result_type(self.image.data.dtype, np.float32))

    def validate_unchanged(self) -> None:
        """Raise `FileError` if the file was modified since it was opened, so that a result could mix two versions."""
        if _get_file_states(self.path) != self.file_states:
            raise FileError(f"{quote_path(self.path)} changed while it was being denoised; run again")


def _label_inferred_colors(series: ImageData) -> ImageData:
    """Return the three unlabeled planes of a FITS cube as RGB, so that a color format can store them."""
    return replace(series, axes="SYX") if "has_inferred_channels" in series.metadata else series


def denoise_file(
    input_path: PathLike,
    output_path: PathLike,
    sigma: float | None = None,
    prior: PriorLike = "auto",
    *,
    noise: NoiseModel | None = None,
    channels: ChannelMode = "auto",
    bayer: BayerPattern | None = None,
    per_plane: bool = False,
    amount: float = 1.0,
    dtype: DTypeLike | None = None,
    residual_path: PathLike | None = None,
    data_range: float | None = None,
    device: str | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    progress_callback: ProgressCallback = ignore_progress,
) -> list[NoiseModel]:
    """Denoise a file into another, with the result and the metadata of `open_image`, `denoise` and `save_image`.

    A stack of 64 MiB or more is denoised in chunks, which are stored in a hidden directory beside the output. After
    an interruption, the same call resumes. TIFF and OME-Zarr stacks need not fit in memory.

    Parameters
    ----------
    input_path : path-like
        Any file that `open_image` reads.
    output_path : path-like
        Its suffix determines the format. It appears, or replaces an existing file, only once it is complete.
    sigma, prior, noise, channels, bayer, per_plane, amount, dtype, data_range, device, workers : optional
        As in `denoise`.
    residual_path : path-like, optional
        A file for the removed noise, as from `compute_residual`.
    scheduler : str, optional
        The address of a Dask scheduler, whose workers denoise the chunks. They need no access to the files.
    progress_callback : callable, optional
        Called as ``progress_callback(description, completed, total)``. It may raise an exception to cancel.

    Returns
    -------
    list of NoiseModel
        The given or estimated noise of each series.

    Examples
    --------
    >>> patchprior.write_stack("noisy.tif", np.random.default_rng(0).normal(100, 10, (3, 32, 32)))
    >>> (noise,) = patchprior.denoise_file("noisy.tif", "denoised.tif", 10, "tv")
    >>> noise.white_sigma, bool(patchprior.read_stack("denoised.tif").std() < 5)
    (10.0, True)
    """
    resolved_prior = resolve_prior(prior, data_range, device)
    settings = DenoisingSettings.from_arguments(
        sigma, resolved_prior, noise, channels, bayer, amount, dtype, per_plane, workers, progress_callback
    )
    output_path = Path(output_path)
    residual_path = None if residual_path is None else Path(residual_path)
    validate_output_paths(filter(None, [output_path, residual_path]), [Path(input_path)], overwrite=True)
    input_file = InputFile.open(input_path, channels)
    with (
        limit_workers(workers),
        write_denoised_file(input_file, settings, output_path, residual_path, scheduler) as denoised,
    ):
        return [series.history[-1].parameters["noise"] for series in denoised.list_series()]


@contextlib.contextmanager
def write_denoised_file(
    input_file: InputFile,
    settings: DenoisingSettings,
    output_path: Path,
    residual_path: Path | None = None,
    scheduler: str | None = None,
) -> Iterator[ImageData]:
    """Write the outputs, and yield the denoised image. If its data is a `LazyArray`, only the block can read it."""
    validate_output_format(output_path, input_file.image.make_placeholder(settings.dtype))
    if residual_path is not None:
        if residual_path.resolve() == output_path.resolve():
            raise FileError(f"the output and the residual are both {quote_path(output_path)}; give different paths")
        validate_output_format(residual_path, input_file.make_residual_placeholder())
    channels = settings.layout.channels
    if scheduler is None and not is_large_stack(input_file.image):
        noisy = input_file.image.map_series(load_series)
        denoised = noisy.map_series(lambda series: denoise_series(series, settings))
        with stage_image(output_path, denoised):
            if residual_path is not None:
                save_image(residual_path, compute_residual(noisy, denoised, channels=channels))
        yield denoised
        return
    with WorkDirectory(output_path).open() as work_directory:
        with contextlib.nullcontext() if scheduler is None else connect_to_scheduler(scheduler) as client:
            denoised = StreamingJob(input_file.image, settings, work_directory).run(client)
        with contextlib.ExitStack() as staged_files:
            outputs = {output_path: denoised}
            staging_directories = {output_path: work_directory}
            if residual_path is not None:
                pairs = zip(input_file.image.list_series(), denoised.list_series(), strict=True)
                outputs[residual_path] = join_series([compute_lazy_residual(*pair, channels) for pair in pairs])
                staging_directories[residual_path] = staged_files.enter_context(WorkDirectory(residual_path).open())
            for path, image in outputs.items():
                tracked_image = _track_reads(image, settings.progress_callback)
                staged_files.enter_context(stage_image(path, tracked_image, staging_directories[path].path))
            input_file.validate_unchanged()
        yield denoised


def _track_reads(image: ImageData, progress_callback: ProgressCallback) -> ImageData:
    """Return `image` with data that reports how much of it a writer has read. A writer may make several passes."""
    total = sum(series.data.size for series in image.list_series())
    read_count = 0

    def track_series(series: ImageData) -> ImageData:
        def read_region(region: TileSlices) -> Array:
            nonlocal read_count
            read_count = read_count % total + math.prod(span.stop - span.start for span in region)
            progress_callback("Writing", min(read_count, total), total)
            return np.asarray(series.data[region])

        return replace(series, data=LazyArray(series.data.shape, series.data.dtype, read_region))

    return image.map_series(track_series)


def _get_file_states(path: Path) -> dict[str, tuple[int, int]]:
    """Return the size and modification time of a file, or of each file of a store, which may contain the output."""
    file_paths = [path] if path.is_file() else []
    for directory, subdirectory_names, file_names in path.walk():
        subdirectory_names[:] = [name for name in subdirectory_names if not name.endswith(WORK_DIRECTORY_SUFFIX)]
        file_paths += [directory / name for name in file_names if (directory / name).exists()]
    return {str(file_path): ((status := file_path.stat()).st_size, status.st_mtime_ns) for file_path in file_paths}
