"""The hidden directory beside an output, in which finished chunks outlast an interrupted run."""

import contextlib
import json
import secrets
import shutil
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path

import filelock
import numpy as np
import safetensors
import safetensors.numpy

from patchprior._utils.errors import FileError, emit_warning
from patchprior._utils.paths import quote_path
from patchprior._utils.tiling import TileSlices
from patchprior._utils.typing import Array
from patchprior.io.atomic import TEMPORARY_PREFIX, write_atomically
from patchprior.noise.model import ChannelNoise, NoiseModel
from patchprior.restoration.streaming.identity import JobIdentity
from patchprior.restoration.streaming.tasks import ChunkResult

WORK_DIRECTORY_SUFFIX = ".partial"
_LOCK_NAME = "lock"
_MANIFEST_NAME = "job.safetensors"
_CHUNK_SUFFIX = ".chunk"
_READ_ERRORS = OSError, KeyError, TypeError, ValueError, safetensors.SafetensorError
"""Those of a file that is absent, truncated or corrupt."""


class WorkDirectory:
    """Stores each chunk under the digest of its input. It holds no pickles, since others may be able to write here."""

    def __init__(self, output_path: Path) -> None:
        self.path = output_path.absolute().with_name(f".{output_path.name}{WORK_DIRECTORY_SUFFIX}")
        self._output_path = output_path
        self._job_id = secrets.token_hex(8)
        """It prefixes the names of chunks, so that another job's are never read, even if their deletion failed."""

    def select_job(self, identity: JobIdentity) -> None:
        """Adopt the stored chunks if a job with this `identity` computed them, and otherwise delete them."""
        with contextlib.suppress(*_READ_ERRORS):
            probe, metadata = _load_array(self.path / _MANIFEST_NAME)
            if identity.matches(JobIdentity(metadata["description"], probe)) and metadata["job_id"].isalnum():
                self._job_id = metadata["job_id"]
                return
        if stale_paths := self._list_chunks():
            emit_warning(f"{quote_path(self.path)} is from another input, prior, option or version; starting again")
        for path in stale_paths:
            path.unlink(missing_ok=True)
        metadata = {"description": identity.description, "job_id": self._job_id}
        _save_array(self.path / _MANIFEST_NAME, identity.probe, metadata)

    def validate_free_space(self, byte_count: int) -> None:
        """Raise `FileError` unless chunks of `byte_count` in total fit, counting the stored ones."""
        free_bytes = shutil.disk_usage(self.path).free + sum(path.stat().st_size for path in self._list_chunks())
        if free_bytes < byte_count:
            raise FileError(
                f"the denoised chunks need {byte_count:,} bytes, but {quote_path(self.path.parent)} has "
                f"{free_bytes:,} free; choose another output"
            )

    def save_chunk(self, digest: str, result: ChunkResult) -> None:
        """Write a chunk atomically."""
        noise_text = json.dumps([model.as_dict() for model in result.noise_models], default=float)
        _save_array(self._get_chunk_path(digest), result.values, {"noise": noise_text})

    def verify_chunk(self, digest: str) -> Sequence[NoiseModel] | None:
        """Return the noise models of a stored chunk, or `None` unless it is present and intact."""
        try:
            _, metadata = _load_array(self._get_chunk_path(digest))
        except _READ_ERRORS:
            return None
        return [
            NoiseModel([ChannelNoise(**channel) for channel in fields["channels"]], fields["opponent"])
            for fields in json.loads(metadata["noise"])
        ]

    def read_chunk(self, digest: str, region: TileSlices) -> Array:
        """Return a region of a stored chunk."""
        try:
            with safetensors.safe_open(self._get_chunk_path(digest), "numpy") as file:
                return np.asarray(file.get_slice("values")[region])
        except _READ_ERRORS as error:
            raise FileError(f"another process changed {quote_path(self.path)}; run again") from error

    def _get_chunk_path(self, digest: str) -> Path:
        return self.path / f"{self._job_id}-{digest}{_CHUNK_SUFFIX}"

    def _list_chunks(self) -> list[Path]:
        return list(self.path.glob(f"*{_CHUNK_SUFFIX}"))

    @contextlib.contextmanager
    def open(self) -> Iterator[WorkDirectory]:
        """Create and lock the directory. Delete it after the block, unless an exception leaves chunks to resume."""
        self.path.mkdir(parents=True, exist_ok=True)
        lock = filelock.FileLock(self.path / _LOCK_NAME, blocking=False)
        try:
            lock.acquire()
        except filelock.Timeout:
            raise FileError(f"another run is writing {quote_path(self._output_path)}; wait, or stop it") from None
        try:
            for path in self.path.glob(f"{TEMPORARY_PREFIX}*"):  # The unfinished writes of a killed process.
                shutil.rmtree(path, ignore_errors=True)
            yield self
            for path in self._list_chunks():
                path.unlink(missing_ok=True)
        finally:
            if not self._list_chunks():
                (self.path / _MANIFEST_NAME).unlink(missing_ok=True)
            with contextlib.suppress(OSError):  # Windows cannot delete an open file; there the release does.
                (self.path / _LOCK_NAME).unlink()
            lock.release()
            with contextlib.suppress(OSError):  # It fails unless the directory is empty.
                self.path.rmdir()


def _save_array(path: Path, values: Array, metadata: dict[str, str]) -> None:
    values = np.ascontiguousarray(values)
    with write_atomically(path) as (temporary_path,):
        try:
            checksum = _compute_checksum(values, metadata)
            safetensors.numpy.save_file({"values": values}, temporary_path, metadata | {"checksum": checksum})
        except safetensors.SafetensorError as error:
            raise OSError(str(error)) from error


def _load_array(path: Path) -> tuple[Array, dict[str, str]]:
    """Invert `_save_array`. The checksum detects data that a power failure lost after the file's rename."""
    with safetensors.safe_open(path, "numpy") as file:
        values = file.get_tensor("values")
        metadata = dict(file.metadata())
    if metadata.pop("checksum") != _compute_checksum(values, metadata):
        raise ValueError(f"{quote_path(path)} has a wrong checksum")
    return values, metadata


def _compute_checksum(values: Array, metadata: dict[str, str]) -> str:
    header = repr((values.shape, values.dtype, sorted(metadata.items())))
    return str(zlib.crc32(values.data, zlib.crc32(header.encode())))
