"""Replay of a function's kernels as one CUDA graph, which removes their launch overhead."""

import gc
import threading
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

type TensorFunction = Callable[..., Sequence[Tensor]]

_capture_lock = threading.Lock()  # `torch.cuda.graph` synchronizes the device, which would invalidate another capture.


def capture_graph(function: TensorFunction, inputs: Sequence[Tensor]) -> tuple[Callable[[], None], Sequence[Tensor]]:
    """Return a function that reruns `function(*inputs)`, and the tensors into which it writes the outputs."""
    graph = torch.cuda.CUDAGraph()
    with _capture_lock:
        collects_garbage = gc.isenabled()
        gc.disable()  # Destroying an unreachable graph during the capture would invalidate it.
        try:
            stream = torch.cuda.Stream()  # type: ignore[no-untyped-call]
            with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
                outputs = function(*inputs)
        finally:
            if collects_garbage:
                gc.enable()
    return graph.replay, outputs


class GraphedFunction:
    """A pure function of tensors and floats. The first call runs it and captures it; later calls replay it."""

    def __init__(self, function: TensorFunction, device: torch.device) -> None:
        self._function = function
        self._device = device
        self._inputs: list[Tensor] = []
        self._outputs: Sequence[Tensor] = ()
        self._replay: Callable[[], None] | None = None

    def __call__(self, *arguments: Tensor | float) -> Sequence[Tensor]:
        """Return new tensors. `function` receives each float as a scalar tensor, so that it can vary between calls."""
        if self._replay is None:
            shapes = [argument.shape if isinstance(argument, Tensor) else () for argument in arguments]
            self._inputs = [torch.empty(shape, dtype=torch.float32, device=self._device) for shape in shapes]
        for static_input, argument in zip(self._inputs, arguments, strict=True):
            if isinstance(argument, Tensor):
                static_input.copy_(argument)
            else:
                static_input.fill_(argument)
        if self._replay is None:
            outputs = self._function(*self._inputs)  # This compiles the kernels and uploads their constants.
            self._replay, self._outputs = capture_graph(self._function, self._inputs)
        else:
            self._replay()
            outputs = self._outputs
        return tuple(output.clone() for output in outputs)
