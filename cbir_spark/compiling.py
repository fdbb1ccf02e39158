"""Loops compiled by Numba. It is slow to import, so import kernels only to run them.

Numba's cache notices changes to a kernel's own file alone, so a kernel takes its constants from
there or as arguments. After a change here or to lanes.py, delete the cached `*.nbi` files.
"""

from collections.abc import Callable
from typing import Any

from numba import config, njit, types
from numba.core.caching import FunctionCache
from numba.core.runtime import rtsys
from numba.extending import intrinsic

from cbir_spark.errors import CbirError

if config.DISABLE_JIT:
    raise CbirError("This needs Numba's compiler: unset NUMBA_DISABLE_JIT.")

Kernel = Callable[..., None]
NUMBER, WHOLE_NUMBER = types.float32, types.int64

_OPTIONS = {"error_model": "numpy", "nogil": True}  # Checks for zero would keep loops from SIMD.


def given(kind: str, axes: int) -> Any:
    """Return Numba's type for a contiguous array that is only read."""
    return types.Array(getattr(types, kind), axes, "C", readonly=True)


def filled(kind: str, axes: int) -> Any:
    return types.Array(getattr(types, kind), axes, "C")


def fields(record: type, *kinds: Any) -> Any:
    """Return Numba's type for a named tuple. Its arrays must be `filled`, even if only read."""
    return types.NamedTuple(kinds, record)


class _QuickCache(FunctionCache):  # type: ignore[misc]
    """Numba's cache would first load all that compiling needs, which takes 0.4 s."""

    def load_overload(self, signature: Any, context: Any) -> Any:
        rtsys.initialize(context)
        return self._load_overload(signature, context)


def kernel(*parameters: Any) -> Callable[[Kernel], Kernel]:
    def compiled(function: Kernel) -> Any:
        signature, dispatcher = types.void(*parameters), njit(**_OPTIONS)(function)
        try:
            dispatcher._cache = _QuickCache(function)
            dispatcher.compile(signature)
        except (OSError, RuntimeError):  # An executor may have no folder that it can write to.
            return njit(signature, **_OPTIONS)(function)
        dispatcher.disable_compile()
        return dispatcher

    return compiled


def part(function: Callable[..., Any]) -> Any:
    """Compile a function that kernels call."""
    return njit(**_OPTIONS)(function)


def inline(function: Callable[..., Any]) -> Any:
    """Compile a function into each of its callers, for work that takes less than a call would."""
    return njit(forceinline=True, _nrt=False, **_OPTIONS)(function)


def _count_bits(_: Any, value: Any) -> Any:
    return types.int64(value), lambda _, builder, __, arguments: builder.ctpop(arguments[0])


count_bits = intrinsic(_count_bits)  # Of a 64-bit integer, in a kernel.
