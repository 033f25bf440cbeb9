"""The disk cache of compiled kernels. This module alone depends on Numba's private cache classes."""

import contextlib
import hashlib
import pickle
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import Any

import llvmlite
import numba
from numba.core import caching, serialize

_HASH_LENGTH = 16  # Hexadecimal digits in a file name. Short, because Windows limits a path to 260 characters.
_CHECKSUM_SIZE = hashlib.sha256().digest_size


class KernelCache(caching.FunctionCache):  # type: ignore[misc]
    """Numba's function cache, invalidated by `source_hash`, in which every I/O failure is a cache miss."""

    def __init__(self, function: Callable[..., Any], source_hash: str) -> None:
        super().__init__(function)
        stamp = f"{source_hash} {numba.__version__} {llvmlite.__version__}"
        self._cache_file = _EntryStore(Path(self._cache_path), self._impl.filename_base, stamp)

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        """Skip Numba's `target_context.refresh()`, which imports the whole compiler and takes 0.3 s."""
        return self._load_overload(sig, target_context)

    def save_overload(self, sig: Any, data: Any) -> None:
        """Save a compiled specialization, ignoring I/O errors."""
        with contextlib.suppress(OSError):
            self._save_overload(sig, data)


class _EntryStore:
    """One self-validating file for each specialization of a kernel, named by hashes of the stamp and the key.

    Numba's `IndexDataCacheFile` numbers its data files and lists them in a shared index. A concurrent or failed write
    can leave that index pointing at another specialization's machine code.
    """

    def __init__(self, directory: Path, kernel_name: str, stamp: str) -> None:
        self._directory = directory
        self._kernel_name = kernel_name
        self._prefix = f"{kernel_name}.{_hash_text(stamp)}."

    def load(self, key: Any) -> Any:
        """Return the entry for `key`, or None if it is absent, unreadable or corrupt."""
        path = self._get_path(key)
        try:
            content = path.read_bytes()
        except OSError:
            return None
        payload = content[_CHECKSUM_SIZE:]
        if content[:_CHECKSUM_SIZE] != _compute_checksum(path, payload):
            return None
        stored_key, data = pickle.loads(payload)
        return data if stored_key == key else None  # Distinct Numba types can have the same repr.

    def save(self, key: Any, data: Any) -> None:
        """Write the entry for `key` atomically, and delete this kernel's files from other stamps."""
        path = self._get_path(key)
        payload = serialize.dumps((key, data))
        temporary_path = path.with_suffix(f".{uuid.uuid4().hex[:8]}")
        try:
            temporary_path.write_bytes(_compute_checksum(path, payload) + payload)
            temporary_path.replace(path)
        finally:
            temporary_path.unlink(missing_ok=True)
        for other_path in self._directory.glob(f"{self._kernel_name}.*"):
            if not other_path.name.startswith(self._prefix):
                other_path.unlink(missing_ok=True)

    def flush(self) -> None:
        for path in self._directory.glob(f"{self._kernel_name}.*"):
            path.unlink(missing_ok=True)

    def _get_path(self, key: Any) -> Path:
        key_hash = _hash_text(repr((key, bool(numba.config.BOUNDSCHECK))))
        return self._directory / f"{self._prefix}{key_hash}.nbc"


def _hash_text(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:_HASH_LENGTH]


def _compute_checksum(path: Path, payload: bytes) -> bytes:
    """Cover the file name too, so that an entry is valid only for its own stamp and key."""
    return hashlib.sha256(path.name.encode() + payload).digest()
