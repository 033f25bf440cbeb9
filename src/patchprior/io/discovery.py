"""Discovery of image files in directories."""

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from patchprior._utils.errors import FileError
from patchprior._utils.paths import PathLike, quote_path
from patchprior.io.formats import FALLBACK_FORMAT, INPUT_SUFFIXES, detect_format


def find_image_files(
    input_paths: Iterable[PathLike],
    excluded_directory: PathLike | None = None,
    on_skip: Callable[[Path], object] = lambda _: None,
) -> list[Path]:
    """Return the named files, and the images under the named directories, without duplicates.

    The search follows links. It ignores hidden files, and `excluded_directory` if it is a subdirectory, such as that
    of a run's outputs. `on_skip` is called with each other file whose suffix and signature are both unknown.
    """
    excluded_paths = set() if excluded_directory is None else {Path(excluded_directory).resolve()}
    paths_by_target: dict[Path, Path] = {}
    for input_path in map(Path, input_paths):
        if not input_path.exists():
            raise FileError(f"{quote_path(input_path)} does not exist; check the path")
        paths = [input_path]
        if is_search_directory(input_path):
            paths = []
            for path in _walk_directory(input_path, set(excluded_paths)):
                (paths.append if _is_image_file(path) else on_skip)(path)
        if not paths:
            raise FileError(f"{quote_path(input_path)} holds no image file that ends in {' '.join(INPUT_SUFFIXES)}")
        for path in paths:
            paths_by_target.setdefault(path.resolve(), path)
    return list(paths_by_target.values())


def is_search_directory(path: Path) -> bool:
    """Return whether `path` is a directory of images, as opposed to a file or a Zarr store, which is one image."""
    return path.is_dir() and path.suffix.lower() != ".zarr"


def _walk_directory(directory: Path, visited_directories: set[Path]) -> Iterator[Path]:
    """Yield the files, and the directories that cannot be listed. A directory that several links reach counts once."""
    visited_directories.add(directory.resolve())
    try:
        paths = sorted(path for path in directory.iterdir() if not path.name.startswith("."))
    except OSError:
        yield directory
        return
    for path in paths:
        if not is_search_directory(path):
            yield path
        elif path.resolve() not in visited_directories:
            yield from _walk_directory(path, visited_directories)


def _is_image_file(path: Path) -> bool:
    if path.name.lower().endswith(INPUT_SUFFIXES):
        return True
    try:
        return detect_format(path) is not FALLBACK_FORMAT
    except FileError:
        return False
