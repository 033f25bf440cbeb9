"""Standard streams that may be closed, broken, or limited to a legacy encoding."""

import contextlib
import io
import os
import sys
from typing import TextIO


def prepare_standard_streams() -> None:
    """Open the null device on closed standard descriptors, and escape characters that a stream cannot encode.

    Otherwise an output file could receive descriptor 1 or 2, and with it the messages of native libraries.
    """
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(descriptor, True)
    os.close(descriptor)
    for descriptor, name in enumerate(("stdout", "stderr"), 1):
        if getattr(sys, name) is None:
            setattr(sys, name, os.fdopen(descriptor, "w", encoding="utf-8", closefd=False))
        if isinstance(stream := getattr(sys, name), io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")


def write_line(stream: TextIO | None, text: str) -> OSError | None:
    """Write and flush one line. After a write error, which is returned, the stream's output is discarded."""
    if stream is None or stream.closed:
        return None
    encoding = stream.encoding or "utf-8"
    try:
        print(text.encode(encoding, "backslashreplace").decode(encoding), file=stream, flush=True)
    except OSError as error:
        # Python flushes the stream again at exit, and would exit with status 120 if that failed.
        with contextlib.suppress(OSError), open(os.devnull, "wb") as null_device:  # noqa: PTH123
            os.dup2(null_device.fileno(), stream.fileno())
        return error
    return None


def is_terminal(stream: TextIO | None) -> bool:
    """Return whether `stream` is open and interactive."""
    return stream is not None and not stream.closed and stream.isatty()
