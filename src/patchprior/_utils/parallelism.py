"""The shared thread pool, and the partitioning of index ranges into independent tasks."""

import contextlib
import functools
import itertools
import os
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar

from patchprior._utils.validation import validate_integer

MAX_THREAD_COUNT = 256
"""The pool's capacity. It starts threads on demand."""
DEFAULT_BAND_PIXELS = 1 << 17
"""512 KiB of float32, so that a band fits in an L2 cache."""
MIN_BAND_ROWS = 32
"""Bounds the overhead of the rows that adjacent bands both read."""

_worker_limit: ContextVar[int | None] = ContextVar("workers", default=None)


def get_worker_count() -> int:
    """Return the number of threads that the current context may use."""
    return min(_worker_limit.get() or os.process_cpu_count() or 1, MAX_THREAD_COUNT)


def get_native_thread_count() -> int:
    """Return the size for a native thread pool. Its threads busy-wait, so it never exceeds the CPU count."""
    return min(get_worker_count(), os.process_cpu_count() or 1)


@contextlib.contextmanager
def limit_workers(workers: int | None) -> Iterator[None]:
    """Run the block on at most `workers` threads. `None` leaves the limit unchanged."""
    if workers is not None:
        validate_integer("workers", workers, 1)
    with _worker_limit.set(workers or _worker_limit.get()):
        yield


@functools.cache
def _get_thread_pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(MAX_THREAD_COUNT, thread_name_prefix="patchprior")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_get_thread_pool.cache_clear)  # A forked child has none of its parent's threads.


def map_parallel[T, R](function: Callable[[T], R], items: Sequence[T]) -> list[R]:
    """Return `function(item)` for each item, in order. The calling thread is one of the workers."""
    pool_thread_count = min(get_worker_count(), len(items)) - 1
    if pool_thread_count < 1:
        return [function(item) for item in items]
    queue = deque(enumerate(items))
    results: dict[int, R] = {}

    def drain_queue() -> None:
        try:
            with _worker_limit.set(1):
                while queue:
                    try:
                        index, item = queue.popleft()
                    except IndexError:
                        return
                    results[index] = function(item)
        finally:
            queue.clear()  # After an exception or Ctrl-C, the other threads stop before their next item.

    futures = [_get_thread_pool().submit(drain_queue) for _ in range(pool_thread_count)]
    drain_queue()
    for future in futures:
        if not future.cancel():
            future.result()
    return [results[index] for index in range(len(items))]


def split_range(length: int, span_length: int, alignment: int = 1) -> list[tuple[int, int]]:
    """Split `range(length)` into the fewest nearly equal spans of about `span_length` that start on `alignment`."""
    block_count = -(-length // alignment)
    span_count = min(-(-length // span_length), block_count)
    boundaries = (min(block_count * index // span_count * alignment, length) for index in range(span_count + 1))
    return list(itertools.pairwise(boundaries))


def map_row_bands[R](
    function: Callable[[int, int], R], height: int, width: int, band_pixels: int = DEFAULT_BAND_PIXELS
) -> list[R]:
    """Return `function(top, bottom)` for bands of rows. The bands do not depend on the thread count."""
    band_count = -(-height * width // band_pixels)
    if band_count > 1:
        band_count += band_count % 2
    band_rows = max(-(-height // band_count), MIN_BAND_ROWS)
    return map_parallel(lambda band: function(*band), split_range(height, band_rows))
