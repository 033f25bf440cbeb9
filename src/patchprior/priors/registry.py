"""Resolution of names, weight files and user-supplied models to `Prior` instances."""

import os
import pkgutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

from patchprior._utils.errors import FileError
from patchprior._utils.paths import PathLike, quote_path
from patchprior._utils.validation import validate_choice, validate_number
from patchprior.backends.onnx.network import read_network_metadata
from patchprior.backends.onnx.session import OnnxModel
from patchprior.backends.torch.devices import require_torch
from patchprior.io.weights import Weights, read_weights
from patchprior.priors.adapters.diffusion import DIFFUSERS_PREFIX, load_diffusion_model
from patchprior.priors.adapters.model import Model
from patchprior.priors.auto import Auto
from patchprior.priors.base import Prior
from patchprior.priors.catalog import LEARNED_PRIOR_NAMES, PRIOR_CATALOG, VOLUME_PRIOR_CATALOG
from patchprior.priors.learned import LearnedPrior
from patchprior.priors.placement import move_to_device

type PriorLike = PathLike | Prior | Callable[..., Any]

_WEIGHT_FILE_SUFFIXES = ".onnx", ".safetensors"


def _import_prior_class(name: str) -> Any:
    return pkgutil.resolve_name(f"patchprior.priors.{(PRIOR_CATALOG | VOLUME_PRIOR_CATALOG)[name].class_path}")


PRIORS: dict[str, Prior] = {name: _import_prior_class(name)(**entry.settings) for name, entry in PRIOR_CATALOG.items()}
VOLUME_PRIORS: dict[str, Prior] = {name: _import_prior_class(name)() for name in VOLUME_PRIOR_CATALOG}
LEARNED_PRIORS: dict[str, type[LearnedPrior]] = {name: _import_prior_class(name) for name in LEARNED_PRIOR_NAMES}


def describe_weights(path: PathLike) -> Weights:
    """Read the provenance of a weight file.

    Parameters
    ----------
    path : path-like
        A ``.safetensors`` or ``.onnx`` file that ``patchprior train`` wrote.

    Returns
    -------
    Weights
        ``prior`` is the prior's name, ``command`` the training command, and ``data`` describes the training set.

    Examples
    --------
    >>> from importlib.resources import files
    >>> patchprior.describe_weights(files("patchprior") / "weights" / "foe.safetensors").prior
    'foe'
    """
    return read_network_metadata(path) if Path(path).suffix.lower() == ".onnx" else read_weights(path)


def load_prior(path: PathLike) -> Prior:
    """Load a prior from a weight file.

    Parameters
    ----------
    path : path-like
        A file that ``patchprior train`` wrote, or any ONNX denoiser.

    Returns
    -------
    Prior
        The built-in prior that the file names, with its weights, or a `Model` for another ONNX file.

    Examples
    --------
    >>> from importlib.resources import files
    >>> type(patchprior.load_prior(files("patchprior") / "weights" / "foe.safetensors")).__name__
    'FieldsOfExperts'
    """
    if Path(path).suffix.lower() == ".onnx" and not {"prior", "format_version"} <= OnnxModel(path).metadata.keys():
        return Model(path)
    match describe_weights(path).prior:
        case "auto":
            return Auto(weights=path)
        case "auto-colour":
            return Auto(colour_weights=path)
        case "auto-blind":
            return Auto(blind_weights=path)
        case name if name in LEARNED_PRIORS:
            return LEARNED_PRIORS[name](weights=path)
        case name:
            raise FileError(f"{quote_path(path)} has prior={name!r}, so it is not the exported weight file of a prior")


def resolve_prior(
    prior: PriorLike, data_range: float | None = None, device: str | None = None, image: object = None
) -> Prior:
    """Return the `Prior` for a name, a weight file or a model, for `data_range` and `device` or that of `image`."""
    if isinstance(prior, str) and prior.startswith(DIFFUSERS_PREFIX):
        unet, scheduler = load_diffusion_model(prior.removeprefix(DIFFUSERS_PREFIX))
        prior = Model(unet, scheduler=scheduler)
    elif isinstance(prior, os.PathLike) or (isinstance(prior, str) and prior.lower().endswith(_WEIGHT_FILE_SUFFIXES)):
        prior = load_prior(prior)
    elif isinstance(prior, str):
        validate_choice("prior", prior, (*PRIORS, *VOLUME_PRIORS))
        prior = (PRIORS | VOLUME_PRIORS)[prior]
    elif not isinstance(prior, Prior):
        prior = Model(prior)
    if data_range is not None:
        validate_number("data_range", data_range, positive=True)
        prior = prior.with_data_range(data_range)
    return move_to_device([prior], device, image)[0]


def as_torch(prior: PriorLike, *, device: str | None = None) -> Any:
    """Wrap a prior in a PyTorch module with the denoiser interface of deepinv.

    Parameters
    ----------
    prior : str, path-like, Prior or callable
        A prior's name, a weight file, a `Prior` or a model.
    device : str, optional
        Where the prior runs. By default, on the device of each input.

    Returns
    -------
    torch.nn.Module
        ``denoiser(x, sigma)`` for ``(N, C, H, W)`` tensors. It is not differentiable: ``backward`` raises.

    Examples
    --------
    >>> import torch
    >>> patchprior.as_torch("tv")(torch.zeros(2, 1, 16, 16), 0.1).shape
    torch.Size([2, 1, 16, 16])
    """
    require_torch("as_torch")
    from patchprior.priors.adapters.torch_denoiser import TorchDenoiser

    return TorchDenoiser(resolve_prior(prior, device=device), follows_input=device is None)
