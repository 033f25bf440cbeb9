"""Notification of JIT compilation, for user interfaces."""

import contextlib
import functools
from collections.abc import Callable, Iterator

from numba.core import event


@contextlib.contextmanager
def notify_on_compile(callback: Callable[[], object]) -> Iterator[None]:
    """Call `callback` once, at the first compilation inside the `with` block."""
    notify_once = functools.cache(callback)

    class CompileListener(event.Listener):  # type: ignore[misc]
        def on_start(self, _: object) -> None:
            notify_once()

        def on_end(self, _: object) -> None: ...

    with event.install_listener("numba:compile", CompileListener()):
        yield
