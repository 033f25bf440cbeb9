"""Selection of the device on which each prior runs."""

from collections.abc import Collection, Mapping
from typing import Any

from patchprior._utils.errors import emit_warning
from patchprior.backends.torch.devices import require_available_device
from patchprior.image.tensors import is_tensor
from patchprior.priors.adapters.model import Model
from patchprior.priors.adapters.runners import is_torch_module
from patchprior.priors.base import Prior
from patchprior.priors.device_prior import DevicePrior


def supports_device(prior: Prior) -> bool:
    """Return whether `prior` can run on a PyTorch device."""
    if isinstance(prior, Model):
        return is_torch_module(prior.model)
    if isinstance(prior, DevicePrior):
        return prior.has_device_support
    return type(prior).to_device is not Prior.to_device


def find_accelerator(images: object) -> str | None:
    """Return the device of a tensor, or of the first tensor in a list, tuple or mapping, unless it is the CPU."""
    if isinstance(images, Mapping):
        images = list(images.values())
    tensor: Any = next(filter(is_tensor, images if isinstance(images, list | tuple) else [images]), None)
    return None if tensor is None or tensor.device.type == "cpu" else str(tensor.device)


def move_to_device(priors: Collection[Prior], device: str | None, images: object = None) -> list[Prior]:
    """Return `priors` on `device`. One warning names those that do not support it, which stay on the CPU.

    Without `device`, the priors on the CPU follow the tensors in `images`, but a PyTorch module keeps its device.
    """
    follows_tensor = device is None
    target_device = find_accelerator(images) if follows_tensor else str(device)
    if target_device is None:
        return list(priors)
    require_available_device(target_device)
    unsupported_names = dict.fromkeys(_describe_prior(prior) for prior in priors if not supports_device(prior))
    if unsupported_names and target_device != "cpu":
        emit_warning(
            f"the device {target_device!r} is not supported by {', '.join(unsupported_names)}, which will run on the "
            "CPU; pass device='cpu' to select that explicitly"
        )

    def is_movable(prior: Prior) -> bool:
        has_own_device = isinstance(prior, Model) or prior.get_device() != "cpu"
        return supports_device(prior) and not (follows_tensor and has_own_device)

    return [prior.to_device(target_device) if is_movable(prior) else prior for prior in priors]


def _describe_prior(prior: Prior) -> str:
    if isinstance(prior, Model):
        return "a model that is not a PyTorch module"
    return f"{type(prior).__name__}{' with these settings' if isinstance(prior, DevicePrior) else ''}"
