"""Middlebury's `.flo` format: a tag, the width and height, then `(dx, dy)` for each pixel, all little-endian."""

import struct
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike, NDArray

from patchprior._utils.errors import FileError, InputError
from patchprior._utils.paths import PathLike, quote_path
from patchprior.io.atomic import write_atomically

_HEADER = struct.Struct("<4sII")
_TAG = b"PIEH"


def write_flow(path: PathLike, flow: ArrayLike) -> None:
    """Write a flow atomically, in Middlebury's ``.flo`` format.

    Parameters
    ----------
    path : path-like
        The output file.
    flow : array_like
        ``(H, W, 2)`` displacements ``(dx, dy)``, in pixels. They are stored as float32.

    Examples
    --------
    >>> patchprior.write_flow("motion.flo", np.ones((4, 6, 2)))
    >>> float(patchprior.read_flow("motion.flo").mean())
    1.0
    """
    vectors = np.asarray(flow, "<f4")
    if vectors.ndim != 3 or vectors.shape[2] != 2:
        raise InputError(f"flow must have the shape (H, W, 2); got {vectors.shape}")
    with write_atomically(path) as (temporary_path,):
        temporary_path.write_bytes(_HEADER.pack(_TAG, vectors.shape[1], vectors.shape[0]) + vectors.tobytes())


def read_flow(path: PathLike) -> NDArray[np.float32]:
    """Read a flow in Middlebury's ``.flo`` format.

    Parameters
    ----------
    path : path-like
        The file.

    Returns
    -------
    ndarray
        ``(H, W, 2)`` float32 displacements ``(dx, dy)``, in pixels.

    Examples
    --------
    >>> patchprior.write_flow("motion.flo", np.zeros((4, 6, 2)))
    >>> patchprior.read_flow("motion.flo").shape
    (4, 6, 2)
    """
    try:
        data = Path(path).read_bytes()
    except OSError as error:
        raise FileError(f"cannot read {quote_path(path)}: {error.strerror}; check the path") from error
    tag, width, height = _HEADER.unpack_from(data.ljust(_HEADER.size))
    if tag != _TAG or len(data) != _HEADER.size + 8 * width * height:
        raise FileError(f"{quote_path(path)} is damaged or is not a .flo file; copy or compute it again")
    return np.frombuffer(data, "<f4", offset=_HEADER.size).reshape(height, width, 2).astype(np.float32)
