"""Source hashes that invalidate cached kernels and job results."""

import functools
import hashlib
import re
from pathlib import Path

_PACKAGE_DIRECTORY = Path(__file__).parents[1]
_IMPORT_PATTERN = re.compile(r"^from patchprior\.([\w.]+) import (\w*)", re.MULTILINE)


@functools.cache
def compute_fingerprint(module_path: Path) -> str:
    """Return a hash of a module's source and of every module of this package that it imports, transitively."""
    source = module_path.read_text(encoding="utf-8")
    import_hashes = [compute_fingerprint(_resolve_import(*match)) for match in _IMPORT_PATTERN.findall(source)]
    return hashlib.sha256("".join([source, *import_hashes]).encode()).hexdigest()


def _resolve_import(dotted_name: str, imported_name: str) -> Path:
    """Return the source file behind `from patchprior.<dotted_name> import <imported_name>`."""
    path = _PACKAGE_DIRECTORY.joinpath(*dotted_name.split("."))
    return (path / imported_name if path.is_dir() else path).with_suffix(".py")
