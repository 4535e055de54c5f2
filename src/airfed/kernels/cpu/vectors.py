"""Short vectors for Numba, which LLVM maps to whatever SIMD registers the machine has.

Numba's own vectoriser cannot keep a tile of sums in registers, and widens 32-bit integers to 64.
Indices are not checked: callers leave room for a whole vector.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import njit, types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

# Fused multiply-add and reordered sums only: NaN and infinity keep their meaning.
leaf = njit(cache=True, nogil=True, error_model="numpy", fastmath={"contract"})
summing_leaf = njit(cache=True, nogil=True, error_model="numpy", fastmath={"contract", "reassoc"})
inline = njit(error_model="numpy", fastmath={"contract"}, forceinline=True, no_cpython_wrapper=True)
# These allocate nothing, so they need not count references, which would cost atomic operations in each loop.
_BARE = {"error_model": "numpy", "fastmath": {"contract"}, "_nrt": False}
bare_leaf = njit(cache=True, nogil=True, **_BARE)
bare_part = njit(no_cpython_wrapper=True, no_cfunc_wrapper=True, **_BARE)
bare_inline = njit(forceinline=True, no_cpython_wrapper=True, no_cfunc_wrapper=True, **_BARE)
pasted = njit(inline="always")
"""For what calls large parts. Compiled by itself, it would have all of them optimised once more."""


class Vector(types.Type):
    def __init__(self, dtype: Any, lanes: int) -> None:
        self.dtype, self.lanes = dtype, lanes
        super().__init__(f"Vector({dtype}, {lanes})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        element = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, vector.lanes))


def spread(target: Any, builder: Any, value: Any, given: Any, vector: Vector) -> Any:
    """Return `value` as a vector, repeating it if it is a number."""
    if isinstance(given, Vector):
        return value
    blank = ir.Constant(target.get_value_type(vector), ir.Undefined)
    first = builder.insert_element(blank, target.cast(builder, value, given, vector.dtype), ir.IntType(32)(0))
    return builder.shuffle_vector(
        first, blank, ir.Constant(ir.VectorType(ir.IntType(32), vector.lanes), None)
    )


def _define(function: Callable[..., Any], on_floats: str, on_integers: str) -> None:
    """Give an operator a meaning between a vector and a vector or a number. Arguments name instructions."""
    compares = not on_integers.isidentifier()

    @type_callable(function)
    def result_type(_context: Any) -> Any:
        def typer(left: Any, right: Any) -> Vector | None:
            vector = next((side for side in (left, right) if isinstance(side, Vector)), None)
            return Vector(types.boolean, vector.lanes) if vector and compares else vector

        return typer

    def emit(target: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector = next(side for side in signature.args if isinstance(side, Vector))
        sides = [
            spread(target, builder, *pair, vector) for pair in zip(arguments, signature.args, strict=True)
        ]
        floating = isinstance(vector.dtype, types.Float)
        if compares:
            # Unordered, so that a NaN wins a maximum and is seen.
            return (builder.fcmp_unordered if floating else builder.icmp_signed)(on_integers, *sides)
        if floating:
            return getattr(builder, on_floats)(*sides, flags=("contract",))
        return getattr(builder, on_integers)(*sides)

    for sides in ((Vector, Vector), (Vector, types.Number), (types.Number, Vector)):
        lower_builtin(function, *sides)(emit)


_define(operator.add, "fadd", "add")
_define(operator.sub, "fsub", "sub")
_define(operator.mul, "fmul", "mul")
_define(operator.truediv, "fdiv", "sdiv")
_define(operator.and_, "", "and_")
_define(operator.or_, "", "or_")
_define(operator.xor, "", "xor")
_define(operator.lshift, "", "shl")
_define(operator.rshift, "", "ashr")
_define(operator.gt, ">", ">")
_define(operator.lt, "<", "<")
_define(operator.eq, "==", "==")


def address(target: Any, builder: Any, array_type: Any, array: Any, index: Any, vector: Vector) -> Any:
    data = target.make_array(array_type)(target, builder, array).data
    return builder.bitcast(builder.gep(data, [index]), target.get_value_type(vector).as_pointer())


@intrinsic(prefer_literal=True)
def load(_context: Any, array: Any, _index: Any, lanes: Any) -> Any:
    """Read from a contiguous array, at an index that counts as if it were flat."""
    vector = Vector(array.dtype, lanes.literal_value)

    def emit(target: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        return builder.load(address(target, builder, array, arguments[0], arguments[1], vector), align=1)

    return vector(array, types.intp, lanes), emit


@intrinsic
def store(_context: Any, array: Any, _index: Any, vector: Any) -> Any:
    def emit(target: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        builder.store(
            arguments[2], address(target, builder, array, arguments[0], arguments[1], vector), align=1
        )

    return types.void(array, types.intp, vector), emit


@intrinsic
def item(_context: Any, array: Any, _index: Any) -> Any:
    """Read one number as `load` does, without the cost of allowing negative indices."""

    def emit(target: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        data = target.make_array(array)(target, builder, arguments[0]).data
        return builder.load(builder.gep(data, [arguments[1]]))

    return array.dtype(array, types.intp), emit


@intrinsic
def prefetch(_context: Any, array: Any, _index: Any) -> Any:
    """Ask for a line of memory to be brought into the second-level cache. Any index is harmless."""

    def emit(target: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        data = target.make_array(array)(target, builder, arguments[0]).data
        place = builder.bitcast(builder.gep(data, [arguments[1]]), cgutils.voidptr_t)
        signature = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, *[cgutils.int32_t] * 3])
        function = cgutils.get_or_insert_function(builder.module, signature, "llvm.prefetch.p0")
        for_reading, second_level, of_data = map(cgutils.int32_t, (0, 2, 1))
        builder.call(function, [place, for_reading, second_level, of_data])

    return types.void(array, types.intp), emit


@intrinsic
def like(_context: Any, vector: Any, number: Any) -> Any:
    """Return a vector of the same type with `number` in every lane."""

    def emit(target: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        return spread(target, builder, arguments[1], number, vector)

    return vector(vector, number), emit


@intrinsic
def where(_context: Any, mask: Any, chosen: Any, otherwise: Any) -> Any:
    def emit(target: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        return builder.select(*arguments[:2], spread(target, builder, arguments[2], otherwise, chosen))

    return chosen(mask, chosen, otherwise), emit


def _call(builder: Any, name: str, element: str, arguments: list[Any]) -> Any:
    kind = arguments[0].type
    signature = ir.FunctionType(kind, [kind] * len(arguments))
    function = cgutils.get_or_insert_function(
        builder.module, signature, f"llvm.{name}.v{kind.count}{element}"
    )
    return builder.call(function, arguments)


@intrinsic
def sqrt(_context: Any, vector: Any) -> Any:
    def emit(_target: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        return _call(builder, "sqrt", f"f{vector.dtype.bitwidth}", list(arguments))

    return vector(vector), emit


@intrinsic
def total_of(_context: Any, vector: Any) -> Any:
    """Return the sum of the lanes, added by halves."""

    def emit(_target: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        sums, lanes = arguments[0], vector.lanes
        while lanes := lanes // 2:
            indices = ir.VectorType(ir.IntType(32), lanes)
            halves = (ir.Constant(indices, list(range(first, first + lanes))) for first in (0, lanes))
            sums = builder.fadd(*(builder.shuffle_vector(sums, sums, half) for half in halves))
        return builder.extract_element(sums, ir.IntType(32)(0))

    return vector.dtype(vector), emit


@intrinsic
def rotate(_context: Any, words: Any, bits: Any) -> Any:
    """Rotate 32-bit words to the left."""

    def emit(target: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        count = spread(target, builder, arguments[1], bits, words)
        return _call(builder, "fshl", "i32", [arguments[0], arguments[0], count])

    return words(words, bits), emit


def _conversion(instruction: str, dtype: Any) -> Any:
    @intrinsic
    def convert(_context: Any, vector: Any) -> Any:
        result = Vector(dtype, vector.lanes)

        def emit(target: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
            return getattr(builder, instruction)(arguments[0], target.get_value_type(result))

        return result(vector), emit

    return convert


to_float = _conversion("sitofp", types.float32)
to_bytes = _conversion("trunc", types.int8)
from_bytes = _conversion("sext", types.int32)
bits_of = _conversion("bitcast", types.int32)
from_bits = _conversion("bitcast", types.float32)
