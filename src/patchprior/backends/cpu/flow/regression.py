"""Local least-squares regression of a denoiser's change on three band-pass images.

Regressor `i` is `blurred[i] - image`, and the response is `denoised - image`. Channel `c` of `C` has the moment or
coefficient `k` in plane `k * C + c`.
"""

from functools import partial

from patchprior._utils.parallelism import map_row_bands
from patchprior._utils.typing import Array
from patchprior.backends.cpu.jit import inline, kernel
from patchprior.backends.cpu.memory import aligned_empty
from patchprior.backends.cpu.padding import MARGIN, compute_padded_width, replicate_edges
from patchprior.backends.cpu.simd import LANES, Vector, load, select_even_lanes, select_odd_lanes, store

REGRESSOR_COUNT = 3
MOMENT_FACTORS = (0, 0), (0, 1), (0, 2), (1, 1), (1, 2), (2, 2), (0, 3), (1, 3), (2, 3)
"""The two factors of each moment: the upper triangle of the Gram matrix, then its right-hand side."""
MOMENT_COUNT = len(MOMENT_FACTORS)


def compute_regression_moments(image: Array, blurred: list[Array], denoised: Array, width: int) -> Array:
    """Return the padded moments, averaged over 2x2 pixels."""
    channel_count, height, _ = image.shape
    moments = aligned_empty(MOMENT_COUNT * channel_count, (height + 1) // 2, compute_padded_width((width + 1) // 2))
    map_row_bands(
        partial(_compute_moment_rows, (image, *blurred, denoised), width, moments), moments.shape[1], 2 * width
    )
    return moments


def solve_regression(moments: Array, ridge: float, energy_floor: float) -> Array:
    """Return the padded coefficients that solve the regularized normal equations at each pixel."""
    coefficients = aligned_empty(len(moments) // MOMENT_COUNT * REGRESSOR_COUNT, *moments.shape[1:])
    _solve_normal_equations(moments, 1 + ridge, energy_floor, coefficients)
    return coefficients


def apply_regression_residual(
    image: Array, blurred: list[Array], denoised: Array, coefficients: Array, width: int, gain: float
) -> Array:
    """Return `image + gain * (response - prediction)`."""
    result = aligned_empty(*image.shape)
    apply_rows = partial(_apply_residual_rows, (image, *blurred, denoised), coefficients, gain, result)
    map_row_bands(apply_rows, image.shape[1], width)
    return result


@inline
def _load_variables(images: tuple[Array, ...], channel: int, y: int, x: int) -> tuple[Vector, Vector, Vector, Vector]:
    """Return the three regressors and the response, from `(image, *blurred, denoised)`."""
    center = load(images[0], channel, y, x)
    return (
        load(images[1], channel, y, x) - center,
        load(images[2], channel, y, x) - center,
        load(images[3], channel, y, x) - center,
        load(images[4], channel, y, x) - center,
    )


@kernel
def _compute_moment_rows(images: tuple[Array, ...], width: int, moments: Array, top: int, bottom: int) -> None:
    channel_count, height, _ = images[0].shape
    for channel in range(channel_count):
        for y in range(top, bottom):
            lower_row = min(2 * y + 1, height - 1)
            for x in range(0, width, 2 * LANES):
                upper_left = _load_variables(images, channel, 2 * y, MARGIN + x)
                upper_right = _load_variables(images, channel, 2 * y, MARGIN + x + LANES)
                lower_left = _load_variables(images, channel, lower_row, MARGIN + x)
                lower_right = _load_variables(images, channel, lower_row, MARGIN + x + LANES)
                for moment in range(MOMENT_COUNT):
                    i, j = MOMENT_FACTORS[moment]
                    left = upper_left[i] * upper_left[j] + lower_left[i] * lower_left[j]
                    right = upper_right[i] * upper_right[j] + lower_right[i] * lower_right[j]
                    mean = 0.25 * (select_even_lanes(left, right) + select_odd_lanes(left, right))
                    store(moments, moment * channel_count + channel, y, MARGIN + x // 2, mean)
            for moment in range(MOMENT_COUNT):
                replicate_edges(moments, moment * channel_count + channel, y, (width + 1) // 2)


@kernel
def _solve_normal_equations(moments: Array, diagonal_factor: float, energy_floor: float, coefficients: Array) -> None:
    """Solve by Gaussian elimination, which needs no pivoting since the Gram matrix is positive definite."""
    plane_stride = len(moments) // MOMENT_COUNT
    for channel in range(plane_stride):
        for y in range(moments.shape[1]):
            for x in range(0, moments.shape[2], LANES):
                gram00 = load(moments, channel, y, x) * diagonal_factor + energy_floor
                gram01 = load(moments, channel + plane_stride, y, x)
                gram02 = load(moments, channel + 2 * plane_stride, y, x)
                gram11 = load(moments, channel + 3 * plane_stride, y, x) * diagonal_factor + energy_floor
                gram12 = load(moments, channel + 4 * plane_stride, y, x)
                gram22 = load(moments, channel + 5 * plane_stride, y, x) * diagonal_factor + energy_floor
                rhs0 = load(moments, channel + 6 * plane_stride, y, x)
                factor10 = gram01 / gram00
                factor20 = gram02 / gram00
                gram11 -= factor10 * gram01
                gram12 -= factor10 * gram02
                factor21 = gram12 / gram11
                gram22 -= factor20 * gram02 + factor21 * gram12
                rhs1 = load(moments, channel + 7 * plane_stride, y, x) - factor10 * rhs0
                rhs2 = load(moments, channel + 8 * plane_stride, y, x) - factor20 * rhs0 - factor21 * rhs1
                solution2 = rhs2 / gram22
                solution1 = rhs1 / gram11 - factor21 * solution2
                store(coefficients, channel, y, x, rhs0 / gram00 - factor10 * solution1 - factor20 * solution2)
                store(coefficients, channel + plane_stride, y, x, solution1)
                store(coefficients, channel + 2 * plane_stride, y, x, solution2)


@kernel
def _apply_residual_rows(
    images: tuple[Array, ...], coefficients: Array, gain: float, result: Array, top: int, bottom: int
) -> None:
    image = images[0]
    for channel in range(len(image)):
        for y in range(top, bottom):
            for x in range(0, image.shape[2], LANES):
                variables = _load_variables(images, channel, y, x)
                residual = variables[REGRESSOR_COUNT]
                for index in range(REGRESSOR_COUNT):
                    residual -= load(coefficients, index * len(image) + channel, y, x) * variables[index]
                store(result, channel, y, x, load(image, channel, y, x) + gain * residual)
