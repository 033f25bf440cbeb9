"""SIMD primitives for kernels: vectors of 16 float32 or int32 lanes, with the arithmetic operators.

A scalar operand is broadcast and cast to the vector's type, so a literal `0.5` does not promote to float64.
The body of each primitive is its NumPy reference implementation; compiled code uses the emitter in `llvm`.
"""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from numba.core import types

from patchprior._utils.typing import Array
from patchprior.backends.cpu import llvm
from patchprior.backends.cpu.jit import inline
from patchprior.backends.cpu.llvm import FLOAT_VECTOR, INT_VECTOR, VectorType, infer_vector_type, register_primitive

type Vector = Any  # `llvm.VectorType`, which exists only in compiled code.

LANES = llvm.LANES
HALF_LANES = LANES // 2
_ONE_BITS = 0x3F800000  # The IEEE 754 encoding of float32 1.0.
_LANE_INDICES = np.arange(LANES, dtype=np.float32)


def _infer_load_type(array: Any, *_: Any) -> Any:
    return VectorType(array.dtype)


@register_primitive(_infer_load_type, llvm.emit_load)
def load(array: Array, *index: int) -> Vector:
    """Load 16 consecutive elements along the last axis, starting at `index`."""
    return np.array(array[index[:-1]][index[-1] :][:LANES])


@register_primitive(types.none, llvm.emit_store)
def store(array: Array, *index_then_value: Any) -> None:
    """Store 16 consecutive elements along the last axis."""
    *outer_index, column, value = index_then_value
    array[*outer_index, column : column + LANES] = value


@register_primitive(_infer_load_type, llvm.emit_load_block)
def load_block(array: Array, start: int, pitch: int) -> Vector:
    """Load a 4x4 block, whose rows are `pitch` elements apart in a 1-D array."""
    return np.concatenate([array[start + row * pitch :][:4] for row in range(4)])


@register_primitive(types.none, llvm.emit_accumulate_block)
def accumulate_block(array: Array, start: int, pitch: int, value: Vector) -> None:
    """Add `value` to a 4x4 block of floats, which is addressed as in `load_block`."""
    for row in range(4):
        array[start + row * pitch :][:4] += value[4 * row : 4 * row + 4]


@register_primitive(types.none, llvm.emit_prefetch)
def prefetch(array: Array, *index: int) -> None:
    """Prefetch the vector at `index` into the cache."""


@register_primitive(types.UniTuple(FLOAT_VECTOR, 4), llvm.emit_gather_quads)
def gather_quads(array: Array, base: int, offsets: Vector) -> tuple[Vector, Vector, Vector, Vector]:
    """Load four consecutive elements of a 1-D array per lane, starting at `base + offsets`."""
    index = base + offsets
    return array[index], array[index + 1], array[index + 2], array[index + 3]


@register_primitive(llvm.infer_splat_type, lambda call: call.get_vector_argument(0, call.signature.return_type))
def splat(scalar: float | np.float32) -> Vector:
    """Broadcast `scalar` to every lane."""
    return np.full(LANES, scalar, np.int32 if isinstance(scalar, int | np.integer) else np.float32)


@register_primitive(
    lambda _, *operands: infer_vector_type(*operands) or llvm.infer_splat_type(operands[0]), llvm.emit_select
)
def where(mask: Vector, if_true: Vector | float, if_false: Vector | float) -> Vector:
    """Select between two operands per lane."""
    return np.where(mask, if_true, if_false)


@register_primitive(infer_vector_type, llvm.make_min_max_emitter("<"))
def minimum(a: Vector, b: Vector | float) -> Vector:
    """Return the per-lane minimum, or `b` if either is NaN."""
    return np.where(a < b, a, b)


@register_primitive(infer_vector_type, llvm.make_min_max_emitter(">"))
def maximum(a: Vector, b: Vector | float) -> Vector:
    """Return the per-lane maximum, or `b` if either is NaN."""
    return np.where(a > b, a, b)


@register_primitive(FLOAT_VECTOR, llvm.make_elementwise_emitter("sqrt"))
def sqrt(a: Vector) -> Vector:
    """Return the per-lane square root."""
    return np.asarray(np.sqrt(a))


@register_primitive(FLOAT_VECTOR, llvm.make_elementwise_emitter("floor"))
def floor(a: Vector) -> Vector:
    """Round toward negative infinity."""
    return np.asarray(np.floor(a))


@register_primitive(INT_VECTOR, llvm.make_cast_emitter("fptosi"))
def to_int(a: Vector) -> Vector:
    """Convert to int32, truncating toward zero."""
    return a.astype(np.int32)


@register_primitive(INT_VECTOR, llvm.make_cast_emitter("bitcast"))
def to_bits(a: Vector) -> Vector:
    """Reinterpret float32 lanes as int32."""
    return a.view(np.int32)


@register_primitive(FLOAT_VECTOR, llvm.make_cast_emitter("bitcast"))
def from_bits(a: Vector) -> Vector:
    """Reinterpret int32 lanes as float32."""
    return a.view(np.float32)


@register_primitive(types.float32, llvm.emit_reduce_sum)
def reduce_sum(a: Vector) -> float:
    """Return the sum of the lanes."""
    return float(a.sum())


@register_primitive(types.boolean, llvm.make_reduction_emitter("or"))
def reduce_any(mask: Vector) -> bool:
    """Return whether any lane is true."""
    return bool(mask.any())


@register_primitive(types.int32, llvm.make_reduction_emitter("smin"))
def reduce_min(integers: Vector) -> int:
    """Return the minimum of the int32 lanes."""
    return int(integers.min())


@register_primitive(types.int64, llvm.emit_pack_mask_bits)
def pack_mask_bits(mask: Vector) -> int:
    """Return a mask as an integer, with lane 0 in its lowest bit."""
    return int(np.sum(mask << np.arange(LANES)))


@register_primitive(FLOAT_VECTOR, llvm.emit_sum_trailing_lanes)
def sum_trailing_lanes(previous: Vector, current: Vector, count: int) -> Vector:
    """Add to each lane the preceding `count - 1` lanes, continuing into `previous`. `count` is a literal."""
    return np.convolve(np.concatenate([previous, current]), np.ones(count, np.float32))[LANES : 2 * LANES]


@register_primitive(lambda count: types.UniTuple(FLOAT_VECTOR, count.literal_value), llvm.emit_create_window)
def create_window(count: int) -> tuple[Vector, ...]:
    """Return the initial state of a sliding sum over `count` vectors. `count` is a literal."""
    return (splat(0.0),) * count


@register_primitive(lambda window, *_: window, llvm.emit_slide_window)
def slide_window(window: tuple[Vector, ...], value: Vector, gain: float | np.float32) -> tuple[Vector, ...]:
    """Push `gain * value`. Item `k` is the sum of the last `k + 1` values, with no accumulated rounding error."""
    return gain * value, *(partial_sum + gain * value for partial_sum in window[:-1])


def make_shuffle(pattern: Iterable[int]) -> Callable[[Vector, Vector], Vector]:
    """Return the primitive that selects the lanes `pattern` from the concatenation of its two arguments."""
    lanes = list(pattern)

    @register_primitive(infer_vector_type, lambda call: call.emit_shuffle(call.values[0], call.values[1], lanes))
    def shuffle_lanes(a: Vector, b: Vector) -> Vector:
        return np.concatenate([a, b])[lanes]

    return shuffle_lanes


select_even_lanes = make_shuffle(range(0, 2 * LANES, 2))
select_odd_lanes = make_shuffle(range(1, 2 * LANES, 2))
interleave_low = make_shuffle(lane // 2 + lane % 2 * LANES for lane in range(LANES))
interleave_high = make_shuffle(HALF_LANES + lane // 2 + lane % 2 * LANES for lane in range(LANES))
concat_low_halves = make_shuffle([*range(HALF_LANES), *range(LANES, LANES + HALF_LANES)])
concat_high_halves = make_shuffle([*range(HALF_LANES, LANES), *range(LANES + HALF_LANES, 2 * LANES)])
concat_middle_halves = make_shuffle(range(HALF_LANES, LANES + HALF_LANES))


@inline
def iota(first: int) -> Vector:
    """Return `first, first + 1, ...` as floats."""
    return load(_LANE_INDICES, 0) + first


@inline
def accumulate_vector(array: Array, plane: int, row: int, column: int, value: Vector) -> None:
    """Add `value` to the vector at an index of a 3-D array."""
    store(array, plane, row, column, load(array, plane, row, column) + value)


@inline
def clamp(a: Vector, minimum_value: float, maximum_value: float) -> Vector:
    """Clamp each lane to `[minimum_value, maximum_value]`."""
    return minimum(maximum(a, minimum_value), maximum_value)


@inline
def exp2(exponent: Vector) -> Vector:
    """Approximate `2 ** exponent` within 0.7%. `exponent` is clamped to [-60, 0], which avoids denormals.

    The bit pattern of a float approximates its logarithm (Schraudolph 1999); a quadratic in the mantissa corrects it.
    """
    bits = to_int(clamp(exponent * 2.0**23 + _ONE_BITS, _ONE_BITS - 60.0 * 2**23, _ONE_BITS))
    mantissa = from_bits(bits & 0x7FFFFF | _ONE_BITS)
    return from_bits(bits) * (1.46875 + mantissa * (0.234375 * mantissa - 0.703125))
