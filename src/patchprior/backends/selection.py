"""Selection of the backend."""

from typing import Any

import numpy as np

from patchprior._utils.namespace import get_namespace
from patchprior.backends.array_protocol import DeviceArray
from patchprior.backends.cpu.backend import CpuBackend
from patchprior.backends.protocol import Backend

_CPU_BACKEND = CpuBackend()


def get_backend() -> CpuBackend:
    """Return the CPU backend, which also has the operations that no other backend implements."""
    return _CPU_BACKEND


def get_device_backend(device: str) -> Backend[Any]:
    """Return the CPU backend for `"cpu"`, and the PyTorch backend for any other device, including `"cpu:0"`."""
    return _CPU_BACKEND if device == "cpu" else _get_torch_backend(device)


def get_array_backend(array: DeviceArray) -> Backend[Any]:
    """Return the backend to which a device array belongs."""
    return _CPU_BACKEND if get_namespace(array) is np else _get_torch_backend(array.device)


def _get_torch_backend(device: Any) -> Backend[Any]:
    import torch

    from patchprior.backends.torch.backend import get_torch_backend

    return get_torch_backend(torch.device(device))
