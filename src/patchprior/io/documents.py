"""JSON documents with `format` and `version` fields."""

import contextlib
import json
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

from patchprior._utils.errors import FileError
from patchprior._utils.paths import PathLike, quote_path
from patchprior._utils.validation import validate_integer
from patchprior.io.atomic import write_atomically


def write_document(path: PathLike, document_type: str, version: int, fields: Mapping[str, Any]) -> None:
    """Write `fields` atomically, after the format and version."""
    document = {"format": f"patchprior {document_type}", "version": version, **fields}
    with write_atomically(path) as (temporary_path,):
        temporary_path.write_text(json.dumps(document, indent=2) + "\n")


@contextlib.contextmanager
def read_document(path: PathLike, document_type: str, version: int, command_name: str) -> Iterator[Any]:
    """Yield the fields. A `KeyError`, `TypeError` or `ValueError` in the block becomes a `FileError`."""

    def make_format_error(cause: object) -> FileError:
        return FileError(
            f"{quote_path(path)} is not a {document_type} ({cause}); `patchprior {command_name}` writes one"
        )

    try:
        document = json.loads(Path(path).read_bytes())
        if not isinstance(document, dict):
            raise TypeError("it must be a JSON object with the fields 'format' and 'version'")
        if document["format"] != f"patchprior {document_type}":
            raise ValueError(f"its format is {document['format']!r}")
        if isinstance(document["version"], float) and document["version"].is_integer():
            document["version"] = int(document["version"])  # JSON does not distinguish 1.0 from 1.
        validate_integer("version", document["version"], 0)
        validate_format_version(path, document["version"], version)
        yield document
    except (json.JSONDecodeError, UnicodeDecodeError) as error:
        cause: object = f"invalid JSON at line {error.lineno}" if hasattr(error, "lineno") else "it is not JSON text"
        raise make_format_error(cause) from error
    except (FileNotFoundError, IsADirectoryError, KeyError, TypeError, ValueError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else getattr(error, "strerror", error)
        raise make_format_error(cause) from error


def validate_fields(name: str, value: object, field_names: Collection[str]) -> None:
    """Raise `TypeError` unless `value` is a JSON object whose keys are all in `field_names`."""
    if not isinstance(value, dict):
        raise TypeError(f"{name} must be an object with the fields {', '.join(field_names)}; got {value!r}")
    if unknown_names := sorted(value.keys() - field_names):
        raise TypeError(f"{name} has the unknown field {unknown_names[0]!r}; choose from {', '.join(field_names)}")


def validate_format_version(path: PathLike, version: int, max_version: int) -> None:
    """Raise `FileError` if a file's format `version` is newer than `max_version`."""
    if version > max_version:
        raise FileError(
            f"{quote_path(path)} has format {version}, and this release reads up to {max_version}; upgrade patchprior"
        )
