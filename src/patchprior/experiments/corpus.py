"""The input images of experiments. Jobs receive paths, and load the images on their worker."""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from patchprior._utils.errors import FileError, PatchpriorError
from patchprior._utils.parallelism import map_parallel
from patchprior._utils.paths import PathLike, quote_path
from patchprior._utils.typing import Array
from patchprior._utils.validation import validate_number
from patchprior.image.arrays import crop_center, subsample_list
from patchprior.io.discovery import find_image_files
from patchprior.io.reading import open_image
from patchprior.recurrence.intensity import to_8bit_luma

MAX_IMAGE_SIZE = 512
"""In pixels. Larger images are center-cropped, because some experiments compare all pairs of patches."""
MIN_IMAGE_SIZE = 32


class ImageRecord(NamedTuple):
    """A reference to one image of a file, with the SHA-256 of its pixels."""

    path: Path
    digest: str
    data_range: float | None
    plane: str = ""

    def load_luma(self, max_size: int | None = MAX_IMAGE_SIZE) -> Array:
        """Return the luma in 8-bit intensity units, center-cropped to `max_size`."""
        image = open_image(self.path).split_images().get(self.plane)
        if image is None or _compute_pixel_digest(image) != self.digest:
            raise FileError(
                f"{quote_path(self.path)} changed during the run; run again to resume from the cached results"
            )
        luma = to_8bit_luma(image, self.data_range, quote_path(self.path))
        return luma if max_size is None else crop_center(luma, max_size)


class ScanResult(NamedTuple):
    """The usable images, and the errors of the other files."""

    images: list[ImageRecord]
    load_errors: list[str]
    """One message for each unusable file, with its path."""


def scan_images(paths: Iterable[PathLike], data_range: float | None = None, min_size: int = 0) -> ScanResult:
    """Validate the image files under `paths`. Raise `FileError` if none is usable."""
    if data_range is not None:
        validate_number("data_range", data_range, positive=True)

    def scan_file(path: Path) -> list[ImageRecord] | str:
        """Return the records of up to 16 planes of the file, or an error message."""
        try:
            planes = dict(subsample_list(list(open_image(path).split_images().items())))
            shapes = [to_8bit_luma(plane, data_range, quote_path(path)).shape for plane in planes.values()]
            if min(map(min, shapes)) < min_size:
                return f"{quote_path(path)} has a height or width below {min_size} pixels"
            return [
                ImageRecord(path.absolute(), _compute_pixel_digest(plane), data_range, name)
                for name, plane in planes.items()
            ]
        except (PatchpriorError, OSError) as error:
            return str(error)

    outcomes = map_parallel(scan_file, find_image_files(paths))
    records = [record for outcome in outcomes if isinstance(outcome, list) for record in outcome]
    load_errors = [outcome for outcome in outcomes if isinstance(outcome, str)]
    if not records:
        raise FileError(load_errors[0])
    return ScanResult(records, load_errors)


@dataclass(frozen=True)
class Corpus:
    """Images partitioned into a test set and an external database."""

    test_images: Sequence[ImageRecord]
    """The images whose patches are the queries."""
    external_images: Sequence[ImageRecord]
    """The images of the external databases."""
    load_errors: Sequence[str] = ()

    @classmethod
    def from_directory(
        cls, directory: PathLike, data_range: float | None = None, excluded_directory: PathLike | None = None
    ) -> Self:
        """Load `directory`. Images under a `train` subdirectory are external; without one, two of every three are."""
        records, load_errors = scan_images(
            find_image_files([directory], excluded_directory), data_range, MIN_IMAGE_SIZE
        )
        external_images = [
            record for record in records if "train" in record.path.relative_to(Path(directory).absolute()).parts[:-1]
        ]
        if len(external_images) in (0, len(records)):
            external_images = [record for index, record in enumerate(records) if index % 3]
        if not external_images:
            raise FileError(f"{quote_path(directory)} contains 1 usable image; the experiments require at least 2")
        return cls([record for record in records if record not in external_images], external_images, load_errors)

    @property
    def all_images(self) -> list[ImageRecord]:
        """The test images, then the external images."""
        return [*self.test_images, *self.external_images]


def _compute_pixel_digest(image: Array) -> str:
    """Hash the decoded pixels, since one image may span a directory or several files."""
    digest = hashlib.sha256(f"{image.dtype.str}{image.shape}".encode())
    digest.update(np.asarray(image).tobytes())
    return digest.hexdigest()
