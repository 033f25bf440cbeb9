"""The base class of the priors that run on any backend."""

import copy
import dataclasses
import functools
from collections.abc import Callable
from typing import Any, Self, cast

from patchprior._utils.typing import Planes
from patchprior.backends.array_protocol import DeviceArray
from patchprior.backends.selection import get_array_backend, get_device_backend
from patchprior.image.arrays import subsample_values
from patchprior.image.color import to_opponent
from patchprior.image.tensors import is_tensor
from patchprior.noise.estimation import compute_noise_fraction
from patchprior.priors.base import Prior

MAX_DEVICE_TILE_SIZE = 4096
"""In pixels. It bounds the device memory of a prior that needs no tiles on the CPU."""


class DevicePrior(Prior):
    """A dataclass with the field `device`, whose code is written for the arrays of any backend."""

    device: str
    _noise_fraction: float | None = None

    @property
    def has_device_support(self) -> bool:
        """Whether these settings can run on a PyTorch device."""
        return True

    def get_device(self) -> str:
        """Return `device`."""
        return str(self.device)

    def to_device(self, device: str) -> Self:
        """Return a copy that runs on `device`."""
        return cast("Self", dataclasses.replace(cast("Any", self), device=device))

    def get_tile_size(self) -> int | None:
        """Return `tile_size`, which is never None on a PyTorch device."""
        return self.tile_size or (None if self.get_device() == "cpu" else MAX_DEVICE_TILE_SIZE)

    def specialize(self, planes: Planes, sigma: float) -> Prior:
        """Fix the noise fraction at that of the luma of `planes`."""
        luma = to_opponent(planes)[0] if len(planes) == 3 else planes
        return self.with_noise_fraction(compute_noise_fraction(luma, sigma))

    def with_noise_fraction(self, noise_fraction: float | None) -> Self:
        """Return a copy whose `measure_noise_fraction` returns `noise_fraction`, unless that is None."""
        clone = copy.copy(self)
        vars(clone)["_noise_fraction"] = noise_fraction
        return clone

    def measure_noise_fraction(self, noisy: DeviceArray, sigma: float) -> float:
        """Return `sigma` over the standard deviation of `noisy`, of which it copies a sample to the host."""
        if self._noise_fraction is not None:
            return self._noise_fraction
        return compute_noise_fraction(get_array_backend(noisy).to_host(subsample_values(noisy)), sigma)


def call_on_device(device: str, function: Callable[[DeviceArray], DeviceArray], planes: DeviceArray) -> DeviceArray:
    """Apply `function` to `planes` on `device`. A NumPy array is copied there and back; a tensor stays there."""
    backend = get_device_backend(device)
    with backend.activate():
        result = function(backend.to_device(planes))
        return result if is_tensor(planes) else backend.to_host(result)


def run_on_device[F: Callable[..., Any]](method: F) -> F:
    """Decorate a method of `DevicePrior` whose first argument is planes with `call_on_device`."""

    @functools.wraps(method)
    def call_method(prior: DevicePrior, planes: DeviceArray, *arguments: Any, **options: Any) -> DeviceArray:
        if is_tensor(planes):  # The caller has activated the tensor's backend.
            return method(prior, planes.contiguous(), *arguments, **options)
        return call_on_device(prior.get_device(), lambda array: method(prior, array, *arguments, **options), planes)

    return cast("F", call_method)
