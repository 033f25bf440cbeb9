"""Progress reporting and cancellation."""

from collections.abc import Callable, Iterable, Iterator

type ProgressCallback = Callable[[str, int, int], None]
"""The type of every `progress_callback`, called as `progress_callback(description, completed, total)`.

It runs on the calling thread. To cancel, it raises any exception, which propagates to the caller unchanged.
"""


def ignore_progress(description: str, completed: int, total: int) -> None:
    """Do nothing. This is the default `ProgressCallback`."""


def report_progress[T](
    items: Iterable[T], total: int, description: str, progress_callback: ProgressCallback
) -> Iterator[T]:
    """Yield `items`. Report 0 before the first, and each one as completed once the consumer requests the next."""
    progress_callback(description, 0, total)
    for completed, item in enumerate(items, 1):
        yield item
        progress_callback(description, completed, total)
