"""Denoising a stack of planes."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import DTypeLike

from patchprior._utils.errors import InputError, emit_warning
from patchprior._utils.progress import ProgressCallback, report_progress
from patchprior._utils.tiling import plan_tiles
from patchprior._utils.typing import Image
from patchprior._utils.validation import validate_number
from patchprior.image.arrays import is_dask_array, subsample_list
from patchprior.image.metadata import BayerPattern, ChannelMode
from patchprior.image.normalization import Normalization
from patchprior.noise.model import NoiseModel
from patchprior.noise.units import validate_sigma_units
from patchprior.priors.base import Prior
from patchprior.restoration.denoising.channel_layout import ChannelLayout
from patchprior.restoration.denoising.lazy import denoise_dask_stack
from patchprior.restoration.denoising.noise_fitting import fit_noise
from patchprior.restoration.denoising.output_dtype import validate_integer_resolution
from patchprior.restoration.denoising.pipeline import DenoisingPipeline, DenoisingResult
from patchprior.restoration.denoising.sequences import (
    SequenceLayout,
    denoise_sequence,
    find_sequences,
    plan_sequence_tiles,
)
from patchprior.restoration.denoising.shared_normalization import derive_normalizations, measure_value_ranges


class ChunkContext(NamedTuple):
    """What a chunk needs to know of the stack that it is a part of."""

    normalizations: Sequence[Normalization]
    core: slice
    """The planes to denoise, along the sequence axis. The others are the halo, and their results are undefined."""
    noise_models: list[NoiseModel]
    """Receives the model of each plane of `core`. The stack's median cannot be derived from the chunks' medians."""


@dataclass(frozen=True)
class DenoisingSettings:
    """The arguments of `denoise`, with the prior resolved."""

    prior: Prior
    sigma: float | None
    noise: NoiseModel | None
    layout: ChannelLayout
    amount: float
    dtype: np.dtype[Any] | None
    workers: int | None
    progress_callback: ProgressCallback
    per_plane: bool = False
    chunk: ChunkContext | None = None

    def __post_init__(self) -> None:
        if self.sigma is not None:
            validate_number("sigma", self.sigma)
            if self.noise is not None:
                raise InputError(f"sigma={self.sigma} and noise are mutually exclusive; give one of them")

    @classmethod
    def from_arguments(
        cls,
        sigma: float | None,
        prior: Prior,
        noise: NoiseModel | None,
        channels: ChannelMode,
        bayer: BayerPattern | None,
        amount: float,
        dtype: DTypeLike | None,
        per_plane: bool,
        workers: int | None,
        progress_callback: ProgressCallback,
    ) -> Self:
        """Convert the arguments of `denoise`, in its order."""
        layout = ChannelLayout(channels, bayer)
        output_dtype = None if dtype is None else np.dtype(dtype)
        return cls(prior, sigma, noise, layout, amount, output_dtype, workers, progress_callback, per_plane)

    @property
    def uses_neighbors(self) -> bool:
        """Whether a plane's result depends on the neighboring planes of a volume or a time series."""
        return not self.per_plane and self.prior.uses_neighbors

    def find_sequences(self, sizes: Mapping[str, int]) -> SequenceLayout | None:
        """Return the sequences in an array with the axes `sizes`, or `None` if each plane is denoised on its own."""
        return find_sequences(sizes, self.layout) if self.uses_neighbors else None

    def warn_if_device_is_unused(self, sizes: Mapping[str, int]) -> None:
        """Warn if the prior has a PyTorch device, but an array with the axes `sizes` is filtered on the CPU."""
        if (device := self.prior.get_device()) != "cpu" and self.find_sequences(sizes) is not None:
            emit_warning(
                f"the device {device!r} is not supported by the filter that uses neighboring planes, which will run "
                "on the CPU; pass per_plane=True to use the device, or device='cpu' to select the CPU explicitly"
            )

    def build_pipeline(self) -> DenoisingPipeline:
        """Return the pipeline that denoises one plane."""
        noise = self.noise if self.sigma is None else NoiseModel.from_sigma(float(self.sigma))
        return DenoisingPipeline(self.prior, noise, self.layout, self.amount, self.dtype, self.workers)


def denoise_planes(stack: Any, settings: DenoisingSettings, sizes: Mapping[str, int]) -> DenoisingResult:
    """Denoise `stack`, which holds an array with the axes `sizes`. A Dask array gives a lazy result.

    Unless the noise is given, each plane has its own estimate, and the result has the one with the median level.
    """
    pipeline = settings.build_pipeline()
    sequences = settings.find_sequences(sizes)
    if settings.chunk is None:
        settings.warn_if_device_is_unused(sizes)
    if is_dask_array(stack):
        lazy_result = denoise_dask_stack(stack, pipeline, settings.sigma, sequences)
        return DenoisingResult(lazy_result, _get_stack_noise(stack, pipeline))
    normalizations: Sequence[Normalization] = ()
    if settings.chunk is not None:
        normalizations = settings.chunk.normalizations
    else:
        validate_stack(stack, settings)
        if len(stack) > 1:
            ranges = [measure_value_ranges(plane, settings.layout) for plane in stack]
            normalizations = derive_normalizations(ranges, stack[0], pipeline)
    if sequences is not None:
        return _denoise_sequences(stack, settings, normalizations, sequences)
    planes = report_progress(stack, len(stack), "Denoising", settings.progress_callback)
    results = (pipeline(plane, normalizations) for plane in planes)
    if len(stack) == 1:
        (result,) = results  # Avoids a copy.
        return _build_result(result.image[None], [result.noise], settings)
    denoised = np.empty(stack.shape, pipeline.dtype or stack.dtype)
    plane_models = []
    for index, result in enumerate(results):
        denoised[index] = result.image
        plane_models.append(result.noise)
    return _build_result(denoised, plane_models, settings)


def _denoise_sequences(
    stack: Image, settings: DenoisingSettings, normalizations: Sequence[Normalization], sequences: SequenceLayout
) -> DenoisingResult:
    """Denoise each tile of each sequence. A chunk is one tile already."""
    pipeline = settings.build_pipeline()
    plane_shape = stack.shape[1:3]
    if settings.chunk is None:
        tiles = plan_sequence_tiles(stack.shape[1:], settings.layout)
        core = range(sequences.length)
    else:
        tiles = plan_tiles(plane_shape, plane_shape)
        core = range(sequences.length)[settings.chunk.core]
    jobs = list(itertools.product(sequences.list_plane_indices(), tiles))
    step_counter = itertools.count()

    def report_step() -> None:
        completed, remainder = divmod(next(step_counter), len(normalizations))
        if not remainder:
            settings.progress_callback("Denoising", completed, len(jobs) * len(core))

    report_step()
    denoised = np.zeros(stack.shape, pipeline.dtype or stack.dtype)
    plane_models = []
    for indices, tile in jobs:
        images = [stack[index, *tile.source] for index in indices]
        results = denoise_sequence(images, pipeline, normalizations, core, sequences.is_temporal, report_step)
        for position, result in zip(core, results, strict=True):
            denoised[indices[position], *tile.target] = result.image[tile.core]
            plane_models.append(result.noise)
    return _build_result(denoised, plane_models, settings)


def _build_result(denoised: Image, plane_models: Sequence[NoiseModel], settings: DenoisingSettings) -> DenoisingResult:
    if settings.chunk is not None:
        settings.chunk.noise_models.extend(plane_models)
    return DenoisingResult(denoised, select_median_noise(plane_models))


def select_median_noise(models: Sequence[NoiseModel]) -> NoiseModel:
    """Return the model with the median level, whatever the order of `models`."""
    ordered = sorted(models, key=lambda model: (sum(channel.read_noise for channel in model.channels), repr(model)))
    return ordered[len(models) // 2]


def validate_stack(stack: Image, settings: DenoisingSettings) -> None:
    """Raise `InputError` if `sigma`, `dtype` or `channels` contradicts the values of `stack`."""
    if settings.sigma is not None:
        validate_sigma_units([stack], float(settings.sigma))
    if settings.dtype is not None and settings.dtype.kind != "f" and stack.dtype.kind == "f":
        validate_integer_resolution(stack, settings.dtype, _get_stack_noise(stack, settings.build_pipeline()))
    settings.layout.validate_alpha(subsample_list(list(stack)))


def _get_stack_noise(stack: Any, pipeline: DenoisingPipeline) -> NoiseModel:
    layout = pipeline.layout
    return pipeline.noise or fit_noise(
        list(stack), channels=layout.channels, bayer=layout.bayer, workers=pipeline.workers
    )
