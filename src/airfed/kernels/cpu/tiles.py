"""Tiles of vectors that stay in registers, as tuples.

A tile has rows and columns, each given by a tuple of *places*: offsets into a flat array. The length of such
a tuple is part of its type, so one routine serves tiles of several shapes.
"""

import itertools
from typing import Any

import numpy as np
from llvmlite import ir
from numba import config, types
from numba.core import cgutils
from numba.core.codegen import get_host_cpu_features
from numba.extending import intrinsic

from airfed.kernels.cpu.vectors import Vector, address, spread

_FEATURES = get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
"""Those that Numba compiles for, and files its cache under. For its generic processor they are empty."""
HAS_WIDE_REGISTERS = "+avx512f" in _FEATURES
"""AVX-512 has 32 registers of 16 floats. Other processors have a quarter of that room."""
LANES = 16 if HAS_WIDE_REGISTERS else 8
LANE_NUMBERS = np.arange(LANES, dtype=np.int32)
EACH_LANE = tuple(range(LANES))


def _places(builder: Any, at: Any, *offsets: Any) -> list[Any]:
    """Return `at` plus each combination of the offsets."""
    places = [at]
    for more in offsets:
        pairs = itertools.product(places, cgutils.unpack_tuple(builder, more))
        places = [builder.add(place, offset) for place, offset in pairs]
    return places


@intrinsic
def times(_context: Any, numbers: Any, _factor: Any) -> Any:
    """Multiply each number of a tuple."""
    result = types.UniTuple(types.intp, len(numbers))

    def emit(target: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        products = [builder.mul(one, arguments[1]) for one in cgutils.unpack_tuple(builder, arguments[0])]
        return target.make_tuple(builder, result, products)

    return result(numbers, types.intp), emit


@intrinsic
def items_at(_context: Any, array: Any, _at: Any, places: Any) -> Any:
    result = types.UniTuple(array.dtype, len(places))

    def emit(target: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        data = target.make_array(array)(target, builder, arguments[0]).data
        items = [builder.load(builder.gep(data, [place])) for place in _places(builder, *arguments[1:])]
        return target.make_tuple(builder, result, items)

    return result(array, types.intp, places), emit


@intrinsic
def vectors_at(_context: Any, array: Any, _at: Any, places: Any) -> Any:
    vector = Vector(array.dtype, LANES)
    result = types.UniTuple(vector, len(places))

    def emit(target: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        addresses = [
            address(target, builder, array, arguments[0], place, vector)
            for place in _places(builder, *arguments[1:])
        ]
        return target.make_tuple(builder, result, [builder.load(one, align=4) for one in addresses])

    return result(array, types.intp, places), emit


@intrinsic
def zero_tile(_context: Any, array: Any, rows: Any, columns: Any) -> Any:
    result = types.UniTuple(Vector(array.dtype, LANES), len(rows) * len(columns))

    def emit(target: Any, _builder: Any, _signature: Any, _arguments: Any) -> Any:
        return target.get_constant_null(result)

    return result(array, rows, columns), emit


@intrinsic
def add_outer(_context: Any, tile: Any, numbers: Any, vectors: Any) -> Any:
    """Return the tile plus each number (a row) times each vector (a column)."""

    def emit(target: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        sums, rows, columns = (cgutils.unpack_tuple(builder, one) for one in arguments)
        factors = [spread(target, builder, number, numbers.dtype, tile.dtype) for number in rows]
        products = (builder.fmul(*pair, flags=("contract",)) for pair in itertools.product(factors, columns))
        added = [builder.fadd(*pair, flags=("contract",)) for pair in zip(sums, products, strict=True)]
        return target.make_tuple(builder, tile, added)

    return tile(tile, numbers, vectors), emit


def _writer(*, adds: bool) -> Any:
    @intrinsic
    def write(_context: Any, array: Any, _at: Any, rows: Any, columns: Any, tile: Any) -> Any:
        def emit(target: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
            vectors = cgutils.unpack_tuple(builder, arguments[4])
            for place, vector in zip(_places(builder, *arguments[1:4]), vectors, strict=True):
                there = address(target, builder, array, arguments[0], place, tile.dtype)
                if adds:
                    vector = builder.fadd(builder.load(there, align=4), vector)
                builder.store(vector, there, align=4)

        return types.void(array, types.intp, rows, columns, tile), emit

    return write


store_tile = _writer(adds=False)
add_tile = _writer(adds=True)
"""Adds vector after vector, so their places may overlap."""


@intrinsic
def transposed(_context: Any, square: Any) -> Any:
    """Swap the vectors and the lanes of a square, by interleaving its halves again and again."""
    half = LANES // 2
    interleavings = [
        ir.Constant(
            ir.VectorType(ir.IntType(32), LANES),
            [first + lane // 2 + lane % 2 * LANES for lane in range(LANES)],
        )
        for first in (0, half)
    ]

    def emit(target: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        vectors = cgutils.unpack_tuple(builder, arguments[0])
        for _ in range(half.bit_length()):
            pairs = zip(vectors[:half], vectors[half:], strict=True)
            vectors = [builder.shuffle_vector(*pair, order) for pair in pairs for order in interleavings]
        return target.make_tuple(builder, square, vectors)

    return square(square), emit
