"""The primal-dual iteration of total variation denoising."""

import triton
import triton.language as tl

from patchprior.backends.torch.kernel_protocol import TotalVariationVariables
from patchprior.backends.torch.triton.common import compute_coordinates, count_programs, launch_kernel, load_differences
from patchprior.backends.tv_protocol import MIN_NORM, NEWTON_STEP_COUNT

_MIN_NORM = tl.constexpr(MIN_NORM)
_NEWTON_STEP_COUNT = tl.constexpr(NEWTON_STEP_COUNT)


def run_tv_iteration(
    variables: TotalVariationVariables, weight: float, primal_step: float, dual_step: float, momentum: float
) -> None:
    """Run one kernel for the dual variable, and one for the primal variable."""
    channel_count, height, width = variables.noisy.shape
    program_count = count_programs(height * width)
    dual_arguments = variables.extrapolated, variables.dual, height, width, dual_step, weight / 2, channel_count
    launch_kernel(_update_dual, (program_count,), *dual_arguments)
    primal_arguments = *variables, height, width, primal_step / (1 + primal_step), momentum
    launch_kernel(_update_primal, (program_count, channel_count), *primal_arguments)


@triton.jit
def _ascend_dual(extrapolated, dual, channel, channel_count, step, index, y, x, mask, height, width):
    """Return one channel's four components after a gradient step, and the norms of the positive and negative ones."""
    right, down, left, up = load_differences(extrapolated + channel * height * width, y, x, height, width)
    pointers = dual + channel * height * width + index
    direction_stride = channel_count * height * width
    components = (
        tl.load(pointers, mask, 0.0) + right * step,
        tl.load(pointers + direction_stride, mask, 0.0) + down * step,
        tl.load(pointers + 2 * direction_stride, mask, 0.0) + left * step,
        tl.load(pointers + 3 * direction_stride, mask, 0.0) + up * step,
    )
    positive_sum = tl.zeros(index.shape, tl.float32)
    negative_sum = tl.zeros(index.shape, tl.float32)
    for direction in tl.static_range(4):
        positive_sum += tl.maximum(components[direction], 0.0) * components[direction]
        negative_sum += tl.minimum(components[direction], 0.0) * components[direction]
    return components, tl.sqrt(positive_sum), tl.sqrt(negative_sum)


@triton.jit
def _compute_channel_radius(positive_norm, negative_norm, multiplier):
    """Return the radius to which a channel's two norms are clipped, and the derivative of its negated logarithm."""
    single_radius = tl.maximum(positive_norm, negative_norm) / multiplier
    joint_radius = (positive_norm + negative_norm) / (multiplier + 1.0)
    log_derivative = 1.0 / tl.where(single_radius > joint_radius, multiplier, multiplier + 1.0)
    return tl.maximum(single_radius, joint_radius), log_derivative


@triton.jit
def _update_dual(extrapolated, dual, height, width, step, max_norm, channel_count):
    """Ascend, and project onto `sum over channels of max(|p+|, |p-|)^2 <= max_norm^2` by Newton's method."""
    index, y, x, mask = compute_coordinates(tl.program_id(0), height, width)
    multiplier = tl.full(index.shape, 1.0, tl.float32)
    scale = multiplier
    if channel_count > 1:
        multiplier_step = tl.zeros(index.shape, tl.float32)
        for _newton_step in range(_NEWTON_STEP_COUNT + 1):
            multiplier += multiplier_step
            squared_norm = tl.full(index.shape, _MIN_NORM, tl.float32)
            derivative = squared_norm
            for channel in range(channel_count):
                _, positive_norm, negative_norm = _ascend_dual(
                    extrapolated, dual, channel, channel_count, step, index, y, x, mask, height, width
                )
                radius, log_derivative = _compute_channel_radius(positive_norm, negative_norm, multiplier)
                squared_norm += radius * radius
                derivative += radius * radius * log_derivative
            scale = tl.maximum(tl.sqrt(squared_norm) / max_norm, 1.0)
            multiplier_step = (scale - 1.0) * squared_norm / derivative
    for channel in range(channel_count):
        components, positive_norm, negative_norm = _ascend_dual(
            extrapolated, dual, channel, channel_count, step, index, y, x, mask, height, width
        )
        radius = _compute_channel_radius(positive_norm, negative_norm, multiplier)[0] / scale
        radius = tl.maximum(tl.where(channel_count > 1, radius, max_norm), _MIN_NORM)
        for direction in tl.static_range(4):
            norm = tl.where(components[direction] > 0, positive_norm, negative_norm)
            pointers = dual + (channel + channel_count * direction) * height * width + index
            tl.store(pointers, components[direction] * (radius / tl.maximum(norm, radius)), mask)


@triton.jit
def _update_primal(noisy, estimate, extrapolated, dual, height, width, step_fraction, momentum):
    index, y, x, mask = compute_coordinates(tl.program_id(0), height, width)
    index += tl.program_id(1) * height * width
    direction_stride = tl.num_programs(1) * height * width
    right = dual + index
    down = right + direction_stride
    left = down + direction_stride
    up = left + direction_stride
    outflow = tl.load(right, mask, 0.0) + tl.load(down, mask, 0.0) + tl.load(left, mask, 0.0) + tl.load(up, mask, 0.0)
    horizontal_inflow = tl.load(right - 1, mask & (x > 0), 0.0) + tl.load(left + 1, mask & (x < width - 1), 0.0)
    vertical_inflow = tl.load(down - width, mask & (y > 0), 0.0) + tl.load(up + width, mask & (y < height - 1), 0.0)
    previous = tl.load(estimate + index, mask, 0.0)
    divergence = outflow - horizontal_inflow - vertical_inflow
    change = (tl.load(noisy + index, mask, 0.0) - previous + divergence) * step_fraction
    tl.store(estimate + index, previous + change, mask)
    tl.store(extrapolated + index, previous + change * (1.0 + momentum), mask)
