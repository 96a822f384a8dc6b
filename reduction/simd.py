"""Short vectors that stay in the processor's registers, for use in kernels.

Numba vectorizes a loop only along its innermost index, and keeps several running sums in memory.
This is the only file that writes LLVM code, which it does through Numba's extension interface.
Measured without it: the products of the correlation and lag searches take over 10 times as long;
a tree's transform alone takes longer than it and its top k do now; and counting the
neighbours in a log takes half as long again.

Vectors have `+ - * / | > >=` and `abs`. Each function's body says in NumPy what its LLVM code does,
and is what runs without the compiler. Only float32 products and sums may be fused.
"""

import math
import operator
import platform
from collections.abc import Callable
from functools import wraps
from inspect import isfunction
from typing import Any, TypeAlias

import numpy as np
from llvmlite import binding, ir
from numba import config, from_dtype, types
from numba.extending import lower_builtin, models, register_model, type_callable

Vector: TypeAlias = Any
HAS_WIDE_REGISTERS = (
    config.CPU_NAME is None  # code for a named processor is cached for other hosts too
    and config.CPU_FEATURES is None
    and bool(config.ENABLE_AVX and binding.get_host_cpu_features().get("avx512bw"))
)
"""Whether 16 words fit one register. It then takes eight running sums to keep the processor busy,
while elsewhere four such vectors fill half of its registers."""
HAS_DOT_PAIRS = platform.machine().lower() in ("x86_64", "amd64")
"""Whether `dot_pairs` is one instruction. Elsewhere float32 products are quicker."""
_CACHE_LINE = 64
_INT32, _INT64 = ir.IntType(32), ir.IntType(64)
_ELEMENTS = {
    types.boolean: ir.IntType(1),
    types.int8: ir.IntType(8),
    types.int32: _INT32,
    types.int64: _INT64,
    types.float32: ir.FloatType(),
    types.float64: ir.DoubleType(),
}


class _VectorType(types.Type):
    def __init__(self, element: Any, lanes: int) -> None:
        self.element, self.lanes = element, lanes
        self.llvm = ir.VectorType(_ELEMENTS[element], lanes)
        super().__init__(f"Vector({element}, {lanes})")


@register_model(_VectorType)
class _InRegisters(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: _VectorType) -> None:
        super().__init__(manager, kind, kind.llvm)


def _compiled_as(emit: Callable[..., Any], result: Any = None, first: Any = None) -> Any:
    """Make kernels replace the decorated function by the code of `emit(builder, *arguments)`.

    `result` is its type, or a function of the last argument's type, which is the default. Arrays
    arrive as pointers, integers as int64, and the first argument as the type `first`, if given.
    """

    def declare(function: Any) -> Any:
        @wraps(function)
        def signature(*kinds: Any) -> Any:
            given = [types.int64 if isinstance(kind, types.Integer) else kind for kind in kinds]
            returned = result(kinds[-1]) if isfunction(result) else result or kinds[-1]
            return returned(first or given[0], *given[1:])

        @lower_builtin(function, types.VarArg(types.Any))
        def lower(context: Any, builder: Any, typed: Any, values: Any) -> Any:
            arguments = [
                context.make_array(kind)(context, builder, value).data
                if isinstance(kind, types.Array)
                else value
                for kind, value in zip(typed.args, values, strict=True)
            ]
            emitted = emit(builder, *arguments)
            return context.get_dummy_value() if result is types.none else emitted

        type_callable(function)(lambda _context: signature)
        return function

    return declare


def vectors(dtype: type, lanes: int, step: int = 1) -> tuple[Any, Any, Any]:
    """The functions `load(array, at)`, `store(array, at, x)` and `spread(number)` of one kind.

    Arrays must be contiguous. They are indexed as if flat, in units of `step` elements.
    """
    kind = _VectorType(from_dtype(dtype), lanes)

    def address(builder: Any, data: Any, at: Any) -> Any:
        element = builder.gep(data, [builder.mul(at, _INT64(step))])
        return builder.bitcast(element, kind.llvm.as_pointer())

    @_compiled_as(lambda b, data, at: b.load(address(b, data, at), align=1), kind)
    def load(array: np.ndarray, at: int) -> Vector:
        return array.reshape(-1).view(dtype)[int(at) * step :][:lanes].copy()

    @_compiled_as(lambda b, data, at, x: b.store(x, address(b, data, at), 1), types.none)
    def store(array: np.ndarray, at: int, x: Vector) -> None:
        array.reshape(-1).view(dtype)[int(at) * step :][:lanes] = x

    @_compiled_as(lambda b, x: _pick(b, _pack(b, x), [0] * lanes), kind, kind.element)
    def spread(number: float) -> Vector:
        return np.full(lanes, number).astype(dtype)

    return load, store, spread


def aligned(shape: tuple[int, ...], dtype: type) -> np.ndarray:
    """An empty array in which no vector straddles two cache lines, which would halve its speed."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    room = np.empty(size + _CACHE_LINE, np.uint8)
    return room[-room.ctypes.data % _CACHE_LINE :][:size].view(dtype).reshape(shape)


def _pack(builder: Any, *scalars: Any) -> Any:
    vector = ir.VectorType(scalars[0].type, len(scalars))(ir.Undefined)
    for at, scalar in enumerate(scalars):
        vector = builder.insert_element(vector, scalar, _INT32(at))
    return vector


def _pick(builder: Any, x: Any, lanes: list[int]) -> Any:
    return builder.shuffle_vector(x, x, ir.VectorType(_INT32, len(lanes))(lanes))


def _call(builder: Any, name: str, x: Any) -> Any:
    name = f"llvm.{name}.v{x.type.count}{x.type.element.intrinsic_name}"
    function = builder.module.declare_intrinsic(name, fnty=ir.FunctionType(x.type, [x.type]))
    return builder.call(function, [x])


def _dot_pairs(builder: Any, x: Any, y: Any) -> Any:
    count = 2 * x.type.count
    halves, words = ir.VectorType(ir.IntType(16), count), ir.VectorType(_INT32, count)
    terms = builder.mul(*(builder.sext(builder.bitcast(v, halves), words) for v in (x, y)))
    return builder.add(*(_pick(builder, terms, list(range(odd, count, 2))) for odd in (0, 1)))


def _total(builder: Any, x: Any) -> Any:
    while (half := x.type.count // 2) > 0:
        x = builder.fadd(*(_pick(builder, x, list(range(at, at + half))) for at in (0, half)))
    return builder.fpext(builder.extract_element(x, _INT32(0)), ir.DoubleType())


def _prefetch(builder: Any, data: Any, at: Any) -> Any:
    address = builder.bitcast(builder.gep(data, [at]), ir.IntType(8).as_pointer())
    kind = ir.FunctionType(ir.VoidType(), [address.type, _INT32, _INT32, _INT32])
    function = builder.module.declare_intrinsic("llvm.prefetch", [address.type], kind)
    return builder.call(function, [address, _INT32(0), _INT32(3), _INT32(1)])  # read, keep, data


@_compiled_as(_prefetch, types.none)
def prefetch(array: np.ndarray, at: int) -> None:
    """Start to load an element into the cache. It may lie past the array's end."""


def _transpose(builder: Any, source: Any, starts: Any, at: Any, target: Any) -> Any:
    lanes = range(8)
    vector = ir.VectorType(ir.DoubleType(), len(lanes)).as_pointer()
    firsts = (builder.add(builder.load(builder.gep(starts, [_INT64(row)])), at) for row in lanes)
    addresses = (builder.bitcast(builder.gep(source, [first]), vector) for first in firsts)
    rows = [builder.load(address, align=1) for address in addresses]
    for side in (1, 2, 4):  # Swap the opposite corners of ever larger squares.
        upper = [8 + own - side if own & side else own for own in lanes]
        lower = [8 + own if own & side else own + side for own in lanes]
        rows = [
            builder.shuffle_vector(
                rows[row & ~side],
                rows[row | side],
                ir.VectorType(_INT32, len(lanes))(lower if row & side else upper),
            )
            for row in lanes
        ]
    for row in lanes:
        builder.store(rows[row], builder.gep(builder.bitcast(target, vector), [_INT64(row)]), 1)


@_compiled_as(_transpose, types.none)
def transpose(source: np.ndarray, starts: np.ndarray, at: int, target: np.ndarray) -> None:
    """Copy 8 float64 from `at` after each of 8 flat `starts`, as the first 8 rows' columns."""
    target[:8] = source.reshape(-1)[starts + at + np.arange(8)[:, None]]


@_compiled_as(ir.IRBuilder.extract_element, types.float64)
def lane(x: Vector, at: int) -> float:
    """One element of a float64 vector."""
    return x[at]


@_compiled_as(_total, types.float64)
def total(x: Vector) -> float:
    """The sum of a vector of floats, taken by halves."""
    while len(x) > 1:
        x = x[: len(x) // 2] + x[len(x) // 2 :]
    return np.float64(x[0])


@_compiled_as(ir.IRBuilder.select)
def where(condition: Vector, yes: Vector, no: Vector) -> Vector:
    return np.where(condition, yes, no)


@_compiled_as(lambda b, x, y: b.select(b.fcmp_ordered(">", x, y), x, y))
def larger(x: Vector, y: Vector) -> Vector:
    """Where either is NaN, this gives `y`."""
    return np.where(x > y, x, y)


@_compiled_as(lambda b, x: _call(b, "sqrt", x))
def sqrt(x: Vector) -> Vector:
    return np.sqrt(x)


@_compiled_as(_dot_pairs)
def dot_pairs(x: Vector, y: Vector) -> Vector:
    """Each int32 lane holds two int16. Multiply them, and add each lane's two products."""
    terms = x.view(np.int16).astype(np.int32) * y.view(np.int16)
    return terms[::2] + terms[1::2]


@_compiled_as(
    lambda b, x: b.sitofp(x, ir.VectorType(ir.FloatType(), x.type.count)),
    lambda last: _VectorType(types.float32, last.lanes),
)
def to_float32(x: Vector) -> Vector:
    return x.astype(np.float32)


@_compiled_as(lambda b, x: b.zext(b.bitcast(x, ir.IntType(x.type.count)), _INT64), types.int64)
def bits(condition: Vector) -> int:
    """A bit for each lane in which the condition holds."""
    return sum(1 << int(at) for at in np.flatnonzero(condition))


@_compiled_as(lambda b, word: b.cttz(word, ir.IntType(1)(1)), types.int64)
def lowest_bit(word: int) -> int:
    """The position of the lowest bit that is set. There must be one."""
    return (int(word) & -int(word)).bit_length() - 1


def _define_operator(operation: Any, on_floats: Any, on_integers: Any = None) -> None:
    """Give vectors an operator. A comparison is named by its symbol, others by instruction."""
    is_comparison = operation in (operator.gt, operator.ge)

    def result(x: Any, y: Any) -> Any:
        if not isinstance(x, _VectorType) or x != y:
            return None
        return _VectorType(types.boolean, x.lanes) if is_comparison else x

    @lower_builtin(operation, _VectorType, _VectorType)
    def lower(_context: Any, builder: Any, typed: Any, values: Any) -> Any:
        element = typed.args[0].element
        is_float = isinstance(element, types.Float)
        if is_comparison:
            return (builder.fcmp_ordered if is_float else builder.icmp_signed)(on_floats, *values)
        flags = ["contract"] if element == types.float32 else []
        return getattr(builder, on_floats if is_float else on_integers)(*values, flags=flags)

    type_callable(operation)(lambda _context: result)


_define_operator(operator.add, "fadd", "add")
_define_operator(operator.sub, "fsub", "sub")
_define_operator(operator.mul, "fmul")
_define_operator(operator.truediv, "fdiv")
_define_operator(operator.or_, None, "or_")
_define_operator(operator.gt, ">")
_define_operator(operator.ge, ">=")
type_callable(abs)(lambda _context: lambda x: x if isinstance(x, _VectorType) else None)
lower_builtin(abs, _VectorType)(lambda _c, builder, _s, values: _call(builder, "fabs", *values))
