"""The file format of an idealization: a NumPy `.npz` archive with a JSON header, and no pickled object."""

import dataclasses
import json
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from patchprior._utils.errors import FileError, InputError
from patchprior._utils.paths import PathLike, quote_path
from patchprior._utils.typing import Array, Planes
from patchprior._utils.validation import validate_integer, validate_number
from patchprior.idealization.problem import IdealizationProblem, IdealizationSettings
from patchprior.idealization.state import IterationMetrics, SolverState
from patchprior.image.arrays import as_image
from patchprior.io.atomic import write_atomically
from patchprior.io.documents import validate_format_version
from patchprior.priors.base import Prior
from patchprior.priors.provenance import compute_weights_hash, get_package_versions
from patchprior.priors.registry import PRIORS

FORMAT_NAME = "patchprior idealization"
FORMAT_VERSION = 1


@dataclasses.dataclass(frozen=True)
class UnavailablePrior(Prior):
    """The prior of a loaded idealization whose file has only a description of it."""

    description: str

    def denoise_planes(self, planes: Planes, sigma: float) -> Planes:
        """Raise `InputError`."""
        raise InputError(f"the file does not store the prior {self.description}; pass prior= to load_idealization")


def write_idealization(path: PathLike, problem: IdealizationProblem, state: SolverState) -> None:
    """Write `problem` and `state` atomically."""
    header = {
        "format": FORMAT_NAME,
        "version": FORMAT_VERSION,
        "settings": dataclasses.asdict(problem.settings),
        "strength": state.strength,
        "prior": _encode_prior(problem.prior),
        "weights_sha256": compute_weights_hash(problem.prior),
        "versions": get_package_versions([problem.prior]),
    }
    arrays: dict[str, Any] = {
        "header": json.dumps(header, default=np.generic.item),
        "original": problem.original,
        "flow": state.flow,
        "stiffness": state.stiffness,
        "history": np.array(state.history),
    }
    if problem.step_weights is not None:
        arrays["step_weights"] = problem.step_weights
    with write_atomically(path) as (temporary_path,), temporary_path.open("wb") as file:
        np.savez_compressed(file, **arrays)


def read_idealization(
    path: PathLike, prior: Prior | None, workers: int | None
) -> tuple[IdealizationProblem, SolverState]:
    """Read and validate a file. `prior` replaces the stored one."""
    try:
        with Path(path).open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
            header = json.loads(str(archive["header"]))
            if header["format"] != FORMAT_NAME:
                raise ValueError(f"its format is {header['format']!r}")
            validate_integer("version", header["version"], 1)
            validate_format_version(path, header["version"], FORMAT_VERSION)
            original = as_image(archive["original"], "original")
            settings = IdealizationSettings(**header["settings"])
            plane_shape = 1, *settings.compute_working_size(original)
            step_weights = _read_array(archive, "step_weights", plane_shape) if "step_weights" in archive else None
            problem = IdealizationProblem(
                original, prior or _decode_prior(header["prior"]), settings, step_weights, workers
            )
            validate_number("strength", header["strength"], positive=True)
            history = _read_array(archive, "history", (max(len(archive["history"]), 1), 2), np.float64)
            return problem, SolverState(
                _read_array(archive, "flow", (2, *plane_shape[1:])),
                _read_array(archive, "stiffness", plane_shape),
                tuple(IterationMetrics(*row) for row in history.tolist()),
                header["strength"],
            )
    except FileError:
        raise
    except (OSError, KeyError, TypeError, ValueError, zipfile.BadZipFile, zlib.error) as error:
        cause = getattr(error, "strerror", None) or error
        raise FileError(
            f"{quote_path(path)} is not a saved idealization ({cause}); Idealization.save writes one"
        ) from error


def _read_array(archive: Mapping[str, Array], name: str, shape: tuple[int, ...], dtype: type = np.float32) -> Array:
    array: Array = archive[name].astype(dtype)
    if array.shape != shape or not np.isfinite(array).all():
        raise ValueError(f"{name} must be finite, with the shape {shape}; got the shape {array.shape}")
    return array


def _encode_prior(prior: Prior) -> dict[str, Any]:
    """Return a built-in prior as its name and its changed settings but `device`, and any other as a description."""
    if isinstance(prior, UnavailablePrior):
        return {"description": prior.description}
    for name, default_prior in PRIORS.items():
        if type(prior) is type(default_prior) and dataclasses.is_dataclass(prior):
            field_names = [field.name for field in dataclasses.fields(prior) if field.name != "device"]
            settings = {
                field_name: getattr(prior, field_name)
                for field_name in field_names
                if getattr(prior, field_name) is not getattr(default_prior, field_name)
            }
            # Weight files and other objects are not stored, so that loading opens no other file.
            if all(_is_storable(field_name, value) for field_name, value in settings.items()):
                return {"name": name, "settings": settings}
    return {"description": repr(prior)}


def _is_storable(field_name: str, value: object) -> bool:
    is_json_value = isinstance(value, str | int | float | np.number | None) or type(value) in (tuple, list)
    return is_json_value and not field_name.endswith(("weights", "device"))


def _decode_prior(fields: Mapping[str, Any]) -> Prior:
    if "description" in fields:
        return UnavailablePrior(str(fields["description"]))
    settings = {
        name: tuple(value) if isinstance(value, list) else value for name, value in dict(fields["settings"]).items()
    }
    if invalid_names := [name for name, value in settings.items() if not _is_storable(name, value)]:
        raise ValueError(f"its prior has the unsupported setting {invalid_names[0]!r}")
    default_prior: Any = PRIORS[fields["name"]]
    prior: Prior = dataclasses.replace(default_prior, **settings)
    return prior
