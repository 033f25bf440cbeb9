"""Batch processing: a failure affects only its own file, and no output replaces another."""

import os
import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path, PurePath
from typing import TYPE_CHECKING

from patchprior._utils.errors import FileError, PatchpriorError, describe_exception
from patchprior._utils.paths import quote_path
from patchprior.cli.options import DirectoryPath
from patchprior.cli.terminal import Terminal
from patchprior.image.data import ImageData
from patchprior.io.atomic import get_file_identity, validate_output_paths
from patchprior.io.discovery import find_image_files, is_search_directory
from patchprior.io.writing import can_store_image, save_image, select_lossless_suffix, validate_output_format

if TYPE_CHECKING:
    from patchprior.visualization.report import Report


class Batch:
    """A command's input files, and the outputs that it has written.

    `other_inputs` are the files of options, such as a mask. No output replaces one, and `None` is ignored.
    """

    def __init__(
        self,
        terminal: Terminal,
        input_paths: Sequence[Path],
        output: Path,
        force: bool,
        other_inputs: Iterable[Path | None] = (),
    ) -> None:
        self._terminal = terminal
        self._force = force
        self.has_multiple_inputs = len(input_paths) > 1 or any(map(is_search_directory, input_paths))
        paths: dict[Path, Path] = {}
        skipped_paths: list[Path] = []
        for input_path in input_paths:
            try:
                image_paths = find_image_files([input_path], output, skipped_paths.append)
                paths |= {Path(os.path.abspath(path)): path for path in image_paths}  # noqa: PTH100
            except FileError as error:
                terminal.report_error(str(error))
        terminal.report_skipped_files(skipped_paths)
        directories = [path if is_search_directory(path) else path.parent for path in input_paths if path.exists()]
        directories = [Path(os.path.abspath(directory)) for directory in directories]  # noqa: PTH100
        self.relative_paths = dict(zip(paths.values(), compute_relative_paths(list(paths), directories), strict=True))
        """Each input's path relative to the inputs' common ancestor. Outputs mirror it."""
        self._stem_counts = Counter(name.stem.casefold() for name in self.relative_paths.values())
        self._inputs_by_identity = {
            get_file_identity(path): path for path in (*self.relative_paths, *filter(None, other_inputs))
        }
        self._output_identities: set[object] = set()

    def process_files(self, process_file: Callable[[Path], None]) -> None:
        """Call `process_file` on each input, and report its exception without stopping the batch."""
        for path in self.relative_paths:
            try:
                with self._terminal.print_warnings(f"{quote_path(path)}: " if self.has_multiple_inputs else ""):
                    process_file(path)
            except Exception as error:  # A codec or a user's model may raise any type.
                if not self.has_multiple_inputs and isinstance(error, PatchpriorError | MemoryError):
                    raise
                cause = describe_exception(error)
                self._terminal.report_error(cause if quote_path(path) in cause else f"{quote_path(path)}: {cause}")

    def get_output_stem(self, path: Path) -> str:
        """Return a prefix for the input's output names that is unique within one directory."""
        name = self.relative_paths[path]
        return name.stem if self._stem_counts[name.stem.casefold()] == 1 else "-".join(name.parts)

    def resolve_output_path(self, path: Path, output: Path, image_data: ImageData) -> Path:
        """Return a validated path for `image_data`. In a directory it has the input's name, if that format fits."""
        is_directory = isinstance(output, DirectoryPath) or is_search_directory(output) or not output.suffix
        if self.has_multiple_inputs or is_directory:
            output = output / self.relative_paths[path]
            if not can_store_image(output, image_data):
                output = output.with_name(output.name + select_lossless_suffix(image_data, path))
        self.validate_outputs([output])
        validate_output_format(output, image_data)
        return output

    def validate_outputs(self, outputs: Iterable[Path]) -> None:
        """Raise `FileError` if an output would replace an input, another output, or any file without `--force`."""
        for output in outputs:
            identity = get_file_identity(output)
            if identity is not None and identity in self._output_identities:
                raise FileError(f"{quote_path(output)} is already another input's result; rename one of the two")
            if output.is_dir() and any(output.resolve() in path.resolve().parents for path in self.relative_paths):
                raise FileError(f"{quote_path(output)} is a directory that holds an input; choose another output")
            validate_output_paths(
                [output],
                [self._inputs_by_identity[identity]] if identity in self._inputs_by_identity else [],
                overwrite=self._force,
            )

    def save_output(self, path: Path, image_data: ImageData) -> None:
        """Validate `path` again, then write and record it."""
        self.validate_outputs([path])
        save_image(path, image_data)
        self.record_outputs([path])

    def write_report(self, directory: Path, report: Report) -> None:
        """Validate, write and record the page of `report` and its other files."""
        from patchprior.visualization.report import write_files

        writers = report.build_writers()
        self.validate_outputs(directory / name for name in writers)
        self.record_outputs(write_files(directory, writers))

    def record_outputs(self, paths: Sequence[Path]) -> None:
        """Report written files, and protect them from later inputs."""
        self._output_identities.update(map(get_file_identity, paths))
        self._terminal.report_written_files(paths)


def validate_second_output(option: str, path: Path | None, output: Path) -> None:
    """Raise `FileError` if `path`, the value of `option`, is that of `--output`."""
    if path is not None and path.resolve() == output.resolve():
        raise FileError(f"--output and {option} are both {quote_path(output)}; give different paths")


def compute_relative_paths[P: PurePath](paths: Sequence[P], directories: Sequence[P]) -> list[P]:
    """Return absolute `paths` relative to the common ancestor of `directories`.

    Directories on different Windows drives have no common ancestor. Each result then starts with its drive's name.
    """
    if not paths:
        return []
    for ancestor in (directories[0], *directories[0].parents):
        if all(directory.is_relative_to(ancestor) for directory in directories):
            return [path.relative_to(ancestor) for path in paths]
    return [path.with_segments(*re.findall(r"[^\\/:?]+", path.drive), *path.parts[1:]) for path in paths]
