"""Denoising all series of a file in chunks, which a work directory stores."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from patchprior._utils.progress import ignore_progress, report_progress
from patchprior._utils.tiling import Tile, TileSlices
from patchprior._utils.typing import Array
from patchprior.image.axes import get_channel_axis
from patchprior.image.data import ImageData, join_series
from patchprior.image.lazy_array import LazyArray
from patchprior.image.normalization import Normalization
from patchprior.image.plane_sampling import sample_planes
from patchprior.noise.model import NoiseModel
from patchprior.restoration.denoising.chunks import (
    derive_series_normalizations,
    find_channel_index,
    load_chunk,
    measure_chunk_ranges,
    plan_chunks,
)
from patchprior.restoration.denoising.stacks import DenoisingSettings, select_median_noise
from patchprior.restoration.streaming.identity import identify_job
from patchprior.restoration.streaming.tasks import ChunkResult, ChunkTask, run_on_cluster
from patchprior.restoration.streaming.work_directory import WorkDirectory

CHUNK_BYTES = 1 << 26
"""64 MiB: a chunk's input plus its output, without the halo. The halo's cost falls with the chunk's length."""
PER_PLANE_CHUNK_BYTES = 1 << 25
"""32 MiB, for chunks that have no halo."""
MAX_SAMPLED_PLANE_COUNT = 16


@dataclass(eq=False)
class _Chunk:
    """The state of one chunk."""

    series_index: int
    tile: Tile
    digest: str = ""
    noise_models: Sequence[NoiseModel] = field(default_factory=list)

    @property
    def value_count(self) -> int:
        return math.prod(span.stop - span.start for span in self.tile.target)


class StreamingJob:
    """Denoises a file's series with memory that does not depend on their length."""

    def __init__(self, noisy: ImageData, settings: DenoisingSettings, work_directory: WorkDirectory) -> None:
        self._all_series = noisy.list_series()
        self._settings = replace(settings, progress_callback=ignore_progress)
        self._progress_callback = settings.progress_callback
        self._work_directory = work_directory
        self._chunks_by_series = [
            [_Chunk(index, tile) for tile in self._plan_chunks(series, settings)]
            for index, series in enumerate(self._all_series)
        ]
        self._completed_count = 0
        self._total_count = sum(series.data.size for series in self._all_series)

    def run(self, client: Any = None) -> ImageData:
        """Compute the chunks that are not stored, on any Dask `client`. Return a result that reads them lazily."""
        self._work_directory.validate_free_space(
            sum(series.data.size * self._get_dtype(series).itemsize for series in self._all_series)
        )
        normalizations = list(map(self._derive_normalizations, self._all_series))
        identity = identify_job(self._sample_planes(self._all_series[0]), self._settings, normalizations[0])
        self._work_directory.select_job(identity)
        self._report_progress()
        tasks = self._iterate_pending_tasks(normalizations)
        for chunk, result in self._run_locally(tasks) if client is None else run_on_cluster(tasks, client):
            self._work_directory.save_chunk(chunk.digest, result)
            self._finish_chunk(chunk, result.noise_models)
            del result  # Frees it before the next chunk is computed.
        return join_series(list(map(self._assemble_series, self._all_series, self._chunks_by_series, strict=True)))

    def _get_dtype(self, series: ImageData) -> np.dtype[Any]:
        return self._settings.dtype or np.dtype(series.data.dtype)

    def _plan_chunks(self, series: ImageData, settings: DenoisingSettings) -> list[Tile]:
        chunk_bytes = CHUNK_BYTES if settings.uses_neighbors else PER_PLANE_CHUNK_BYTES
        input_item_bytes = series.data.dtype.itemsize
        max_target_bytes = chunk_bytes * input_item_bytes // (input_item_bytes + self._get_dtype(series).itemsize)
        return plan_chunks(series, settings, max_target_bytes)

    def _sample_planes(self, series: ImageData) -> ImageData:
        plane_bytes = series.data.nbytes // (series.sizes.get("T", 1) * series.sizes.get("Z", 1))
        return sample_planes(series, min(max(PER_PLANE_CHUNK_BYTES // plane_bytes, 1), MAX_SAMPLED_PLANE_COUNT))

    def _derive_normalizations(self, series: ImageData) -> Sequence[Normalization]:
        """Read the whole series once for its range, and validate the settings."""
        replace(self._settings, layout=self._settings.layout.resolve(series)).warn_if_device_is_unused(series.sizes)
        tiles = self._plan_chunks(series, replace(self._settings, per_plane=True))
        ranges = [
            measure_chunk_ranges(load_chunk(series, tile.target), self._settings)
            for tile in report_progress(tiles, len(tiles), "Scanning", self._progress_callback)
        ]
        return derive_series_normalizations(ranges, self._sample_planes(series), self._settings)

    def _iterate_pending_tasks(
        self, normalizations: Sequence[Sequence[Normalization]]
    ) -> Iterator[tuple[_Chunk, ChunkTask]]:
        """Read each chunk, and yield it unless the result of exactly these values is stored."""
        for series, chunks in zip(map(_strip_metadata, self._all_series), self._chunks_by_series, strict=True):
            for chunk in chunks:
                task = self._create_task(series, chunk.tile, normalizations[chunk.series_index])
                chunk.digest = task.compute_digest()
                if (noise_models := self._work_directory.verify_chunk(chunk.digest)) is None:
                    yield chunk, task
                else:
                    self._finish_chunk(chunk, noise_models)
                del task

    def _create_task(self, series: ImageData, tile: Tile, normalizations: Sequence[Normalization]) -> ChunkTask:
        """Read a chunk, and select the normalization and the noise of its channels."""
        settings = self._settings
        if (index := find_channel_index(series, tile)) is not None:
            normalizations = [normalizations[index]]
            if settings.noise is not None:
                channel_noise = settings.noise.broadcast_channels(series.channel_count)[index]
                settings = replace(settings, noise=NoiseModel([channel_noise]))
        return ChunkTask(load_chunk(series, tile.source), tile, settings, normalizations)

    def _run_locally(self, tasks: Iterator[tuple[_Chunk, ChunkTask]]) -> Iterator[tuple[_Chunk, ChunkResult]]:
        """Run one task at a time, on all threads."""

        def report_chunk_progress(_description: str, completed: int, total: int) -> None:
            if 0 < completed < total:
                self._report_progress(chunk.value_count * completed // total)

        for chunk, task in tasks:
            yield chunk, task.run(report_chunk_progress)
            del task

    def _finish_chunk(self, chunk: _Chunk, noise_models: Sequence[NoiseModel]) -> None:
        chunk.noise_models = noise_models
        self._completed_count += chunk.value_count
        self._report_progress()

    def _report_progress(self, partial_count: int = 0) -> None:
        self._progress_callback("Denoising", self._completed_count + partial_count, self._total_count)

    def _assemble_series(self, series: ImageData, chunks: Sequence[_Chunk]) -> ImageData:
        """Return the denoised series, whose data is read from the stored chunks."""
        dtype = self._get_dtype(series)
        bounds = np.array([[(span.start, span.stop) for span in chunk.tile.target] for chunk in chunks])

        def read_region(region: TileSlices) -> Array:
            origin, end = np.array([(span.start, span.stop) for span in region]).T
            overlaps = bounds.clip(origin[:, None], end[:, None])
            values = np.empty(end - origin, dtype)
            for index in np.flatnonzero(np.diff(overlaps).all(axis=(1, 2))).tolist():
                source = _make_slices(overlaps[index] - bounds[index, :, :1])
                target = _make_slices(overlaps[index] - origin[:, None])
                values[target] = self._work_directory.read_chunk(chunks[index].digest, source)
            return values

        noise = self._settings.build_pipeline().noise or select_median_noise(_join_noise_models(series, chunks))
        return replace(series, data=LazyArray(series.data.shape, dtype, read_region)).with_history_entry(
            "denoise", prior=type(self._settings.prior).__name__, noise=noise, amount=self._settings.amount
        )


def _join_noise_models(series: ImageData, chunks: Sequence[_Chunk]) -> list[NoiseModel]:
    """Return the model of each tile of each plane, with the channels of all chunks that cover it."""
    channel_axis = get_channel_axis(series.axes)
    models_by_origin = defaultdict(list)
    for chunk in chunks:
        spans = zip(series.axes, chunk.tile.target, strict=True)
        models_by_origin[tuple(span.start for axis, span in spans if axis != channel_axis)].append(chunk.noise_models)
    return [
        NoiseModel.concatenate(plane_models)
        for chunk_models in models_by_origin.values()
        for plane_models in zip(*chunk_models, strict=True)
    ]


def _strip_metadata(series: ImageData) -> ImageData:
    """Keep only the scalar entries of `metadata`. The others are documents, such as OME-XML, that only writers read."""
    metadata = {key: value for key, value in sorted(series.metadata.items()) if isinstance(value, int | float | str)}
    return replace(series, metadata=metadata)


def _make_slices(bounds: Array) -> TileSlices:
    return tuple(slice(start, stop) for start, stop in bounds.tolist())
