"""Sixteen floats that a kernel works on at once, with the usual operators (SIMD).

Numba vectorises only long loops, and one region's channels are too few for that. LLVM maps the
lanes to whatever registers a processor has.
"""

import operator
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

from cbir_spark.arrays import Floats
from cbir_spark.compiling import inline

WIDTH = 16
PRODUCTS = 6  # Sums at once. So many keep a processor busy, and fit in the registers of AVX2.
Lanes = Any  # For annotations: it exists only in compiled code.

_FLOATS, _INDEX = ir.VectorType(ir.FloatType(), WIDTH), ir.IntType(32)


class _LanesType(types.Type):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__("Lanes")


_LANES = _LanesType()
register_model(_LanesType)(lambda manager, kind: models.PrimitiveModel(manager, kind, _FLOATS))


def _place(context: Any, builder: Any, kind: Any, arguments: Any) -> Any:
    """Return a pointer to the lanes that start at (row, column) of an array."""
    array = context.make_array(kind)(context, builder, arguments[0])
    first = cgutils.get_item_pointer(context, builder, kind, array, list(arguments[1:3]))
    return builder.bitcast(
        first, ir.VectorType(context.get_data_type(kind.dtype), WIDTH).as_pointer()
    )


def _shuffled(builder: Any, lanes: Any, order: list[int]) -> Any:
    return builder.shuffle_vector(lanes, lanes, ir.Constant(ir.VectorType(_INDEX, WIDTH), order))


def _load(_: Any, array: Any, row: Any, column: Any) -> Any:
    def build(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        values = builder.load(_place(context, builder, array, arguments), align=1)
        return values if array.dtype == types.float32 else builder.sitofp(values, _FLOATS)

    return _LANES(array, types.intp, types.intp), build


def _store(_: Any, array: Any, row: Any, column: Any, lanes: Any) -> Any:
    def build(context: Any, builder: Any, _: Any, arguments: Any) -> None:
        builder.store(arguments[3], _place(context, builder, array, arguments), align=1)

    return types.void(array, types.intp, types.intp, _LANES), build


def _prefetch(_: Any, array: Any, row: Any, column: Any) -> Any:
    def build(context: Any, builder: Any, _: Any, arguments: Any) -> None:
        place = builder.bitcast(_place(context, builder, array, arguments), cgutils.voidptr_t)
        kind = ir.FunctionType(ir.VoidType(), [place.type, _INDEX, _INDEX, _INDEX])
        ask = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch")
        builder.call(ask, [place, _INDEX(0), _INDEX(3), _INDEX(1)])  # To read, soon, as data.

    return types.void(array, types.intp, types.intp), build


def _spread(_: Any, value: Any) -> Any:
    def build(_: Any, builder: Any, __: Any, arguments: Any) -> Any:
        first = builder.insert_element(_FLOATS(ir.Undefined), arguments[0], _INDEX(0))
        return _shuffled(builder, first, [0] * WIDTH)

    return _LANES(types.float32), build


def _call(name: str, builder: Any, arguments: Any) -> Any:
    kind = ir.FunctionType(_FLOATS, [_FLOATS] * len(arguments))
    function = cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}.v{WIDTH}f32")
    return builder.call(function, arguments)


def _roots(_: Any, lanes: Any) -> Any:
    return _LANES(_LANES), lambda _, builder, __, arguments: _call("sqrt", builder, arguments)


def _add_product(_: Any, sums: Any, one: Any, other: Any) -> Any:
    """Processors that fuse the two steps round once, and the others twice."""

    def build(_: Any, builder: Any, __: Any, arguments: Any) -> Any:
        return _call("fmuladd", builder, [*arguments[1:], arguments[0]])

    return _LANES(_LANES, _LANES, _LANES), build


def _choosing(comparison: str) -> Any:
    """Make what takes the first in each lane where the comparison holds, and else the second."""

    def build(_: Any, builder: Any, __: Any, both: Any) -> Any:
        return builder.select(builder.fcmp_ordered(comparison, *both), *both)

    def typed(_: Any, one: Any, other: Any) -> Any:
        return _LANES(_LANES, _LANES), build

    return intrinsic(typed)


def _exceeding(_: Any, one: Any, other: Any) -> Any:
    """Give a bit for each lane in which the first is greater, the first lane's being the lowest."""

    def build(_: Any, builder: Any, __: Any, both: Any) -> Any:
        bits = builder.bitcast(builder.fcmp_ordered(">", *both), ir.IntType(WIDTH))
        return builder.zext(bits, ir.IntType(64))

    return types.int64(_LANES, _LANES), build


def _total(_: Any, lanes: Any) -> Any:
    def build(_: Any, builder: Any, __: Any, arguments: Any) -> Any:
        sums = arguments[0]
        for step in (8, 4, 2, 1):
            sums = builder.fadd(sums, _shuffled(builder, sums, [at ^ step for at in range(WIDTH)]))
        return builder.extract_element(sums, _INDEX(0))

    return types.float32(_LANES), build


def _define(operation: Any, instruction: str) -> None:
    def typed(_: Any, one: Any, other: Any) -> Any:
        return _LANES(one, other), lambda _, builder, __, both: getattr(builder, instruction)(*both)

    def choose(one: Any, other: Any) -> Any:
        return (lambda one, other: apply(one, other)) if one == other == _LANES else None

    apply = intrinsic(typed)
    overload(operation, strict=False)(choose)


# Each takes an array, a row and a column, and checks no bounds. `load` takes int16 or float32.
load, store, prefetch = intrinsic(_load), intrinsic(_store), intrinsic(_prefetch)
spread, roots, total = intrinsic(_spread), intrinsic(_roots), intrinsic(_total)
add_product, exceeding = intrinsic(_add_product), intrinsic(_exceeding)
greater, lesser = _choosing(">"), _choosing("<")
_define(operator.add, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")
_define(operator.truediv, "fdiv")


@inline
def products(
    left: Floats, first: int, right: Floats, column: int, terms: tuple[int, int]
) -> tuple[Lanes, ...]:
    """Return PRODUCTS rows of `left @ right` from the `first` on, in the lanes from `column` on.

    Only this range of `terms` is summed. Rows beyond the last repeat it.
    """
    a = b = c = d = e = f = spread(0)
    last = len(left) - 1
    for at in range(max(terms[0], 0), terms[1]):  # A negative index would cost a test each time.
        values = load(right, at, column)
        a = add_product(a, values, spread(left[min(first, last), at]))
        b = add_product(b, values, spread(left[min(first + 1, last), at]))
        c = add_product(c, values, spread(left[min(first + 2, last), at]))
        d = add_product(d, values, spread(left[min(first + 3, last), at]))
        e = add_product(e, values, spread(left[min(first + 4, last), at]))
        f = add_product(f, values, spread(left[min(first + 5, last), at]))
    return a, b, c, d, e, f
