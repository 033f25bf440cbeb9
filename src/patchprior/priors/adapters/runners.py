"""The calling convention that functions, PyTorch modules, diffusion models and ONNX models share."""

import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from patchprior._utils.typing import Array, Planes
from patchprior.image.arrays import from_planes
from patchprior.priors.adapters.signatures import find_sigma_parameter


class ModelRunner(NamedTuple):
    """A model as a function of planes and sigma."""

    run: Callable[[Planes, float | None], tuple[Array, tuple[int, ...]]]
    """Returns the model's output, and the shape of its input."""
    takes_sigma: bool
    is_batched: bool
    """Whether the output is `(1, C, H, W)`."""
    value_range: tuple[float, float] = (0.0, 1.0)
    """The default black and white levels of its input."""
    multiple_of: int = 1
    """The divisor of the height and width that its architecture requires."""
    linearize: Callable[[Planes, float | None], Callable[[Planes], Array]] | None = None
    """Returns the first-order Taylor expansion of the output around the given planes, by autograd."""


def is_torch_module(model: object) -> bool:
    """Return whether `model` is a `torch.nn.Module`, without importing PyTorch."""
    return "torch" in sys.modules and isinstance(model, sys.modules["torch"].nn.Module)


def create_function_runner(function: Callable[..., Any]) -> ModelRunner:
    """Wrap a function of `(H, W)` or `(H, W, C)` arrays."""
    sigma_parameter = find_sigma_parameter(function, accept_default=True)

    def run_model(planes: Planes, sigma: float | None) -> tuple[Array, tuple[int, ...]]:
        image = from_planes(planes).copy()  # The function may modify its input.
        return np.asarray(sigma_parameter.call_model(function, image, sigma)), image.shape

    return ModelRunner(run_model, sigma_parameter.is_present, is_batched=False)
