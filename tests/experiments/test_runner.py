import threading
from functools import partial

import numpy as np

from patchprior.experiments.runner import JobRunner
from patchprior.recurrence.sampling import sum_totals

JOBS = [partial(sum_totals, [{"value": np.array([index])}]) for index in range(4)]


def run_and_record_progress(cache_directory=None):
    calls = []
    runner = JobRunner(
        cache_directory=cache_directory,
        workers=2,
        progress_callback=lambda description, completed, total: calls.append((completed, threading.current_thread())),
    )
    assert [result["value"].item() for result in runner.run_jobs("jobs", JOBS)] == [0, 1, 2, 3]
    return calls


def test_progress_callback_runs_on_calling_thread():
    assert run_and_record_progress() == [(completed, threading.current_thread()) for completed in range(5)]


def test_truncated_cache_entry_is_recomputed(tmp_path):
    run_and_record_progress(tmp_path)
    next(tmp_path.rglob("*.safetensors")).write_bytes(b"")

    assert run_and_record_progress(tmp_path)[0][0] == len(JOBS) - 1
