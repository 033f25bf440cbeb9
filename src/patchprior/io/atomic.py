"""Atomic writes: a failure leaves no partial file, and changes no existing one."""

import contextlib
import os
import secrets
import shutil
import sys
import threading
from collections.abc import Hashable, Iterable, Iterator, Mapping
from contextvars import ContextVar
from pathlib import Path

from patchprior._utils.errors import FileError
from patchprior._utils.paths import PathLike, quote_path
from patchprior.io.signatures import is_zarr_store

TEMPORARY_PREFIX = ".patchprior-"
"""Of the name of each directory of temporary files."""

_temporary_directories: set[str] = set()
_exclusive_paths: ContextVar[set[Path]] = ContextVar("exclusive_paths")
_publish_lock = threading.Lock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_publish_lock.acquire, after_in_parent=_publish_lock.release, after_in_child=_publish_lock.release
    )


def get_file_identity(path: Path) -> Hashable | None:
    """Return a key that is equal for all paths of one file, or `None` if the file does not exist."""
    resolved_path = path.resolve()  # "new/../photo.png" exists as soon as "new" is created.
    if not resolved_path.exists():
        return None
    status = resolved_path.stat()
    # Some network and FUSE file systems report st_ino 0 for every file.
    return (status.st_dev, status.st_ino) if status.st_ino else os.path.normcase(resolved_path)


@contextlib.contextmanager
def enforce_output_checks() -> Iterator[None]:
    """In this block, each path that passed `validate_output_paths(overwrite=False)` is created exclusively.

    A file that another process creates between the check and the write is then an error, and is not replaced.
    """
    with _exclusive_paths.set(set()):
        yield


def validate_output_paths(outputs: Iterable[Path], inputs: Iterable[Path], *, overwrite: bool) -> None:
    """Raise `FileError` if an output is an input, is not writable, or exists and `overwrite` is false."""
    input_paths = list(inputs)
    for output in outputs:
        if output.is_dir() and not _is_replaceable_store(output):
            raise FileError(f"{quote_path(output)} is a directory; name an output file")
        identity = get_file_identity(output)
        if identity is not None and identity in map(get_file_identity, input_paths):
            raise FileError(
                f"{quote_path(output)} is an input, and inputs are never overwritten; choose another output"
            )
        if overwrite:
            _exclusive_paths.get(set()).discard(output.absolute())
        elif identity is not None or output.is_symlink():
            raise _make_exists_error(output)
        else:
            _exclusive_paths.get(set()).add(output.absolute())
        directory = next(parent for parent in output.absolute().parents if parent.exists())
        if not directory.is_dir() or not os.access(directory, os.W_OK):
            raise FileError(f"{quote_path(directory)} is not a writable directory; choose another output")


@contextlib.contextmanager
def write_atomically(*paths: PathLike, staging_directory: Path | None = None) -> Iterator[list[Path]]:
    """Yield a temporary path for each of `paths`, which share a directory. Publish all on success, or else none.

    The temporary files are under that directory, or under `staging_directory`, which is on the same file system.
    """
    targets = [Path(path) for path in paths]
    try:
        targets[0].parent.mkdir(parents=True, exist_ok=True)
        with _create_temporary_directory(staging_directory or targets[0].parent) as directory:
            temporary_paths = [Path(directory, target.name) for target in targets]
            yield temporary_paths
            with _publish_lock:
                _publish_files(dict(zip(targets, temporary_paths, strict=True)))
    except FileError:
        raise
    except OSError as error:
        cause = error.strerror or error
        raise FileError(
            f"cannot write {quote_path(targets[0])}: {cause}; check the directory and its free space"
        ) from error


def _publish_files(temporary_paths: Mapping[Path, Path]) -> None:
    """Move each temporary file to its target. Exclusive targets come first, since their creation can be undone."""
    exclusive_paths = _exclusive_paths.get(set())
    exclusive_targets = [target for target in temporary_paths if target.absolute() in exclusive_paths]
    with contextlib.ExitStack() as rollback:
        for target in exclusive_targets:
            try:
                _create_exclusively(temporary_paths[target], target)
            except FileExistsError:
                raise _make_exists_error(target) from None
            rollback.callback(target.unlink, missing_ok=True)
        for target, temporary_path in temporary_paths.items():
            if target not in exclusive_targets:
                if target.is_file():
                    shutil.copymode(target, temporary_path)  # A private file stays private.
                elif temporary_path.is_dir() and _is_replaceable_store(target):
                    shutil.copymode(target, temporary_path)
                    # A rename does not replace a directory. The old one is deleted with the temporary directory.
                    old_path = target.rename(temporary_path.with_name(f"{temporary_path.name}.old"))
                    rollback.callback(old_path.rename, target)
                temporary_path.replace(target)
        rollback.pop_all()
    exclusive_paths.difference_update(target.absolute() for target in exclusive_targets)


def _create_exclusively(temporary_path: Path, target: Path) -> None:
    """Publish `temporary_path` as `target`, or raise `FileExistsError`."""
    if temporary_path.is_dir():
        if target.exists(follow_symlinks=False):
            raise FileExistsError(target)
        temporary_path.rename(target)  # It fails if another process has since created a nonempty directory.
        return
    try:
        os.link(temporary_path, target)
    except OSError:
        # FAT, exFAT and many network file systems have no hard links, so reserve the name with O_EXCL.
        target.touch(exist_ok=False)
        try:
            temporary_path.replace(target)
        except OSError:
            target.unlink()
            raise


def _is_replaceable_store(path: Path) -> bool:
    """Return whether a directory is one output image. No other directory is ever replaced."""
    return path.suffix.lower() == ".zarr" and is_zarr_store(path)


def _make_exists_error(path: Path) -> FileError:
    return FileError(f"{quote_path(path)} exists; add --force to replace it, or choose another output")


@contextlib.contextmanager
def _create_temporary_directory(parent: Path) -> Iterator[str]:
    directory = os.fspath(parent.absolute() / f"{TEMPORARY_PREFIX}{secrets.token_hex(8)}")
    with _publish_lock:
        # On Windows, mode 0o700 (as in mkdtemp) sets an owner-only ACL, which files keep when they are moved out.
        Path(directory).mkdir(mode=0o777 if sys.platform == "win32" else 0o700)
        _temporary_directories.add(directory)
    try:
        yield directory
    finally:
        shutil.rmtree(directory, ignore_errors=True)
        _temporary_directories.discard(directory)


def discard_temporary_files() -> None:
    """Delete all temporary files and block further writes. Only for a process that is about to exit."""
    _publish_lock.acquire()
    for directory in _temporary_directories.copy():
        shutil.rmtree(directory, ignore_errors=True)
