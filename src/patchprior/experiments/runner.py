"""Job execution on local threads or a Dask cluster, with a disk cache from which an interrupted run resumes."""

import contextlib
import hashlib
import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from patchprior._utils.blas import limit_blas_threads
from patchprior._utils.cluster import connect_to_scheduler
from patchprior._utils.fingerprint import compute_fingerprint
from patchprior._utils.parallelism import get_worker_count, limit_workers
from patchprior._utils.progress import ProgressCallback, ignore_progress
from patchprior._utils.typing import Array
from patchprior.io.atomic import write_atomically

type JobResult = Mapping[str, Array]
type Job = partial[JobResult]
"""A function of this package, with arguments whose `repr` determines its result."""


@dataclass(frozen=True, kw_only=True)
class JobRunner:
    """Runs independent jobs, and memoizes their results."""

    cache_directory: Path | None = None
    """`None` disables the cache. It holds no pickles, since it lies in an output directory that users share."""
    scheduler: str | None = None
    """The address of a Dask cluster. `None` uses local threads."""
    workers: int | None = None
    """The maximum number of local threads."""
    progress_callback: ProgressCallback = ignore_progress

    def run_jobs(self, description: str, jobs: Sequence[Job], max_concurrency: int | None = None) -> list[JobResult]:
        """Return the results of `jobs` in order. `max_concurrency` bounds the memory of jobs on local threads."""
        cache_paths = [self.cache_directory and self.cache_directory / _build_cache_name(job) for job in jobs]

        def compute_and_store(job_index: int, compute_result: Callable[[], JobResult]) -> JobResult:
            result = {name: np.require(array, requirements="C") for name, array in compute_result().items()}
            serialized = safetensors.numpy.save(result)
            if (path := cache_paths[job_index]) is not None:
                with write_atomically(path) as (temporary_path,):
                    temporary_path.write_bytes(serialized)
            return safetensors.numpy.load(serialized)

        def record_result(job_index: int, result: JobResult) -> None:
            results[job_index] = result
            self.progress_callback(description, len(results), len(jobs))

        with limit_workers(self.workers):
            worker_count = get_worker_count()
        results: dict[int, JobResult] = {}
        for job_index, path in enumerate(cache_paths):
            with contextlib.suppress(FileNotFoundError, safetensors.SafetensorError):  # The job is run again.
                if path is not None:
                    results[job_index] = safetensors.numpy.load(path.read_bytes())
        pending_jobs = {job_index: job for job_index, job in enumerate(jobs) if job_index not in results}
        self.progress_callback(description, len(results), len(jobs))
        if pending_jobs and self.scheduler:
            _run_on_cluster(pending_jobs, compute_and_store, record_result, self.scheduler)
        elif pending_jobs:
            concurrency = min(worker_count, max_concurrency or len(pending_jobs), len(pending_jobs))
            _run_on_threads(pending_jobs, compute_and_store, record_result, concurrency, worker_count // concurrency)
        return [results[job_index] for job_index in range(len(jobs))]


type _Memoizer = Callable[[int, Callable[[], JobResult]], JobResult]
type _ResultHandler = Callable[[int, JobResult], None]


def _build_cache_name(job: Job) -> str:
    """Return a file name that changes with the arguments of `job` and with the source code that it imports."""
    key = compute_fingerprint(Path(inspect.getfile(job.func))), job.func.__name__, job.args, job.keywords
    return f"{hashlib.sha256(repr(key).encode()).hexdigest()[:32]}.safetensors"


def _execute_job(job: Job, worker_count: int) -> JobResult:
    """Run `job` on at most `worker_count` threads."""
    with limit_workers(worker_count), limit_blas_threads():
        return job()


def _run_on_threads(
    jobs: Mapping[int, Job], memoize: _Memoizer, on_result: _ResultHandler, concurrency: int, workers_per_job: int
) -> None:
    """Run `concurrency` jobs at a time, and call `on_result` on the calling thread."""
    import dask.threaded  # Slow to import.

    def handle_finished_task(job_index: int, result: JobResult, *_: object) -> None:
        on_result(job_index, result)

    graph: dict[Any, Any] = {
        job_index: (partial(memoize, job_index, partial(_execute_job, job, workers_per_job)),)
        for job_index, job in jobs.items()
    }
    callbacks = (None, None, None, handle_finished_task, None)  # start, start_state, pretask, posttask, finish
    dask.threaded.get(graph, list(graph), num_workers=concurrency, callbacks=[callbacks])


def _run_on_cluster(jobs: Mapping[int, Job], memoize: _Memoizer, on_result: _ResultHandler, address: str) -> None:
    """Submit `jobs` to the scheduler at `address`, and call `on_result` on the calling thread."""
    import distributed

    with connect_to_scheduler(address) as client:
        job_indices = {client.submit(partial(_execute_job, job, 1), pure=False): index for index, job in jobs.items()}
        for future in distributed.as_completed(job_indices, loop=client.loop):
            on_result(job_indices[future], memoize(job_indices[future], future.result))
