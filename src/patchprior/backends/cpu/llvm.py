"""A SIMD vector type for Numba, and the LLVM IR emitters of the primitives in `simd`.

Each emitter takes a `PrimitiveCall` and returns an LLVM value. The vectors are portable: LLVM splits them on CPUs
with narrower registers.
"""

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from llvmlite import ir
from numba.core import cgutils, types
from numba.core.typing.templates import AbstractTemplate, infer_global, signature
from numba.extending import lower_builtin, models, register_model

LANES = 16
"""Elements per vector: one 512-bit register of float32."""
_INT32 = ir.IntType(32)
_LLVM_ELEMENT_TYPES = {types.float32: ir.FloatType(), types.int32: _INT32, types.boolean: ir.IntType(1)}
_PREFETCH_ARGUMENTS = _INT32(0), _INT32(3), _INT32(1)  # For `llvm.prefetch`: read, maximum locality, data cache.

type Emitter = Callable[[PrimitiveCall], Any]


class VectorType(types.Type):  # type: ignore[misc]
    """The Numba type of a vector of `LANES` elements."""

    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(f"vector({dtype})")


FLOAT_VECTOR = VectorType(types.float32)
INT_VECTOR = VectorType(types.int32)
MASK_VECTOR = VectorType(types.boolean)


@register_model(VectorType)  # type: ignore[untyped-decorator]
def _create_data_model(manager: Any, vector_type: VectorType) -> Any:
    return models.PrimitiveModel(manager, vector_type, ir.VectorType(_LLVM_ELEMENT_TYPES[vector_type.dtype], LANES))


def infer_vector_type(*numba_types: Any) -> Any:
    """Return the unique vector type in `numba_types`, to which scalars are broadcast, or None."""
    vector_types = {numba_type for numba_type in numba_types if isinstance(numba_type, VectorType)}
    return vector_types.pop() if len(vector_types) == 1 else None


def infer_splat_type(scalar_type: Any) -> Any:
    """Return the vector type to which `scalar_type` is broadcast."""
    return FLOAT_VECTOR if isinstance(scalar_type, types.Float) else INT_VECTOR


@dataclass
class PrimitiveCall:
    """The lowering context of one call to a primitive."""

    context: Any
    builder: Any
    signature: Any
    values: Sequence[Any]

    def emit_shuffle(self, first: Any, second: Any, lanes: Sequence[int]) -> Any:
        """Select `lanes` from the concatenation of two vectors."""
        return self.builder.shuffle_vector(first, second, ir.Constant(ir.VectorType(_INT32, len(lanes)), list(lanes)))

    def get_vector_argument(self, position: int, vector_type: Any) -> Any:
        """Return an argument as `vector_type`, broadcasting a scalar to every lane."""
        argument_type = self.signature.args[position]
        value = self.values[position]
        if isinstance(argument_type, VectorType):
            return value
        undefined = self.context.get_value_type(vector_type)(ir.Undefined)
        scalar = self.context.cast(self.builder, value, argument_type, vector_type.dtype)
        return self.emit_shuffle(self.builder.insert_element(undefined, scalar, _INT32(0)), undefined, [0] * LANES)

    def get_indices(self, stop: int | None = None) -> list[Any]:
        """Return the arguments after the array, up to position `stop`, cast to `intp`."""
        arguments = zip(self.values[1:stop], self.signature.args[1:stop], strict=True)
        return [self.context.cast(self.builder, value, numba_type, types.intp) for value, numba_type in arguments]

    def get_pointer(self, index: list[Any], length: int) -> Any:
        """Return a pointer to `length` consecutive elements of the first argument, an array."""
        array_type = self.signature.args[0]
        array = self.context.make_array(array_type)(self.context, self.builder, self.values[0])
        boundscheck = self.context.enable_boundscheck
        if boundscheck:
            last_index = [*index[:-1], self.builder.add(index[-1], index[-1].type(length - 1))]
            cgutils.get_item_pointer(self.context, self.builder, array_type, array, last_index, boundscheck=True)
        pointer = cgutils.get_item_pointer(
            self.context, self.builder, array_type, array, index, boundscheck=boundscheck
        )
        return self.builder.bitcast(pointer, ir.VectorType(_LLVM_ELEMENT_TYPES[array_type.dtype], length).as_pointer())

    def call_intrinsic(self, name: str, return_type: Any, *values: Any) -> Any:
        """Call the overload of `llvm.<name>` for the vector type of the last value."""
        suffix = f"v{LANES}{values[-1].type.element.intrinsic_name}"
        function_type = ir.FunctionType(return_type, [value.type for value in values])
        function = cgutils.get_or_insert_function(self.builder.module, function_type, f"llvm.{name}.{suffix}")
        return self.builder.call(function, values)


def register_primitive[F: Callable[..., Any]](
    return_type: Any, emit: Emitter, *overloads: tuple[Any, ...]
) -> Callable[[F], F]:
    """Lower calls to the decorated function with `emit`. `return_type` is a type or a function of argument types."""

    def infer_signature(_: Any, argument_types: tuple[Any, ...], __: Any) -> Any:
        inferred_type = return_type if isinstance(return_type, types.Type) else return_type(*argument_types)
        return None if inferred_type is None else signature(inferred_type, *argument_types)

    def register_function(function: F) -> F:
        attributes = {"key": function, "generic": infer_signature, "prefer_literal": True}
        infer_global(function, types.Function(type("Primitive", (AbstractTemplate,), attributes)))
        for argument_types in overloads or [(types.VarArg(types.Any),)]:
            lower_builtin(function, *argument_types)(lambda *arguments: emit(PrimitiveCall(*arguments)))
        return function

    return register_function


def emit_load(call: PrimitiveCall) -> Any:
    """Emit an unaligned vector load."""
    return call.builder.load(call.get_pointer(call.get_indices(), LANES), align=4)


def emit_store(call: PrimitiveCall) -> Any:
    """Emit an unaligned vector store."""
    value = call.get_vector_argument(-1, VectorType(call.signature.args[0].dtype))
    call.builder.store(value, call.get_pointer(call.get_indices(-1), LANES), align=4)
    return call.context.get_dummy_value()


def _get_row_pointers(call: PrimitiveCall, start: Any, pitch: Any) -> list[Any]:
    indices = [call.builder.add(start, call.builder.mul(pitch, pitch.type(row))) for row in range(4)]
    return [call.get_pointer([index], 4) for index in indices]


def emit_load_block(call: PrimitiveCall) -> Any:
    """Emit four loads of four elements."""
    rows = [call.builder.load(pointer, align=4) for pointer in _get_row_pointers(call, *call.get_indices())]
    halves = [call.emit_shuffle(rows[row], rows[row + 1], range(8)) for row in (0, 2)]
    return call.emit_shuffle(halves[0], halves[1], range(LANES))


def emit_accumulate_block(call: PrimitiveCall) -> Any:
    """Emit a load, an addition and a store for each of four rows."""
    value = call.values[-1]
    for row, pointer in enumerate(_get_row_pointers(call, *call.get_indices(-1))):
        addend = call.emit_shuffle(value, value, range(4 * row, 4 * row + 4))
        call.builder.store(call.builder.fadd(call.builder.load(pointer, align=4), addend), pointer, align=4)
    return call.context.get_dummy_value()


def emit_prefetch(call: PrimitiveCall) -> Any:
    """Emit a read prefetch into all cache levels."""
    pointer = call.get_pointer(call.get_indices(), LANES)
    function_type = ir.FunctionType(ir.VoidType(), [pointer.type, _INT32, _INT32, _INT32])
    function = cgutils.get_or_insert_function(call.builder.module, function_type, "llvm.prefetch.p0")
    call.builder.call(function, [pointer, *_PREFETCH_ARGUMENTS])
    return call.context.get_dummy_value()


def emit_gather_quads(call: PrimitiveCall) -> Any:
    """Load four consecutive elements per lane and transpose them, which is faster than four hardware gathers."""
    builder = call.builder
    base = call.get_indices(-1)[0]
    offsets = [builder.sext(builder.extract_element(call.values[-1], _INT32(lane)), base.type) for lane in range(LANES)]
    quads = [builder.load(call.get_pointer([builder.add(base, offset)], 4), align=4) for offset in offsets]
    rows = []
    for row_index in range(4):
        halves = [call.emit_shuffle(quads[lane], quads[lane + 4], range(8)) for lane in (row_index, row_index + 8)]
        rows.append(call.emit_shuffle(halves[0], halves[1], range(LANES)))

    def shuffle_quads(a: Any, b: Any, pattern: list[int]) -> Any:
        return call.emit_shuffle(a, b, [quad_start + lane for quad_start in range(0, LANES, 4) for lane in pattern])

    interleaved = [[shuffle_quads(a, b, [k, k + 16, k + 1, k + 17]) for a, b in (rows[:2], rows[2:])] for k in (0, 2)]
    columns = [shuffle_quads(a, b, [k, k + 1, k + 16, k + 17]) for a, b in interleaved for k in (0, 2)]
    return call.context.make_tuple(builder, call.signature.return_type, columns)


def emit_sum_trailing_lanes(call: PrimitiveCall) -> Any:
    """Emit a moving sum across lanes, as one shuffle and one addition per lag."""
    previous, current = call.values[:2]
    total = current
    for lag in range(1, call.signature.args[2].literal_value):
        total = call.builder.fadd(total, call.emit_shuffle(previous, current, range(LANES - lag, 2 * LANES - lag)))
    return total


def emit_create_window(call: PrimitiveCall) -> Any:
    """Emit a tuple of zero vectors."""
    return call.context.get_constant_null(call.signature.return_type)


def emit_slide_window(call: PrimitiveCall) -> Any:
    """Emit one fused multiply-add per partial sum of a sliding window."""
    window = cgutils.unpack_tuple(call.builder, call.values[0])
    value = call.values[1]
    gain = call.get_vector_argument(2, FLOAT_VECTOR)
    sums = [call.call_intrinsic("fmuladd", value.type, value, gain, partial_sum) for partial_sum in window[:-1]]
    return call.context.make_tuple(call.builder, call.signature.return_type, [call.builder.fmul(value, gain), *sums])


def emit_select(call: PrimitiveCall) -> Any:
    """Emit a per-lane selection between two operands."""
    operands = [call.get_vector_argument(position, call.signature.return_type) for position in (1, 2)]
    return call.builder.select(call.values[0], *operands)


def make_elementwise_emitter(intrinsic_name: str) -> Emitter:
    """Return the emitter of a unary LLVM intrinsic."""
    return lambda call: call.call_intrinsic(intrinsic_name, call.values[0].type, call.values[0])


def make_cast_emitter(instruction: str) -> Emitter:
    """Return the emitter of an LLVM cast instruction."""
    return lambda call: getattr(call.builder, instruction)(
        call.values[0], call.context.get_value_type(call.signature.return_type)
    )


def emit_reduce_sum(call: PrimitiveCall) -> Any:
    """Emit a butterfly sum, whose order is the same on every CPU."""
    total = call.values[0]
    for stride in (8, 4, 2, 1):
        total = call.builder.fadd(total, call.emit_shuffle(total, total, [lane ^ stride for lane in range(LANES)]))
    return call.builder.extract_element(total, _INT32(0))


def make_reduction_emitter(name: str) -> Emitter:
    """Return the emitter of `llvm.vector.reduce.<name>`."""
    return lambda call: call.call_intrinsic(f"vector.reduce.{name}", call.values[0].type.element, call.values[0])


def emit_pack_mask_bits(call: PrimitiveCall) -> Any:
    """Emit the conversion of a mask vector to an int64 bitmask."""
    return call.builder.zext(call.builder.bitcast(call.values[0], ir.IntType(LANES)), ir.IntType(64))


def _get_binary_operands(call: PrimitiveCall) -> tuple[bool, Any, Any]:
    vector_type = infer_vector_type(*call.signature.args)
    is_float = vector_type == FLOAT_VECTOR
    return is_float, call.get_vector_argument(0, vector_type), call.get_vector_argument(1, vector_type)


def _make_arithmetic_emitter(float_instruction: str, integer_instruction: str) -> Emitter:
    def emit_arithmetic(call: PrimitiveCall) -> Any:
        is_float, left, right = _get_binary_operands(call)
        return getattr(call.builder, float_instruction if is_float else integer_instruction)(left, right)

    return emit_arithmetic


def _make_comparison_emitter(symbol: str) -> Emitter:
    def emit_comparison(call: PrimitiveCall) -> Any:
        is_float, left, right = _get_binary_operands(call)
        return (call.builder.fcmp_ordered if is_float else call.builder.icmp_signed)(symbol, left, right)

    return emit_comparison


def make_min_max_emitter(symbol: str) -> Emitter:
    """Return the emitter of `a if a <symbol> b else b`."""
    return lambda call: call.builder.select(_make_comparison_emitter(symbol)(call), *_get_binary_operands(call)[1:])


def _infer_mask_type(*numba_types: Any) -> Any:
    return infer_vector_type(*numba_types) and MASK_VECTOR


def _register_operators() -> None:
    overloads = (VectorType, VectorType), (VectorType, types.Number), (types.Number, VectorType)
    instructions_by_operator = {
        "add": ("fadd", "add"),
        "sub": ("fsub", "sub"),
        "mul": ("fmul", "mul"),
        "truediv": ("fdiv", ""),
        "and": ("", "and_"),
        "or": ("", "or_"),
        "lshift": ("", "shl"),
        "rshift": ("", "ashr"),
    }
    for name, instructions in instructions_by_operator.items():
        for method_name in (f"__{name}__", f"__i{name}__"):
            emitter = _make_arithmetic_emitter(*instructions)
            register_primitive(infer_vector_type, emitter, *overloads)(getattr(operator, method_name))
    for name, symbol in {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "=="}.items():
        register_primitive(_infer_mask_type, _make_comparison_emitter(symbol), *overloads)(getattr(operator, name))
    register_primitive(infer_vector_type, make_elementwise_emitter("fabs"), (VectorType,))(abs)


_register_operators()
