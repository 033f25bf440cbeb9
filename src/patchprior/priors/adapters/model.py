"""The adapter from a user-supplied model to `Prior`."""

import copy
import math
import os
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar, Literal

import numpy as np

from patchprior._utils.errors import InputError, PatchpriorError
from patchprior._utils.namespace import get_namespace
from patchprior._utils.typing import Array, Planes
from patchprior._utils.validation import validate_choice, validate_integer, validate_number
from patchprior.backends.onnx.session import OnnxModel
from patchprior.backends.selection import get_array_backend
from patchprior.backends.torch.devices import limit_torch_threads
from patchprior.image.arrays import subsample_values, to_planes
from patchprior.image.color import to_gray
from patchprior.image.tensors import is_tensor
from patchprior.priors.adapters.diffusion import (
    create_diffusion_runner,
    is_diffusers_network,
    is_diffusion_pipeline,
    split_pipeline,
)
from patchprior.priors.adapters.onnx_runner import create_onnx_runner
from patchprior.priors.adapters.runners import ModelRunner, create_function_runner, is_torch_module
from patchprior.priors.adapters.torch_runner import create_torch_runner, find_float_tensor
from patchprior.priors.adapters.validation import validate_model_output, validate_output_convention
from patchprior.priors.base import Prior

# The test image that validates a network and detects its channel counts.
_PROBE_SIZE = 64  # Pixels.
_PROBE_SIGMA = 25 / 255
_MAX_CAUSE_LENGTH = 300  # Characters of the model's exception in an error message.


@dataclass(frozen=True, eq=False)
class Model(Prior):
    """A user-supplied denoiser with its input and output conventions.

    Parameters
    ----------
    model : callable, torch.nn.Module or path-like
        A function of ``(H, W)`` or ``(H, W, C)`` arrays, or a PyTorch module or ONNX file that takes ``(1, C, H, W)``.
        Or the UNet of a diffusion model, or its diffusers pipeline.
    scheduler : diffusers scheduler, optional
        The noise schedule and prediction type of a diffusion model.
    value_range : (float, float), optional
        The black and white levels of its input. Sigma is passed on the same scale. By default ``(0, 1)``, or
        ``(-1, 1)`` for a diffusion model, or ``(0, 255)`` for an ONNX model of uint8.
    output_range : (float, float), optional
        The black and white levels of its output. By default, `value_range`.
    channels : "grey" or "colour", optional
        A grayscale model receives one channel at a time; a color model receives grayscale replicated to RGB.
        By default, the supported channel counts are detected.
    predicts : "image" or "noise"
        Whether the output is the clean image or the residual.
    takes_sigma : bool, optional
        Whether the model takes sigma. By default, inferred from its signature.
    fixed_sigma : float, optional
        The only noise level at which it was trained, in 8-bit intensity units. For another sigma, the image's contrast
        is rescaled to match.
    multiple_of : int
        Images are reflect-padded so that their height and width are multiples of this.
    check_output : bool
        Whether an output that does not preserve the input's local means is an error. Disable it for an untrained
        network.

    Examples
    --------
    >>> prior = patchprior.Model(lambda image: np.minimum(image, 204), value_range=(0, 255))
    >>> prior(np.array([[0.5, 1.0]]), 0.1).round(3)
    array([[0.5, 0.8]])
    """

    model: Any = field(repr=False)
    _: KW_ONLY
    scheduler: Any = field(default=None, repr=False)
    value_range: tuple[float, float] | None = None
    output_range: tuple[float, float] | None = None
    channels: Literal["grey", "colour"] | None = None
    predicts: Literal["image", "noise"] = "image"
    takes_sigma: bool | None = None
    fixed_sigma: float | None = None
    multiple_of: int = 1
    check_output: bool = True

    tile_size: ClassVar = 2048
    margin: ClassVar = 96
    requested_device: ClassVar[str | None] = None  # `to_device` sets it on the copy.

    def __post_init__(self) -> None:
        if is_diffusion_pipeline(self.model):
            unet, scheduler = split_pipeline(self.model)
            vars(self).update(model=unet, scheduler=scheduler if self.scheduler is None else self.scheduler)
        if self.scheduler is not None and self.predicts != "image":
            raise InputError(f"predicts={self.predicts!r} conflicts with scheduler, whose prediction_type applies")
        validate_choice("check_output", self.check_output, (True, False))
        for name, bounds in ("value_range", self.value_range), ("output_range", self.output_range):
            if bounds is not None and (np.shape(bounds) != (2,) or not 0 < bounds[1] - bounds[0] < math.inf):
                raise InputError(f"{name} must be a finite, increasing pair such as (0, 255); got {bounds}")
        validate_choice("channels", self.channels, ("grey", "colour", None))
        validate_choice("predicts", self.predicts, ("image", "noise"))
        validate_integer("multiple_of", self.multiple_of, 1, 1024)
        if self.fixed_sigma is not None:
            validate_number("fixed_sigma", self.fixed_sigma, positive=True)
        _ = self._runner

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if not name.startswith("_")}

    @cached_property
    def _runner(self) -> ModelRunner:
        model = self.model
        if self.scheduler is not None or is_diffusers_network(model):
            return create_diffusion_runner(model, self.scheduler)
        if isinstance(model, str | os.PathLike):
            return create_onnx_runner(OnnxModel(model))
        if isinstance(model, type):
            raise InputError(f"prior is the class {model.__name__}; pass an instance, as in {model.__name__}()")
        if not callable(model):
            raise InputError(f"prior must be a name or a function of (image, sigma); got {type(model).__name__}")
        return create_torch_runner(model) if is_torch_module(model) else create_function_runner(model)

    @cached_property
    def _channel_counts(self) -> list[int]:
        """The supported channel counts, detected by running a network on a test image. Empty means any count."""
        candidate_counts = {"grey": [1], "colour": [3], None: [1, 3] if self._runner.is_batched else []}[self.channels]
        if not self._runner.is_batched:
            return candidate_counts
        ramp = np.add.outer(*[np.linspace(0.1, 0.45, _PROBE_SIZE)] * 2)
        probe = (ramp + np.random.default_rng(0).normal(0, _PROBE_SIGMA, (3, *ramp.shape))).astype(np.float32)
        supported_counts = []
        errors = []
        for channel_count in candidate_counts:
            try:
                self._denoise_at_sigma(probe[:channel_count], (self.fixed_sigma or 25) / 255)
                supported_counts.append(channel_count)
            except InputError as error:
                errors.append(error)
        if not supported_counts:
            # Prefer an output validation error, which is more specific than the model's own exception.
            raise min(errors, key=lambda error: error.__cause__ is not None)
        return supported_counts

    @property
    def receives_sigma(self) -> bool:
        """Whether the model is called with sigma: `takes_sigma`, or else what its signature indicates."""
        return self._runner.takes_sigma if self.takes_sigma is None else self.takes_sigma

    def get_device(self) -> str:
        """Return the device of a PyTorch module, and otherwise ``"cpu"``."""
        prototype = find_float_tensor(self.model) if is_torch_module(self.model) else None
        if prototype is not None and prototype.device.type != "cpu":
            return str(prototype.device)
        return self.requested_device or "cpu"

    def to_device(self, device: str) -> Prior:
        """Return a copy with a copy of the PyTorch module on `device`. Any other model stays on the CPU."""
        if not is_torch_module(self.model):
            return self
        with limit_torch_threads():
            clone = replace(self, model=copy.deepcopy(self.model).to(device))
        vars(clone)["requested_device"] = device
        return clone

    def disable_output_check(self) -> Model:
        """Return a copy for inputs that are not noisy photographs, whose local means a denoiser need not preserve."""
        clone = copy.copy(self)
        vars(clone).update(check_output=False, _runner=self._runner, _channel_counts=self._channel_counts)
        return clone

    def linearize(self, planes: Planes, sigma: float) -> Callable[[Planes], Planes]:
        """Return the first-order Taylor expansion of `denoise_planes` around `planes`, by autograd.

        All but the module's calls is affine, so replacing each call with its own expansion linearizes the whole.
        """
        if (linearize_call := self._runner.linearize) is None:
            raise InputError(f"autograd requires a PyTorch module; got {type(self.model).__name__}")
        expansions: list[Callable[[Planes], Array]] = []
        call_index = 0

        def run_expansion(model_input: Planes, model_sigma: float | None) -> tuple[Array, tuple[int, ...]]:
            nonlocal call_index
            if call_index == len(expansions):
                expansions.append(linearize_call(model_input, model_sigma))
            call_index += 1
            return expansions[call_index - 1](model_input), (1, *model_input.shape)

        linear_model = self.disable_output_check()
        vars(linear_model)["_runner"] = self._runner._replace(run=run_expansion)

        def evaluate_expansion(perturbed_planes: Planes) -> Planes:
            nonlocal call_index
            call_index = 0
            return linear_model.denoise_planes(perturbed_planes, sigma)

        evaluate_expansion(planes)
        return evaluate_expansion

    def select_distinct_planes(self, planes: Planes) -> Planes:
        """Reduce grayscale stored as RGB to one plane only if the model supports one channel."""
        return super().select_distinct_planes(planes) if 1 in self._channel_counts else planes

    def denoise_planes(self, planes: Planes, sigma: float) -> Planes:
        """Run the model, splitting or replicating channels if it does not support their count."""
        if not self._channel_counts or len(planes) in self._channel_counts:
            return self._denoise_at_sigma(planes, sigma)
        concatenate = get_namespace(planes).concatenate
        estimates = [
            self._denoise_at_sigma(plane, sigma)
            if 1 in self._channel_counts
            else to_gray(self._denoise_at_sigma(concatenate([plane] * 3), sigma))[None]
            for plane in planes[:, None]
        ]
        estimate: Planes = concatenate(estimates)
        return estimate

    def _denoise_at_sigma(self, planes: Planes, sigma: float) -> Planes:
        if self.fixed_sigma is None or math.isclose(gain := float(self.fixed_sigma / 255 / sigma), 1):
            return self._run_model(planes, sigma)
        # Centering on 0.5 keeps the rescaled image closest to the training distribution.
        mean: Any = subsample_values(planes).mean()
        estimate: Planes = (self._run_model((planes - mean) * gain + 0.5, gain * sigma) - 0.5) / gain + mean
        return estimate

    def _run_model(self, planes: Planes, sigma: float) -> Planes:
        backend = get_array_backend(planes)
        low, high = self.value_range or self._runner.value_range
        multiple_of = math.lcm(self.multiple_of, self._runner.multiple_of)
        _, height, width = planes.shape
        padded = backend.pad_symmetric(planes, (0, -height % multiple_of), (0, -width % multiple_of))
        model_input = backend.to_device(padded) * float(high - low) + float(low)
        model_sigma = sigma * (high - low) if self.receives_sigma else None
        try:
            output, input_shape = self._runner.run(model_input, model_sigma)
        except PatchpriorError, MemoryError:
            raise
        except Exception as error:
            cause = f"{type(error).__name__}: {' '.join(str(error).split())[:_MAX_CAUSE_LENGTH]}"
            raise InputError(
                f"the prior failed on {len(model_input)} channels of "
                f"{model_input.shape[1]}x{model_input.shape[2]} ({cause}); "
                "set multiple_of, channels or takes_sigma if one of them is the cause"
            ) from error
        validate_model_output(output, input_shape)
        low, high = self.output_range or (low, high)
        output = (output[0] if self._runner.is_batched else to_planes(output))[:, :height, :width]
        estimate: Planes = backend.to_device(output / (high - low))
        estimate = planes - estimate if self.predicts == "noise" else estimate - float(low / (high - low))
        # A scheduler defines the conventions. Callers that pass tensors have checked them on an array.
        if self.check_output and self.scheduler is None and not is_tensor(planes):
            validate_output_convention(planes, estimate, self.predicts)
        return estimate
