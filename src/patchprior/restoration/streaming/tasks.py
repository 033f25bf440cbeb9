"""One chunk's work, and its execution on this machine or on a Dask cluster."""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import CancelledError
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from patchprior._utils.blas import limit_blas_threads
from patchprior._utils.errors import PatchpriorError, emit_warning
from patchprior._utils.fingerprint import compute_fingerprint
from patchprior._utils.parallelism import limit_workers
from patchprior._utils.progress import ProgressCallback, ignore_progress
from patchprior._utils.tiling import Tile
from patchprior._utils.typing import Array
from patchprior.image.data import ImageData
from patchprior.image.normalization import Normalization
from patchprior.noise.model import NoiseModel
from patchprior.restoration.denoising.chunks import denoise_chunk
from patchprior.restoration.denoising.stacks import DenoisingSettings


class ChunkResult(NamedTuple):
    """The denoised target of a chunk, and the noise of each of its planes."""

    values: Array
    noise_models: Sequence[NoiseModel]


@dataclass(frozen=True)
class ChunkTask:
    """All inputs of one chunk. It is picklable, and refers to no input file."""

    source: ImageData
    tile: Tile
    settings: DenoisingSettings
    normalizations: Sequence[Normalization]

    def compute_digest(self) -> str:
        """Return a hash of all that determines the result, except `settings`."""
        source = self.source
        description = source, source.metadata, source.data.dtype, self.tile, self.normalizations
        digest = hashlib.sha256(repr(description).encode(errors="backslashreplace"))
        for array in (source.data, source.valid_mask):
            if array is not None:
                digest.update(np.ascontiguousarray(array))
        return digest.hexdigest()

    def run(self, progress_callback: ProgressCallback = ignore_progress) -> ChunkResult:
        """Denoise the chunk."""
        settings = replace(self.settings, progress_callback=progress_callback)
        noise_models: list[NoiseModel] = []
        denoised = denoise_chunk(self.source, self.tile.core, settings, self.normalizations, noise_models)
        return ChunkResult(np.ascontiguousarray(denoised.data), noise_models)


def compute_code_fingerprint() -> str:
    """Return a hash of the source code that a `ChunkTask` imports."""
    return compute_fingerprint(Path(__file__))


def run_on_cluster[K](tasks: Iterable[tuple[K, ChunkTask]], client: Any) -> Iterator[tuple[K, ChunkResult]]:
    """Yield each task's key and result as it completes. Only one task more than the cluster has threads is pending.

    The scheduler holds each pending task's source, and so reassigns the tasks of a worker that dies.
    """
    import dask.config
    import distributed
    from distributed.comm.core import CommClosedError

    def receive_result() -> tuple[K, ChunkResult]:
        future = next(completed_futures)
        return keys.pop(future), future.result()

    def count_threads() -> int:
        if client.status != "running":
            raise CommClosedError
        try:
            return int(sum(client.nthreads().values()))
        except OSError as error:  # Only here: elsewhere it comes from the input file.
            raise CommClosedError from error

    keys: dict[Any, K] = {}
    completed_futures = distributed.as_completed(loop=client.loop)
    try:
        if not count_threads():
            emit_warning(f"scheduler={client.scheduler.address!r} has no workers; the job waits for one")
        for key, task in tasks:
            with dask.config.set({"distributed.admin.large-graph-warning-threshold": "1 TiB"}):
                future = client.submit(_run_on_worker, task, compute_code_fingerprint(), pure=False)
            keys[future] = key
            completed_futures.add(future)
            while len(keys) > max(count_threads(), 1):
                yield receive_result()
        while keys:
            yield receive_result()
    except distributed.KilledWorker as error:
        raise PatchpriorError(
            "one chunk repeatedly killed its worker; give the workers 1 GB for each thread, and run again to resume"
        ) from error
    except (CancelledError, CommClosedError) as error:
        raise PatchpriorError("lost the connection to the scheduler; run again to resume") from error


def _run_on_worker(task: ChunkTask, client_fingerprint: str) -> ChunkResult:
    if compute_code_fingerprint() != client_fingerprint:
        raise PatchpriorError("a worker has another version of patchprior; install the same one on all machines")
    with limit_workers(1), limit_blas_threads():
        return task.run()
