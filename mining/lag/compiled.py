"""What the kernels of this package need of the compiler: two kinds of helper, and vectors.

Numba turns a loop into vector instructions only along its innermost index, and keeps several
running sums in memory. `Lanes` are float32 vectors that stay in registers, with + - * / on them.
"""

import operator
from functools import partial
from typing import Any

from llvmlite import ir
from numba import njit, types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

_helper = partial(
    njit, error_model="numpy", _nrt=False, no_cpython_wrapper=True, no_cfunc_wrapper=True
)
summing = _helper(fastmath={"reassoc", "contract"})
"""Declares a helper that may add in any order."""
inlined = _helper(forceinline=True, fastmath={"contract"})
"""Declares one that becomes part of its caller's loop."""


class Lanes(types.Type):
    def __init__(self, count: int) -> None:
        self.vector = ir.VectorType(ir.FloatType(), count)
        super().__init__(f"Lanes({count})")


@register_model(Lanes)
class _InRegisters(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Lanes) -> None:
        super().__init__(manager, kind, kind.vector)


def lanes_of(count: int) -> tuple[Any, Any]:
    """`load(array, at)` and `spread(number)`, which make vectors of so many lanes."""
    kind = Lanes(count)

    @intrinsic
    def load(_context: Any, array: Any, at: Any) -> Any:
        def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            return builder.load(_address(context, builder, signature, arguments, kind), align=4)

        return kind(array, types.int64), lower

    @intrinsic
    def spread(_context: Any, number: Any) -> Any:
        def lower(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
            return repeated(builder, arguments[0], count)

        return kind(types.float32), lower

    return load, spread


def repeated(builder: Any, scalar: Any, count: int) -> Any:
    word = ir.IntType(32)
    single = builder.insert_element(ir.VectorType(scalar.type, count)(None), scalar, word(0))
    return builder.shuffle_vector(single, single, ir.VectorType(word, count)(None))


def _address(context: Any, builder: Any, signature: Any, arguments: Any, kind: Lanes) -> Any:
    """The arguments begin with a contiguous float32 array, and a place in it as if it were flat."""
    data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    return builder.bitcast(builder.gep(data, [arguments[1]]), kind.vector.as_pointer())


@intrinsic
def store(_context: Any, array: Any, at: Any, lanes: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        builder.store(
            arguments[2], _address(context, builder, signature, arguments, lanes), align=4
        )
        return context.get_dummy_value()

    return types.none(array, types.int64, lanes), lower


@intrinsic
def larger(_context: Any, x: Any, y: Any) -> Any:
    def lower(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        return builder.select(builder.fcmp_ordered(">", *arguments), *arguments)

    return x(x, y), lower


@intrinsic
def root(_context: Any, x: Any) -> Any:
    def lower(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        kind, name = ir.FunctionType(x.vector, [x.vector]), f"llvm.sqrt.v{x.vector.count}f32"
        return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments)

    return x(x), lower


@intrinsic
def at_least(_context: Any, x: Any, y: Any) -> Any:
    """A bit for each lane in which x >= y."""

    def lower(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        bits = builder.bitcast(builder.fcmp_ordered(">=", *arguments), ir.IntType(x.vector.count))
        return builder.zext(bits, ir.IntType(64))

    return types.int64(x, y), lower


def _define(operation: Any, instruction: str) -> None:
    @type_callable(operation)
    def typed(_context: Any) -> Any:
        return lambda x, y: x if isinstance(x, Lanes) and x == y else None

    @lower_builtin(operation, Lanes, Lanes)
    def lower(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        return getattr(builder, instruction)(*arguments, flags=["contract"])


_define(operator.add, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")
_define(operator.truediv, "fdiv")
