"""Operations on four floats at once, for use in kernels."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

LANES = 4
_VECTOR = ir.VectorType(ir.DoubleType(), LANES)


class _LanesType(types.Type):
    """A float64 per lane. Numba does not vectorise so short a loop unaided."""


_LANES_TYPE = _LanesType("streamcube_lanes")
register_model(_LanesType)(lambda manager, kind: models.PrimitiveModel(manager, kind, _VECTOR))


def _operation(emit: Callable[..., Any], result: Any = _LANES_TYPE) -> Any:
    """A function for use in kernels, whose LLVM code is `emit(builder, *arguments)`."""

    def lower(context: Any, builder: Any, signature: Any, packed: Any) -> Any:
        arguments = [
            context.make_array(kind)(context, builder, value).data
            if isinstance(kind, types.Array)
            else value
            for kind, value in zip(
                signature.args[0], cgutils.unpack_tuple(builder, packed[0]), strict=True
            )
        ]
        emitted = emit(builder, *arguments)
        return context.get_dummy_value() if result is types.none else emitted

    def declare(_context: Any, *kinds: Any) -> Any:
        return result(types.StarArgTuple.from_types(kinds)), lower

    return intrinsic(declare)


def _emit_pack(builder: Any, *scalars: Any) -> Any:
    vector = _VECTOR(ir.Undefined)
    for place, scalar in enumerate(scalars):
        vector = builder.insert_element(vector, scalar, ir.IntType(32)(place))
    return vector


def _emit_row(builder: Any, data: Any, row: Any) -> Any:
    rows = builder.bitcast(data, _VECTOR.as_pointer())
    return builder.gep(rows, [builder.zext(row, ir.IntType(64))])


def _emit_call(name: str) -> Callable[..., Any]:
    def emit(builder: Any, x: Any) -> Any:
        kind = ir.FunctionType(_VECTOR, [_VECTOR])
        function = cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}.v{LANES}f64")
        return builder.call(function, [x])

    return emit


def _emit_any(builder: Any, flags: Any) -> Any:
    bits = builder.bitcast(flags, ir.IntType(LANES))
    return builder.icmp_unsigned("!=", bits, bits.type(0))


def _emit_flag_bits(builder: Any, flags: Any, run: Any) -> Any:
    """A run of 64 bytes, each 0 or 1, as the bits of a word."""
    runs = builder.bitcast(flags, ir.VectorType(ir.IntType(8), 64).as_pointer())
    bits = builder.trunc(
        builder.load(builder.gep(runs, [run]), align=1), ir.VectorType(ir.IntType(1), 64)
    )
    return builder.bitcast(bits, ir.IntType(64))


def _emit_neighbours(builder: Any, a: Any, b: Any, c: Any, d: Any, leaf: Any, which: Any) -> Any:
    """Element `leaf + which` of four rows. Reading two neighbours at once halves the loads."""

    def shuffle(x: Any, y: Any, picks: list[int]) -> Any:
        return builder.shuffle_vector(x, y, ir.VectorType(cgutils.int32_t, LANES)(picks))

    pair = ir.VectorType(ir.DoubleType(), 2).as_pointer()
    a, b, c, d = (
        builder.load(builder.bitcast(builder.gep(row, [leaf]), pair), align=8)
        for row in (a, b, c, d)
    )
    ac, bd = shuffle(a, c, [0, 1, 2, 3]), shuffle(b, d, [0, 1, 2, 3])
    return builder.select(which, shuffle(ac, bd, [1, 5, 3, 7]), shuffle(ac, bd, [0, 4, 2, 6]))


neighbour = _operation(_emit_neighbours)
pack = _operation(_emit_pack)
spread = _operation(lambda b, scalar: _emit_pack(b, *[scalar] * LANES))
load = _operation(lambda b, rows, row: b.load(_emit_row(b, rows, row), align=8))
store = _operation(lambda b, rows, row, x: b.store(x, _emit_row(b, rows, row), 8), types.none)
lane = _operation(ir.IRBuilder.extract_element, types.float64)
add = _operation(ir.IRBuilder.fadd)
subtract = _operation(ir.IRBuilder.fsub)
multiply = _operation(ir.IRBuilder.fmul)
divide = _operation(ir.IRBuilder.fdiv)
magnitude = _operation(_emit_call("fabs"))
sqrt = _operation(_emit_call("sqrt"))
# A comparison with NaN is false: larger(NaN, y) is y.
larger = _operation(lambda b, x, y: b.select(b.fcmp_ordered(">", x, y), x, y))
if_above = _operation(lambda b, x, y, yes, no: b.select(b.fcmp_ordered(">", x, y), yes, no))
if_number = _operation(lambda b, x, yes, no: b.select(b.fcmp_ordered("ord", x, x), yes, no))
flag_bits = _operation(_emit_flag_bits, types.int64)
lowest_bit = _operation(lambda b, word: b.cttz(word, cgutils.true_bit), types.int64)
any_above = _operation(lambda b, x, y: _emit_any(b, b.fcmp_ordered(">", x, y)), types.boolean)
any_nan = _operation(lambda b, x: _emit_any(b, b.fcmp_unordered("uno", x, x)), types.boolean)
