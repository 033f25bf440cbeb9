"""Cancelable work off the interface thread."""

import threading
from collections.abc import Callable
from typing import Any

from qtpy.QtCore import QObject, QThreadPool, Signal

type ProgressCallback = Callable[[str, int, int], None]
type Job = Callable[[ProgressCallback], Any]


class _CanceledError(Exception):
    """Raised by the progress callback, to unwind a canceled job."""


class TaskRunner(QObject):  # type: ignore[misc]
    """Runs one job at a time in Qt's thread pool. Its signals arrive on the interface thread."""

    progressed = Signal(str, int, int)
    succeeded = Signal(object)
    failed = Signal(str)
    finished = Signal()
    """Follows success, failure and cancellation alike."""
    _ended = Signal(object, object)

    def __init__(self) -> None:
        super().__init__()
        self.is_running = False
        self._cancellation = threading.Event()
        self._ended.connect(self._publish_outcome)

    def start(self, job: Job) -> None:
        """Call `job` with a progress callback. No job may be running."""
        assert not self.is_running
        self.is_running = True
        self._cancellation.clear()
        QThreadPool.globalInstance().start(lambda: self._run_job(job))

    def cancel(self) -> None:
        """Stop the job at its next progress report, and discard its result."""
        self._cancellation.set()

    def _report_progress(self, description: str, completed: int, total: int) -> None:
        if self._cancellation.is_set():
            raise _CanceledError
        self.progressed.emit(description, completed, total)

    def _run_job(self, job: Job) -> None:
        try:
            self._ended.emit([job(self._report_progress)], None)  # The list keeps Qt from converting the result.
        except Exception as error:  # A layer's lazy data or a user's model may raise any type.
            self._ended.emit(None, str(error) or type(error).__name__)

    def _publish_outcome(self, results: list[Any] | None, error_message: str | None) -> None:
        self.is_running = False
        if not self._cancellation.is_set():
            if results is None:
                self.failed.emit(error_message)
            else:
                self.succeeded.emit(results[0])
        self.finished.emit()
