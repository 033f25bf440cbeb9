"""Reading a command's input files."""

import contextlib
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from patchprior._utils.errors import FileError
from patchprior._utils.paths import quote_path
from patchprior._utils.typing import Image
from patchprior.cli.options import Rectangle
from patchprior.image.arrays import subsample_list
from patchprior.image.data import ImageData
from patchprior.image.lazy_array import LazyArray
from patchprior.image.plane_sampling import sample_planes
from patchprior.io.reading import open_image, open_image_lazily

_STDERR_DESCRIPTOR = 2


@contextlib.contextmanager
def suppress_stderr() -> Iterator[None]:
    """Redirect descriptor 2 to the null device. libpng prints its own messages there, in addition to our error."""
    saved_descriptor = os.dup(_STDERR_DESCRIPTOR)
    try:
        with Path(os.devnull).open("wb") as null_device:
            os.dup2(null_device.fileno(), _STDERR_DESCRIPTOR)
        yield
    finally:
        os.dup2(saved_descriptor, _STDERR_DESCRIPTOR)
        os.close(saved_descriptor)


def read_input_file(path: Path, crop: Rectangle | None = None) -> ImageData:
    """Open an image, and apply `crop`. A raw mosaic is rejected, since only `denoise` keeps its colors apart."""
    with suppress_stderr():
        image_data = open_image(path)
    if any(series.bayer for series in image_data.list_series()):
        raise FileError(f"{quote_path(path)} is a raw mosaic; demosaic it first")
    if crop is None:
        return image_data
    return image_data.map_series(lambda series: series.crop(*crop))


def read_sampled_files(paths: Sequence[Path]) -> Iterator[ImageData]:
    """Yield evenly spaced files, and of a large one only some planes. The batch reports an unreadable file later."""
    for path in subsample_list(list(paths)):
        with contextlib.suppress(FileError):
            with suppress_stderr():
                image_data = open_image_lazily(path)
            yield image_data.map_series(
                lambda series: sample_planes(series) if isinstance(series.data, LazyArray) else series
            )


def read_single_image(path: Path) -> Image:
    """Return the pixels of a file that holds exactly one plane."""
    return get_single_image(read_input_file(path), path)


def get_single_image(image_data: ImageData, path: Path) -> Image:
    """Return the only plane of `image_data`, which was read from `path`."""
    images = image_data.split_images()
    if len(images) > 1:
        raise FileError(f"{quote_path(path)} holds {len(images)} planes; save one of them as a separate file")
    return images[""]
