"""NumPy's `.npy` format, which stores no axis names or metadata."""

from pathlib import Path

import numpy as np

from patchprior._utils.paths import PathLike, quote_path
from patchprior.image.arrays import as_plane_stack
from patchprior.image.data import ImageData
from patchprior.io.decoding import MIN_LAZY_BYTES, validate_declared_size, validate_real_dtype


def read_file(path: PathLike) -> ImageData:
    """Read an array, with axes inferred from its shape."""
    stack = as_plane_stack(np.load(path, mmap_mode="r"), quote_path(path))
    validate_declared_size(path, *stack.shape)
    validate_real_dtype(path, stack)
    stack = stack if stack.nbytes >= MIN_LAZY_BYTES else np.array(stack)
    return ImageData.from_stack(stack, metadata={"has_inferred_axes": True})


def write_file(path: Path, image_data: ImageData) -> set[str]:
    """Write planes first and channels last."""
    stack = np.ascontiguousarray(image_data.to_stack())
    with path.open("wb") as file:
        np.save(file, stack[0] if len(stack) == 1 else stack)
    return set()
