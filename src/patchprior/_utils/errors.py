"""The package's exceptions and warnings. Each message is one line that names the cause and the fix."""

import os
import warnings
from pathlib import Path

_PACKAGE_PREFIX = f"{Path(__file__).parents[1]}{os.sep}"


class PatchpriorError(Exception):
    """The base class of every error that the caller can correct.

    Examples
    --------
    >>> issubclass(patchprior.InputError, patchprior.PatchpriorError)
    True
    """


class InputError(PatchpriorError, ValueError):
    """An array or a parameter is invalid.

    Examples
    --------
    >>> try:
    ...     patchprior.rescale(np.zeros((4, 4)), ratio=-1)
    ... except patchprior.InputError as error:
    ...     print(error)
    ratio must be a finite number above 0; got -1
    """


class FileError(PatchpriorError, OSError):
    """A file cannot be read or written.

    Examples
    --------
    >>> try:
    ...     patchprior.read_image("missing.png")
    ... except patchprior.FileError as error:
    ...     print(error)
    'missing.png' does not exist; check the path
    """


class DeviceMemoryError(PatchpriorError, MemoryError):
    """An image does not fit on a device. The argument says which limit it exceeds."""

    def __str__(self) -> str:
        return f"{super().__str__()}; crop the image, lower scale when idealizing, or use device='cpu'"


class PatchpriorWarning(UserWarning):
    """A parameter is valid but probably unintended, or a result is doubtful or incomplete."""


def emit_warning(message: str) -> None:
    """Issue a `PatchpriorWarning` that points at the first stack frame outside this package."""
    warnings.warn(message, PatchpriorWarning, skip_file_prefixes=(_PACKAGE_PREFIX,))


def describe_exception(error: Exception) -> str:
    """Return a one-line message. That of an unexpected exception starts with its type."""
    if isinstance(error, PatchpriorError | OSError):
        return str(error)
    if isinstance(error, MemoryError):
        return "out of memory"
    return f"unexpected {type(error).__name__}: {' '.join(str(error).split())}"
