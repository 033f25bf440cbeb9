"""The path type, and its formatting in messages. This module imports no NumPy, so that `--help` stays fast."""

import os

type PathLike = str | os.PathLike[str]


def quote_path(path: PathLike) -> str:
    """Return a path for a message: on one line, and without control characters."""
    return repr(os.fspath(path))
