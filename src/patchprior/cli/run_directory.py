"""The output directory of a resumable run."""

import hashlib
from pathlib import Path

from patchprior.io.atomic import validate_output_paths, write_atomically
from patchprior.visualization.report import REPORT_FILENAME, FileWriters, write_files


class RunDirectory:
    """A directory whose outputs the same command may replace. Any other command needs `--force`."""

    def __init__(self, directory: Path, settings: object, force: bool) -> None:
        self.cache_directory = directory / ".finished-work"
        self._directory = directory
        self._force = force
        self._manifest_path = self.cache_directory / f"{_compute_digest(repr(settings).encode(errors='replace'))}.txt"
        self._validate_outputs([REPORT_FILENAME])

    def write_outputs(self, writers: FileWriters) -> list[Path]:
        """Write the outputs, and record their digests in the manifest for these settings."""
        self._validate_outputs(list(writers))
        paths = write_files(self._directory, writers)
        with write_atomically(self._manifest_path) as (temporary_path,):
            temporary_path.write_text("\n".join(_compute_digest(path.read_bytes()) for path in paths))
        return paths

    def _validate_outputs(self, names: list[str]) -> None:
        recorded_digests = self._manifest_path.read_text().split() if self._manifest_path.exists() else []
        for path in (self._directory / name for name in names):
            validate_output_paths(
                [path],
                [],
                overwrite=self._force or (path.is_file() and _compute_digest(path.read_bytes()) in recorded_digests),
            )


def _compute_digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()
