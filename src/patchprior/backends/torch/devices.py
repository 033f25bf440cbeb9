"""PyTorch, which is optional, and its devices."""

import contextlib
import threading
from collections.abc import Iterator
from typing import TYPE_CHECKING

from patchprior._utils.errors import DeviceMemoryError, InputError
from patchprior._utils.extras import require_extra
from patchprior._utils.fork import has_inherited_torch
from patchprior._utils.parallelism import get_worker_count

if TYPE_CHECKING:
    import torch

_cudnn_lock = threading.RLock()


def require_torch(purpose: str, *extra_modules: str) -> None:
    """Raise `PatchpriorError` unless PyTorch and `extra_modules` are installed."""
    require_extra("torch", purpose, "torch", *extra_modules)


def require_available_device(device: str, *extra_modules: str) -> None:
    """Raise `InputError` if `device` is unavailable. `"cpu"` needs no PyTorch; `"cpu:0"` is PyTorch's CPU device."""
    if device == "cpu":
        return
    require_torch(f"the device {device!r}", *extra_modules)
    import torch

    try:
        requested = torch.device(device)
    except (RuntimeError, TypeError) as error:
        raise InputError(f"unknown device {device!r}; choose cpu, cuda, cuda:1 or another PyTorch device") from error
    accelerator = torch.accelerator.current_accelerator(check_available=True)
    has_same_type = accelerator is not None and accelerator.type == requested.type
    device_count = torch.accelerator.device_count() if has_same_type else 0
    if requested.type != "cpu" and (requested.index or 0) >= device_count:
        raise InputError(
            f"the device {device!r} is absent: PyTorch finds {device_count} of type {requested.type}; use device='cpu'"
        )


@contextlib.contextmanager
def translate_memory_errors() -> Iterator[None]:
    """Raise `DeviceMemoryError` if an accelerator runs out of memory in the block."""
    import torch

    try:
        yield
    except torch.OutOfMemoryError as error:
        raise DeviceMemoryError("the GPU is out of memory") from error


@contextlib.contextmanager
def limit_torch_threads() -> Iterator[None]:
    """Limit PyTorch to `workers` threads for the block, or to one after a fork, where OpenMP would deadlock."""
    import torch

    previous_count = torch.get_num_threads()
    torch.set_num_threads(1 if has_inherited_torch() else min(get_worker_count(), previous_count))
    try:
        yield
    finally:
        torch.set_num_threads(previous_count)


@contextlib.contextmanager
def activate_device(device: torch.device) -> Iterator[None]:
    """Select `device`, turn off autograd and autocast, limit the threads, and translate an out-of-memory error."""
    import torch

    with contextlib.ExitStack() as stack:
        stack.enter_context(limit_torch_threads())
        stack.enter_context(translate_memory_errors())
        stack.enter_context(torch.inference_mode(False))  # Buffers outlive the caller's inference mode.
        stack.enter_context(torch.no_grad())
        if torch.amp.is_autocast_available(device.type):
            stack.enter_context(torch.autocast(device.type, enabled=False))
        if device.type == "cuda":
            stack.enter_context(torch.cuda.device(device))  # Triton launches on the current device.
        yield


@contextlib.contextmanager
def configure_cudnn(device: torch.device, *, deterministic: bool) -> Iterator[None]:
    """Convolve in full float32 on a CUDA `device`, with deterministic algorithms or else with the fastest ones.

    TensorFloat-32 is too coarse for the fixed filters that subtract the local mean. The settings are process-wide, so
    one thread at a time enters the block. `torch.backends.cudnn.flags` raises if the caller has set `fp32_precision`.
    """
    from torch.backends import cudnn

    with contextlib.ExitStack() as stack:

        def override_setting(scope: object, name: str, value: object) -> None:
            stack.callback(setattr, scope, name, getattr(scope, name))
            setattr(scope, name, value)

        if device.type == "cuda":
            stack.enter_context(_cudnn_lock)
            override_setting(cudnn, "deterministic", deterministic)
            override_setting(cudnn, "benchmark", not deterministic)
            # Once `conv` has been set it no longer inherits its precision, so it is set only if it already does not.
            for scope in (cudnn, cudnn.conv):  # type: ignore[attr-defined]
                if cudnn.conv.fp32_precision == "tf32":  # type: ignore[attr-defined]
                    override_setting(scope, "fp32_precision", "ieee")
        yield
