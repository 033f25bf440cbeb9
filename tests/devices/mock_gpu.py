"""A stand-in for a GPU: the meta device, whose tensors have no values, with the Triton kernels' launches recorded."""

import contextlib
from unittest import mock

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from triton import JITFunction
from triton.backends.compiler import GPUTarget
from triton.runtime import driver

from patchprior.backends.torch import triton as triton_kernels
from patchprior.backends.torch.backend import get_torch_backend

HOPPER = GPUTarget("cuda", 90, 32)
HOPPER_SHARED_MEMORY = 227 * 1024  # Bytes per thread block.
_run_kernel = JITFunction.run


@contextlib.contextmanager
def record_launches():
    """Give the meta device the Triton kernels, and yield a list that receives each launch instead of running it."""
    launches = []

    def record_launch(kernel, *arguments, grid, warmup, **options):
        launches.append((kernel, grid, arguments, options))

    backend = get_torch_backend(torch.device("meta"))
    with mock.patch.object(backend, "kernels", triton_kernels), mock.patch.object(JITFunction, "run", record_launch):
        yield launches


def compile_launches(launches):
    """Return the distinct kernels that `launches` need on Hopper, compiled as Triton's launcher specializes them."""
    hopper_driver = mock.Mock(get_current_target=lambda: HOPPER, get_current_device=lambda: "mock")
    with mock.patch.object(type(driver), "active", hopper_driver), mock.patch.object(JITFunction, "run", _run_kernel):
        compiled = [kernel.warmup(*arguments, grid=grid, **options) for kernel, grid, arguments, options in launches]
    return list({kernel.hash: kernel for kernel in compiled}.values())


class OperatorRecorder(TorchDispatchMode):
    """Records each PyTorch operator, and separately those that touch a tensor in host memory."""

    def __init__(self):
        super().__init__()
        self.operators = []
        self.host_operators = []

    def __torch_dispatch__(self, operator, types, arguments=(), options=None):
        result = operator(*arguments, **options or {})
        self.operators.append((operator, arguments, options or {}, result))
        tensors = [leaf for leaf in tree_leaves((arguments, options, result)) if isinstance(leaf, torch.Tensor)]
        if any(tensor.device.type == "cpu" for tensor in tensors):
            self.host_operators.append(operator)
        return result


def capture_operators(function, inputs):
    """Emulate `capture_graph`: a replay runs no Python code of `function`, and reuses its tensors and scalars."""
    with OperatorRecorder() as recorder:
        outputs = function(*inputs)

    def replay():
        for operator, arguments, options, result in recorder.operators:
            new_result = operator(*arguments, **options)
            if isinstance(result, torch.Tensor) and not result.is_set_to(new_result):
                result.copy_(new_result)

    return replay, outputs
