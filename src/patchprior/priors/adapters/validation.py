"""Validation of a model's output against its declared conventions."""

import numpy as np

from patchprior._utils.errors import InputError
from patchprior._utils.typing import Array, Planes
from patchprior.image.tensors import is_tensor

_BLOCK_SIZE = 8  # Pixels.
_BLOCKS_PER_AXIS = 32
# In normalized units. Below these, the block means are too small or too uniform to compare.
_MIN_INPUT_RMS = 0.05
_MIN_INPUT_STD = 0.02
_MAX_RMS_RATIO = 4  # A denoiser's ratio is near 1; confusing 0-1 with 0-255 gives 255.
_MIN_IMAGE_CORRELATION = 0.9


def validate_model_output(output: Array, expected_shape: tuple[int, ...]) -> None:
    """Raise `InputError` unless `output` is a finite floating-point array of `expected_shape`.

    The values of a tensor are not read, since that would synchronize with its device.
    """
    if output.shape != expected_shape:
        raise InputError(
            f"the prior returned shape {tuple(output.shape)}, but must preserve the input shape {expected_shape}; "
            "set multiple_of if it rounds sizes, or channels if it changes the channel count"
        )
    if is_tensor(output):
        return
    if output.dtype.kind != "f":
        raise InputError(f"the prior returned {output.dtype}; it must return floats on the scale of value_range")
    if not np.isfinite(output).all():
        raise InputError("the prior returned NaN or infinite values; check its weights and value_range")


def validate_output_convention(model_input: Planes, estimate: Planes, predicts: str) -> None:
    """Raise `InputError` unless `estimate` approximately preserves the local means of `model_input`."""
    input_means = _compute_block_means(model_input)
    output_means = _compute_block_means(estimate)
    input_rms = float(np.sqrt(np.mean(input_means**2)))
    input_std = float(input_means.std())
    if input_rms < _MIN_INPUT_RMS or min(model_input.shape[1:]) < _BLOCK_SIZE or not np.ptp(estimate):
        return
    rms_ratio = float(np.sqrt(np.mean(output_means**2))) / input_rms
    covariance = np.mean((input_means - input_means.mean()) * output_means)
    is_correlated = input_std > _MIN_INPUT_STD and covariance > _MIN_IMAGE_CORRELATION * input_std * output_means.std()
    if rms_ratio < 1 / _MAX_RMS_RATIO and not is_correlated:
        detected_output = "noise" if predicts == "image" else "image"
        raise InputError(
            f"predicts={predicts!r}, but the prior appears to output the {detected_output}; "
            f"set predicts={detected_output!r}, or check_output=False for an untrained network"
        )
    signed_range_error = np.abs(output_means - (2 * input_means - 1)).mean()
    has_signed_range = signed_range_error < 0.1 * np.abs(output_means - input_means).mean()
    if not 1 / _MAX_RMS_RATIO <= rms_ratio <= _MAX_RMS_RATIO or has_signed_range:
        raise InputError(
            f"the prior returned the range {estimate.min():.3g} to {estimate.max():.3g} for an input of "
            f"{model_input.min():.3g} to {model_input.max():.3g}; set value_range, such as (0, 255) or (-1, 1), "
            "and output_range if the two differ, or check_output=False for an untrained network"
        )


def _compute_block_means(planes: Planes) -> Array:
    """Return the means of a regular grid of blocks."""
    blocks = np.lib.stride_tricks.sliding_window_view(
        planes, np.minimum(planes.shape[1:], _BLOCK_SIZE).tolist(), (1, 2)
    )
    row_stride, column_stride = (max(length // _BLOCKS_PER_AXIS, _BLOCK_SIZE) for length in planes.shape[1:])
    return np.asarray(blocks[:, ::row_stride, ::column_stride].mean(axis=(3, 4), dtype=float))
