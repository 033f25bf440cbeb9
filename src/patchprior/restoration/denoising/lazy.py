"""Denoising a Dask array, chunk by chunk."""

import uuid
from collections.abc import Sequence
from typing import Any

import numpy as np

from patchprior._utils.arithmetic import round_up
from patchprior._utils.parallelism import split_range
from patchprior._utils.tiling import split_axes
from patchprior._utils.typing import Image, Span
from patchprior.image.arrays import subsample_list
from patchprior.image.normalization import Normalization
from patchprior.noise.units import validate_sigma_units
from patchprior.priors.base import TILE_ALIGNMENT
from patchprior.restoration.denoising.pipeline import DenoisingPipeline
from patchprior.restoration.denoising.sequences import (
    SEQUENCE_ALIGNMENT,
    SEQUENCE_HALO,
    TILE_HALO,
    SequenceLayout,
    denoise_sequence,
    plan_sequence_tiles,
)
from patchprior.restoration.denoising.shared_normalization import (
    ValueRanges,
    derive_normalizations,
    measure_value_ranges,
)

_SAMPLED_CHUNK_COUNT = 8
_MIN_SEQUENCE_CHUNK_LENGTH = 4 * SEQUENCE_HALO  # Bounds the cost of the halo, and keeps each chunk longer than it.


def denoise_dask_stack(
    stack: Any, pipeline: DenoisingPipeline, sigma: float | None, sequences: SequenceLayout | None
) -> Any:
    """Denoise aligned chunks that overlap by their halo. The result has the chunks of `stack`."""
    if sequences is None:
        return _denoise_planes(stack, pipeline, sigma).rechunk(stack.chunks)
    return _denoise_sequences(stack, pipeline, sigma, sequences).rechunk(stack.chunks)


def _denoise_sequences(stack: Any, pipeline: DenoisingPipeline, sigma: float | None, sequences: SequenceLayout) -> Any:
    tiles = plan_sequence_tiles(stack.shape[1:], pipeline.layout)
    axis_spans = [sorted({(tile.target[axis].start, tile.target[axis].stop) for tile in tiles}) for axis in range(2)]
    tile_lengths = list(map(_compute_span_lengths, axis_spans))
    chunk_length = max(stack.chunksize[0] // sequences.inner_count, _MIN_SEQUENCE_CHUNK_LENGTH)
    sequence_lengths = _compute_span_lengths(split_range(sequences.length, chunk_length, SEQUENCE_ALIGNMENT))
    chunked = stack.reshape(*sequences.shape, *stack.shape[1:]).rechunk(
        (1, sequence_lengths, 1, *tile_lengths, *stack.shape[3:])
    )
    tile_halo = pipeline.layout.mosaic_period * TILE_HALO
    halos = {1: SEQUENCE_HALO, 3: tile_halo, 4: tile_halo}

    def denoise_chunk(chunk: Image, normalizations: Sequence[Normalization]) -> Image:
        results = denoise_sequence(
            list(chunk[0, :, 0]), pipeline, normalizations, range(chunk.shape[1]), sequences.is_temporal
        )
        return np.array([result.image for result in results])[None, :, None]

    normalizations = _scan_chunks(stack, (1, *tile_lengths, *stack.shape[3:]), pipeline, sigma)
    return _map_chunks(denoise_chunk, chunked, halos, pipeline, normalizations).reshape(stack.shape)


def _denoise_planes(stack: Any, pipeline: DenoisingPipeline, sigma: float | None) -> Any:
    alignment = pipeline.layout.mosaic_period * TILE_ALIGNMENT
    halo = pipeline.layout.mosaic_period * round_up(pipeline.prior.margin, TILE_ALIGNMENT)
    # Dask needs chunks of at least one halo. Even splitting can halve `tile_size`, and alignment can round it down.
    tile_sizes = [max(length, 2 * (halo + alignment)) for length in stack.chunksize[1:3]]
    if pipeline.noise is None:
        tile_sizes = list(stack.shape[1:3])  # The noise is estimated from a whole plane.
    axis_spans = split_axes(stack.shape[1:3], tile_sizes, halo, alignment)

    def denoise_chunk(chunk: Image, normalizations: Sequence[Normalization]) -> Image:
        return np.asarray(pipeline(chunk[0], normalizations).image[None])

    chunked = stack.rechunk((1, *map(_compute_span_lengths, axis_spans), *stack.shape[3:]))
    normalizations = _scan_chunks(stack, chunked.chunks, pipeline, sigma)
    return _map_chunks(denoise_chunk, chunked, {1: halo, 2: halo}, pipeline, normalizations)


def _compute_span_lengths(spans: Sequence[Span]) -> tuple[int, ...]:
    return tuple(stop - start for start, stop in spans)


def _map_chunks(
    function: Any, chunked: Any, halos: dict[int, int], pipeline: DenoisingPipeline, normalizations: Any
) -> Any:
    """Apply `function(chunk, normalizations)` to the chunks, which overlap by the halo of each axis."""
    _assign_unique_token(function)
    dtype = pipeline.dtype or chunked.dtype
    depth = {axis: halo for axis, halo in halos.items() if chunked.numblocks[axis] > 1}
    meta = np.empty((0,) * chunked.ndim, dtype)
    return chunked.map_overlap(function, depth, "none", dtype=dtype, meta=meta, normalizations=normalizations)


def _scan_chunks(stack: Any, chunk_lengths: tuple[Any, ...], pipeline: DenoisingPipeline, sigma: float | None) -> Any:
    """Return a task that derives the stack's normalizations, and checks `sigma` and alpha on a sample of chunks.

    It reads a copy of the graph, so chunks are computed twice. Sharing them would hold the whole array in memory.
    """
    from dask.delayed import delayed
    from dask.graph_manipulation import clone

    def measure_chunk(chunk: Image) -> ValueRanges:
        return measure_value_ranges(chunk[0], layout)

    def combine_chunks(ranges: list[ValueRanges], sampled_chunks: list[Image]) -> list[Normalization]:
        if sigma:
            validate_sigma_units(sampled_chunks, float(sigma))
        layout.validate_alpha(chunk[0] for chunk in sampled_chunks)
        return derive_normalizations(ranges, sampled_chunks[0][0], pipeline)

    layout = pipeline.layout
    # Dask fails to fuse the tasks of a rechunked array that was cloned last.
    chunks = list(clone(stack).rechunk(chunk_lengths).to_delayed().flat)
    ranges = list(map(delayed(measure_chunk), chunks))
    return delayed(combine_chunks, name=f"scan-{uuid.uuid4()}")(ranges, subsample_list(chunks, _SAMPLED_CHUNK_COUNT))


def _assign_unique_token(function: Any) -> None:
    """Keep Dask from hashing the prior in the function's closure, which may be a whole network."""
    function.__dask_tokenize__ = uuid.uuid4().__str__
