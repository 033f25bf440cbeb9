"""Weight files, whose header records what they are and how they were trained."""

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np
import safetensors
import safetensors.numpy

from patchprior._utils.errors import FileError
from patchprior._utils.paths import PathLike, quote_path
from patchprior._utils.typing import Array
from patchprior.io.atomic import write_atomically
from patchprior.io.documents import validate_format_version

type Tensors = Mapping[str, Array]

NETWORK_FORMAT_VERSION = 2
"""The newest version. It applies to networks and their checkpoints; all other weights have version 1."""
BUNDLED_WEIGHTS_DIRECTORY = Path(__file__).parents[1] / "weights"


class Weights(NamedTuple):
    """The contents of a weight file."""

    prior: str
    tensors: Tensors
    command: str
    """The command that trains these weights."""
    data: str
    """The images that they were trained on."""
    format_version: int = 1

    def build_header(self) -> dict[str, str]:
        """Return the metadata that `parse_header` reads."""
        return {name: str(value) for name, value in self._asdict().items() if name != "tensors"}


def parse_header(path: PathLike, header: Mapping[str, str]) -> Weights:
    """Return the metadata in `header`, with no tensors, or raise `FileError`."""
    version = header.get("format_version", "")
    if version.isdecimal():
        validate_format_version(path, int(version), NETWORK_FORMAT_VERSION)
    if not version.isdecimal() or not {"prior", "command", "data"} <= header.keys():
        raise FileError(f"{quote_path(path)} was not written by `patchprior train`")
    return Weights(header["prior"], {}, header["command"], header["data"], int(version))


def write_weights(path: PathLike, weights: Weights) -> None:
    """Write a safetensors file."""
    tensors = {name: np.require(tensor, requirements="C") for name, tensor in weights.tensors.items()}
    with write_atomically(path) as (temporary_path,):
        temporary_path.write_bytes(safetensors.numpy.save(tensors, weights.build_header()))


def read_weights(path: PathLike) -> Weights:
    """Read a safetensors file from `write_weights`."""
    if not Path(path).is_file():
        raise FileError(f"{quote_path(path)} does not exist; `patchprior train` writes weight files")
    try:
        with safetensors.safe_open(path, "numpy") as file:
            weights = parse_header(path, file.metadata() or {})._replace(tensors=file.get_tensors())
    except safetensors.SafetensorError as error:
        raise FileError(f"{quote_path(path)} is damaged, or `patchprior train` did not write it") from error
    if not all(np.isfinite(tensor).all() for tensor in weights.tensors.values()):
        raise FileError(f"{quote_path(path)} holds weights that are not finite; train again")
    return weights
