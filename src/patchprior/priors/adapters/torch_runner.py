"""Evaluation and linearization of a PyTorch module."""

import contextlib
import itertools
import os
import threading
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from patchprior._utils.typing import Array, Planes
from patchprior.backends.torch.devices import limit_torch_threads, translate_memory_errors
from patchprior.priors.adapters.runners import ModelRunner
from patchprior.priors.adapters.signatures import SigmaParameter, find_sigma_parameter

_state_lock = threading.RLock()


def _reset_state_lock() -> None:
    """Replace the lock in a forked child, where the thread that held it does not exist."""
    global _state_lock
    _state_lock = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_state_lock)


def unwrap_compiled_module(module: Any) -> Any:
    """Return the module that `torch.compile` wraps, or `module` itself."""
    return getattr(module, "_orig_mod", module)


def extract_output_tensor(output: Any) -> Any:
    """Return the first item of a tuple or list, the `sample` of a diffusers output, or `output` itself."""
    return output[0] if isinstance(output, tuple | list) else getattr(output, "sample", output)


def find_float_tensor(module: Any) -> Any:
    """Return the first floating-point parameter or buffer, which gives the module's dtype and device, or None."""
    tensors = itertools.chain(module.parameters(), module.buffers())
    return next((tensor for tensor in tensors if tensor.is_floating_point()), None)


def create_torch_runner(module: Any) -> ModelRunner:
    """Wrap a denoiser of `(1, C, H, W)` tensors."""
    forward = unwrap_compiled_module(module).forward
    schema = getattr(forward, "schema", None)  # A TorchScript method has no signature.
    sigma_parameter = (
        SigmaParameter(len(schema.arguments) > 2) if schema else find_sigma_parameter(forward, accept_default=False)
    )

    def call_module(network: Any, batch: Any, sigma: float | None) -> Any:
        sigma_tensor = None if sigma is None else batch.new_full((), sigma)
        return extract_output_tensor(sigma_parameter.call_model(network, batch, sigma_tensor))

    return wrap_module_call(module, call_module, sigma_parameter.is_present)


def wrap_module_call(
    module: Any, call_module: Callable[[Any, Any, float | None], Any], takes_sigma: bool
) -> ModelRunner:
    """Return a runner of `call_module(module, batch, sigma)`, with `batch` in the module's dtype and on its device."""
    import torch
    from torch.nn.attention import SDPBackend, sdpa_kernel

    def create_batch(planes: Any) -> Any:
        prototype = find_float_tensor(module)
        if torch.is_tensor(planes):
            return planes[None] if prototype is None else planes[None].to(prototype)
        return (torch.empty(0) if prototype is None else prototype).new_tensor(planes[None])

    def run_model(planes: Any, sigma: float | None) -> tuple[Any, tuple[int, ...]]:
        # Copies and casts use OpenMP too.
        with _isolate_state(module), limit_torch_threads(), translate_memory_errors(), torch.no_grad():
            output = call_module(module, create_batch(planes), sigma)
            if torch.is_tensor(planes):
                output = torch.as_tensor(output).to(planes)
            else:
                output = output.float().numpy(force=True) if torch.is_tensor(output) else np.asarray(output)
        return output, (1, *planes.shape)

    def linearize_model(planes: Planes, sigma: float | None) -> Callable[[Planes], Array]:
        # The vector-Jacobian product is linear in the cotangent, so its own backward pass is a Jacobian-vector
        # product. Fused attention and compiled graphs have no second derivative.
        with _isolate_state(module), limit_torch_threads(), torch.enable_grad(), sdpa_kernel(SDPBackend.MATH):
            batch = create_batch(planes).requires_grad_()
            output = call_module(unwrap_compiled_module(module), batch.clone(), sigma)
            cotangent = torch.zeros_like(output, requires_grad=True)
            (gradient,) = torch.autograd.grad(output, batch, cotangent, create_graph=True)

        def evaluate_expansion(perturbed_planes: Planes) -> Array:
            with limit_torch_threads():
                tangent = create_batch(perturbed_planes - planes)
                (change,) = torch.autograd.grad(gradient, cotangent, tangent, retain_graph=True)
                return np.asarray((output.detach().float() + change.float()).numpy(force=True))

        return evaluate_expansion

    return ModelRunner(run_model, takes_sigma, is_batched=True, linearize=linearize_model)


@contextlib.contextmanager
def _isolate_state(module: Any) -> Iterator[None]:
    """Use evaluation mode for the block, and then restore the attributes, such as a solver's warm start."""
    with _state_lock:
        snapshots = [(submodule, submodule.training, dict(vars(submodule))) for submodule in module.modules()]
        try:
            for submodule, _, _ in snapshots:
                submodule.training = False
            yield
        finally:
            for submodule, training, attributes in snapshots:
                for name in vars(submodule).keys() - attributes.keys():
                    del vars(submodule)[name]
                vars(submodule).update(attributes)
                submodule.training = training  # TorchScript stores it outside the attribute dictionary.
