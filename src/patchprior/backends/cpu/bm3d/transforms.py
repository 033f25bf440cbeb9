"""BM3D's 8-point transforms, applied per lane to eight vectors.

They are unnormalized, which saves multiplications. `compute_coefficient_scales` returns the omitted scale factors,
which shrinkage folds into its gains.
"""

import functools
import inspect
import math

import numpy as np

from patchprior._utils.typing import Array
from patchprior.backends.cpu.jit import inline
from patchprior.backends.cpu.simd import (
    LANES,
    Vector,
    concat_high_halves,
    concat_low_halves,
    interleave_high,
    interleave_low,
    load,
    select_even_lanes,
    select_odd_lanes,
    store,
)
from patchprior.backends.denoising_protocol import BLOCK_SIZE, KAISER_BETA

type Vector4 = tuple[Vector, Vector, Vector, Vector]
type Vector8 = tuple[Vector, Vector, Vector, Vector, Vector, Vector, Vector, Vector]

KAISER_WINDOW = np.kaiser(BLOCK_SIZE, KAISER_BETA).astype(np.float32)
"""The aggregation window."""
_SQRT_HALF = math.sqrt(0.5)
_TAN_1 = math.tan(1 * math.pi / 16)
_TAN_2 = math.tan(2 * math.pi / 16)
_TAN_3 = math.tan(3 * math.pi / 16)
_LIFTING_COEFFICIENT = 22 / 128  # The update step that turns the Haar wavelet into bior1.5.


@inline
def load_vector4(array: Array, offset: int, stride: int) -> Vector4:
    """Load four vectors that are `stride` elements apart."""
    return (
        load(array, offset),
        load(array, offset + stride),
        load(array, offset + 2 * stride),
        load(array, offset + 3 * stride),
    )


@inline
def load_vector8(array: Array, offset: int, stride: int) -> Vector8:
    """Load eight vectors that are `stride` elements apart."""
    return load_vector4(array, offset, stride) + load_vector4(array, offset + 4 * stride, stride)


@inline
def store_vector8(array: Array, offset: int, vectors: Vector8) -> None:
    """Store eight consecutive vectors."""
    for k in range(BLOCK_SIZE):
        store(array, offset + k * LANES, vectors[k])


@inline
def compute_dct8(x: Vector8) -> Vector8:
    """Compute the DCT-II by butterflies on the even and odd parts."""
    e0 = x[0] + x[7]
    e1 = x[1] + x[6]
    e2 = x[2] + x[5]
    e3 = x[3] + x[4]
    o0 = x[0] - x[7]
    o1 = x[1] - x[6]
    o2 = x[2] - x[5]
    o3 = x[3] - x[4]
    a = e0 + e3
    b = e1 + e2
    c = e0 - e3
    d = e1 - e2
    p = o1 + o2
    q = o1 - o2
    u0 = o0 + _SQRT_HALF * p
    u1 = o0 + -_SQRT_HALF * p
    v0 = o3 + _SQRT_HALF * q
    v1 = o3 + -_SQRT_HALF * q
    low_frequencies = a + b, u0 + _TAN_1 * v0, c + _TAN_2 * d, u1 - _TAN_3 * v1
    return *low_frequencies, a - b, _TAN_3 * u1 + v1, _TAN_2 * c - d, _TAN_1 * u0 - v0


@inline
def compute_idct8(y: Vector8) -> Vector8:
    """Invert `compute_dct8`, up to a scale factor per coefficient."""
    a = y[0] + y[4]
    b = y[0] - y[4]
    c = y[2] + _TAN_2 * y[6]
    d = _TAN_2 * y[2] - y[6]
    u0 = y[1] + _TAN_1 * y[7]
    v0 = _TAN_1 * y[1] - y[7]
    u1 = y[3] + _TAN_3 * y[5]
    v1 = y[5] - _TAN_3 * y[3]
    p = u0 - u1
    q = v0 - v1
    e0 = a + c
    e1 = b + d
    e2 = b - d
    e3 = a - c
    o0 = u0 + u1
    o1 = _SQRT_HALF * (p + q)
    o2 = _SQRT_HALF * (p - q)
    o3 = v0 + v1
    return e0 + o0, e1 + o1, e2 + o2, e3 + o3, e3 - o3, e2 - o2, e1 - o1, e0 - o0


@inline
def compute_dwt8(x: Vector8) -> Vector8:
    """Compute all three levels of the periodic bior1.5 wavelet transform."""
    s0 = x[0] + x[1]
    s1 = x[2] + x[3]
    s2 = x[4] + x[5]
    s3 = x[6] + x[7]
    d0 = x[0] - x[1]
    d1 = x[2] - x[3]
    d2 = x[4] - x[5]
    d3 = x[6] - x[7]
    left_sum = s0 + s1
    right_sum = s2 + s3
    even = d0 - d2
    odd = d1 - d3
    update = _LIFTING_COEFFICIENT * (even + odd)
    return (
        left_sum + right_sum,
        left_sum - right_sum + 2 * _LIFTING_COEFFICIENT * (odd - even),
        s0 - s1 + update,
        s2 - s3 - update,
        d0,
        d1,
        d2,
        d3,
    )


@inline
def compute_idwt8(y: Vector8) -> Vector8:
    """Invert `compute_dwt8`, up to a scale factor per coefficient."""
    even = y[4] - y[6]
    odd = y[5] - y[7]
    update = _LIFTING_COEFFICIENT / 2 * (even + odd)
    coarse_detail = y[1] - _LIFTING_COEFFICIENT / 2 * (odd - even)
    left_detail = y[2] - update
    right_detail = y[3] + update
    left_sum = y[0] + coarse_detail
    right_sum = y[0] - coarse_detail
    s0 = left_sum + left_detail
    s1 = left_sum - left_detail
    s2 = right_sum + right_detail
    s3 = right_sum - right_detail
    return s0 + y[4], s0 - y[4], s1 + y[5], s1 - y[5], s2 + y[6], s2 - y[6], s3 + y[7], s3 - y[7]


@inline
def apply_forward_transform(x: Vector8, is_wiener: bool) -> Vector8:
    """Apply the DCT in the Wiener stage, and the DWT in the hard-thresholding stage."""
    return compute_dct8(x) if is_wiener else compute_dwt8(x)


@inline
def apply_inverse_transform(y: Vector8, is_wiener: bool) -> Vector8:
    """Invert `apply_forward_transform`, up to a scale factor per coefficient."""
    return compute_idct8(y) if is_wiener else compute_idwt8(y)


def compute_transform_matrices(is_wiener: bool) -> list[Array]:
    """Return the matrices of `apply_forward_transform` and `apply_inverse_transform`."""
    transforms = (compute_dct8, compute_idct8) if is_wiener else (compute_dwt8, compute_idwt8)
    return [np.array(inspect.unwrap(transform)(np.eye(BLOCK_SIZE))) for transform in transforms]


@functools.cache
def compute_coefficient_scales(is_wiener: bool) -> Array:
    """Return each coefficient's variance under unit noise, and its scale factor for the inverse transform.

    The shape is `(2, 8, LANES)`: horizontal frequency, then vertical frequency for each of two blocks.
    """
    matrix, inverse_matrix = compute_transform_matrices(is_wiener)
    scales = np.sum(matrix**2, axis=1), 1 / np.diag(matrix @ inverse_matrix)
    return np.array([np.outer(scale, np.tile(scale, 2)) for scale in scales], np.float32)


@inline
def _interleave_vectors(vectors: Vector8) -> Vector8:
    return (
        interleave_low(vectors[0], vectors[4]),
        interleave_high(vectors[0], vectors[4]),
        interleave_low(vectors[1], vectors[5]),
        interleave_high(vectors[1], vectors[5]),
        interleave_low(vectors[2], vectors[6]),
        interleave_high(vectors[2], vectors[6]),
        interleave_low(vectors[3], vectors[7]),
        interleave_high(vectors[3], vectors[7]),
    )


@inline
def _deinterleave_vectors(vectors: Vector8) -> Vector8:
    return (
        select_even_lanes(vectors[0], vectors[1]),
        select_even_lanes(vectors[2], vectors[3]),
        select_even_lanes(vectors[4], vectors[5]),
        select_even_lanes(vectors[6], vectors[7]),
        select_odd_lanes(vectors[0], vectors[1]),
        select_odd_lanes(vectors[2], vectors[3]),
        select_odd_lanes(vectors[4], vectors[5]),
        select_odd_lanes(vectors[6], vectors[7]),
    )


@inline
def transpose_to_columns(rows: Vector8) -> Vector8:
    """Transpose 8 rows of 16 into 16 columns of 8, two per vector."""
    return _interleave_vectors(_interleave_vectors(_interleave_vectors(rows)))


@inline
def transpose_to_rows(columns: Vector8) -> Vector8:
    """Invert `transpose_to_columns`."""
    return _deinterleave_vectors(_deinterleave_vectors(_deinterleave_vectors(columns)))


@inline
def join_block_pair(columns: Vector8) -> Vector8:
    """Rearrange two blocks of four vectors, with two columns in each, so that a vector has one column of both."""
    return (
        concat_low_halves(columns[0], columns[4]),
        concat_high_halves(columns[0], columns[4]),
        concat_low_halves(columns[1], columns[5]),
        concat_high_halves(columns[1], columns[5]),
        concat_low_halves(columns[2], columns[6]),
        concat_high_halves(columns[2], columns[6]),
        concat_low_halves(columns[3], columns[7]),
        concat_high_halves(columns[3], columns[7]),
    )


@inline
def split_block_pair(columns: Vector8) -> Vector8:
    """Invert `join_block_pair`, whose fourth power is the identity. The compiler merges the shuffles."""
    return join_block_pair(join_block_pair(join_block_pair(columns)))
