"""What identifies a result's prior: the hash of its weights, and the versions of the packages that ran it."""

import hashlib
import os
import platform
from collections.abc import Iterable, Iterator
from importlib import metadata
from pathlib import Path
from typing import Any

from patchprior._utils.paths import PathLike
from patchprior.io.weights import BUNDLED_WEIGHTS_DIRECTORY
from patchprior.priors.adapters.diffusion import is_diffusers_network
from patchprior.priors.adapters.model import Model
from patchprior.priors.adapters.runners import is_torch_module
from patchprior.priors.adapters.torch_runner import unwrap_compiled_module
from patchprior.priors.auto import Auto
from patchprior.priors.base import Prior
from patchprior.priors.learned import LearnedPrior

_NUMERICAL_PACKAGES = "patchprior", "numpy", "scipy", "numba", "onnxruntime"


def compute_weights_hash(prior: Prior) -> str | None:
    """Return the SHA-256 of the prior's weight files or its module's state, or None if it has no weights."""
    match prior:
        case Model(model=model) if is_torch_module(model):
            return _hash_chunks(_iterate_state_bytes(unwrap_compiled_module(model)))
        case Model(model=str() | os.PathLike() as path):
            return _hash_files([path])
        case LearnedPrior():
            return _hash_files([prior.weights or BUNDLED_WEIGHTS_DIRECTORY / f"{prior.name}.safetensors"])
        case Auto():
            paths = prior.weight_paths
            return _hash_files(path or BUNDLED_WEIGHTS_DIRECTORY / f"{name}.onnx" for name, path in paths.items())
    return None


def get_package_versions(priors: Iterable[Prior]) -> dict[str, str]:
    """Return the versions of Python and of the packages that compute a result with `priors`."""
    models = [prior.model for prior in priors if isinstance(prior, Model)]
    names = list(_NUMERICAL_PACKAGES)
    if any(map(is_torch_module, models)):
        names.append("torch")
    if any(map(is_diffusers_network, models)):
        names.append("diffusers")
    return {name: metadata.version(name) for name in names} | {"python": platform.python_version()}


def describe_provenance(named_priors: dict[str, Prior]) -> dict[str, str]:
    """Return the weight hashes and the versions, as rows of a settings table."""
    hashes = {f"weights SHA-256 of {name}": compute_weights_hash(prior) for name, prior in named_priors.items()}
    versions = {f"version of {name}": version for name, version in get_package_versions(named_priors.values()).items()}
    return {name: digest for name, digest in hashes.items() if digest is not None} | versions


def _iterate_state_bytes(module: Any) -> Iterator[bytes]:
    import torch

    for name, tensor in sorted(module.state_dict().items()):
        if torch.is_tensor(tensor):
            yield f"{name} {tensor.dtype} {tuple(tensor.shape)}".encode()
            values = tensor.dequantize() if tensor.is_quantized else tensor.to_dense()
            yield values.flatten().contiguous().view(torch.uint8).numpy(force=True).tobytes()


def _hash_files(paths: Iterable[PathLike]) -> str | None:
    try:
        return _hash_chunks([Path(path).read_bytes() for path in paths])
    except FileNotFoundError:  # A file that was removed after loading must not prevent saving the result.
        return None


def _hash_chunks(chunks: Iterable[bytes]) -> str | None:
    digest = hashlib.sha256()
    byte_count = 0
    for chunk in chunks:
        digest.update(chunk)
        byte_count += len(chunk)
    return digest.hexdigest() if byte_count else None
