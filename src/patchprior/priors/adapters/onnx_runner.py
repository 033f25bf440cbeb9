"""Evaluation of an ONNX denoiser in its own layout, dtype and static sizes."""

from collections.abc import Callable

import numpy as np

from patchprior._utils.errors import InputError
from patchprior._utils.typing import Array, Planes
from patchprior.backends.onnx.session import OnnxModel
from patchprior.image.axes import MAX_SAMPLE_COUNT
from patchprior.image.normalization import UINT8_MAX, saturate_to_dtype
from patchprior.priors.adapters.runners import ModelRunner

_ONNX_TYPES = {"tensor(double)": np.float64, "tensor(float16)": np.float16, "tensor(uint8)": np.uint8}
_MAX_WINDOW_HALO = 32  # Pixels.

type DeclaredShape = list[int | str | None]


def create_onnx_runner(model: OnnxModel) -> ModelRunner:
    """Wrap a model of one NCHW or NHWC image, and optionally sigma."""
    image_input, *sigma_inputs = model.session.get_inputs()
    if len(sigma_inputs) > 1 or len(image_input.shape) not in (0, 4):
        raise InputError(
            "an ONNX model must take one (N, C, H, W) or (N, H, W, C) image and optionally sigma; "
            f"got the input shapes {[node.shape for node in (image_input, *sigma_inputs)]}"
        )
    declared_shape = image_input.shape or [None] * 4
    channel_axis = 3 if _is_channels_last(declared_shape) else 1
    batch_size, *spatial_sizes = (size for axis, size in enumerate(declared_shape) if axis != channel_axis)
    batch_size = batch_size if isinstance(batch_size, int) else 1
    fixed_sizes = {axis: size for axis, size in enumerate(spatial_sizes, 2) if isinstance(size, int)}

    def run_session(batch: Array, sigma: float | None) -> Array:
        model_input = np.moveaxis(batch.repeat(batch_size, 0), 1, channel_axis)
        inputs = {image_input.name: _cast_input(model_input, image_input.type)}
        map_shape = [1 if axis == channel_axis else size for axis, size in enumerate(model_input.shape)]
        for sigma_input in sigma_inputs:
            default_shape = map_shape if len(sigma_input.shape) == 4 else [batch_size, 1, 1]
            shape = [
                size if isinstance(size, int) else default_size
                for size, default_size in zip(sigma_input.shape, default_shape, strict=False)
            ]
            inputs[sigma_input.name] = _cast_input(np.full(shape, sigma, float), sigma_input.type)
        output = model.run(inputs)
        output = output.astype(np.float32) if output.dtype == np.uint8 else output
        return np.moveaxis(output[:1], channel_axis, 1) if output.ndim == 4 else output

    def run_model(planes: Planes, sigma: float | None) -> tuple[Array, tuple[int, ...]]:
        output = _run_sliding_windows(lambda batch: run_session(batch, sigma), planes[None], fixed_sizes)
        return output, (1, *planes.shape)

    white_level = UINT8_MAX if _ONNX_TYPES.get(image_input.type) is np.uint8 else 1.0
    return ModelRunner(run_model, bool(sigma_inputs), is_batched=True, value_range=(0.0, white_level))


def _is_channels_last(shape: DeclaredShape) -> bool:
    def is_channel_axis(size: int | str | None) -> bool:
        return size <= MAX_SAMPLE_COUNT if isinstance(size, int) else str(size).lower() in ("c", "channel", "channels")

    return is_channel_axis(shape[3]) and not is_channel_axis(shape[1])


def _cast_input(values: Array, onnx_type: str) -> Array:
    """Convert `values` to `onnx_type`. An integer type rounds and clips them in place."""
    dtype = np.dtype(_ONNX_TYPES.get(onnx_type, np.float32))
    return saturate_to_dtype(values, dtype).astype(dtype, order="C")


def _run_sliding_windows(run_batch: Callable[[Array], Array], batch: Array, fixed_sizes: dict[int, int]) -> Array:
    """Run a model with static input sizes, keyed by axis, on overlapping windows of the reflect-padded image."""
    if not fixed_sizes:
        return run_batch(batch)
    (axis, window_size), *remaining_sizes = fixed_sizes.items()
    length = batch.shape[axis]
    halo = 0 if length <= window_size else min(window_size // 4, _MAX_WINDOW_HALO)
    padded_indices = np.pad(np.arange(length), (halo, window_size), "symmetric")
    outputs = []
    for start in range(0, length, window_size - 2 * halo):
        window = batch.take(padded_indices[start : start + window_size], axis)
        output = _run_sliding_windows(run_batch, window, dict(remaining_sizes))
        outputs.append(output.take(range(halo, min(window_size - halo, halo + length - start)), axis))
    return np.concatenate(outputs, axis)
