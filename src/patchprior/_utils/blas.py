"""Single-threaded BLAS inside the package's thread pool. By default BLAS starts more threads than `workers` allows."""

import contextlib
import os
import threading
from collections.abc import Callable, Iterator

from threadpoolctl import OpenBLASController, ThreadpoolController


class _SharedThreadLimit:
    """A reference count on BLAS's process-wide thread limit: the first reference sets it and the last restores it."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.reference_count = 0
        self.restore: Callable[[], None] = lambda: None
        self.controller: ThreadpoolController | None = None


_shared_limit = _SharedThreadLimit()


def _reset_shared_limit() -> None:
    global _shared_limit
    _shared_limit = _SharedThreadLimit()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_shared_limit)


@contextlib.contextmanager
def limit_blas_threads() -> Iterator[None]:
    """Limit BLAS to one thread inside the block. Concurrent and nested use is safe."""
    limit = _shared_limit
    with limit.lock:
        if limit.reference_count == 0:
            limit.controller = limit.controller or ThreadpoolController()  # It scans the loaded libraries.
            limit.restore = limit.controller.limit(limits=1, user_api="blas").restore_original_limits
            # threadpoolctl ignores other threads until this call, and another thread may hold the last reference.
            OpenBLASController.clear_controlling_thread()
        limit.reference_count += 1
    try:
        yield
    finally:
        with limit.lock:
            limit.reference_count -= 1
            if limit.reference_count == 0:
                limit.restore()
                OpenBLASController.clear_controlling_thread()
