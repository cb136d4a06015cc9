"""Calls by address and atomic operations, which numba lacks, as LLVM instructions for its kernels."""

import ctypes
import sys
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

_yield = ctypes.windll.kernel32.SwitchToThread if sys.platform == "win32" else ctypes.CDLL(None).sched_yield  # type: ignore[attr-defined, unused-ignore]
YIELD_ADDRESS = ctypes.cast(_yield, ctypes.c_void_p).value
"""Of the function that offers the core to another thread."""


@intrinsic
def call_address(typing_context: Any, function: Any, arguments: Any) -> Any:
    """Calls a C function that takes a tuple's pointers and returns an int."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pointers = cgutils.unpack_tuple(builder, values[1])
        function_type = ir.FunctionType(ir.IntType(32), [pointer.type for pointer in pointers])
        return builder.call(builder.inttoptr(values[0], function_type.as_pointer()), pointers)

    return types.int32(types.int64, arguments), generate


@intrinsic
def copy_memory(typing_context: Any, target: Any, source: Any, byte_count: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        pointers = [builder.inttoptr(value, cgutils.voidptr_t) for value in values[:2]]
        cgutils.raw_memcpy(builder, *pointers, values[2], 1)

    return types.void(types.int64, types.int64, types.int64), generate


@intrinsic
def exchange_atomically(typing_context: Any, array: Any, index: Any, value: Any) -> Any:
    """Stores `value` in an int64 array, and returns the previous one."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.atomic_rmw(
            "xchg", _get_pointer(context, builder, signature, values), values[2], "acq_rel"
        )

    return types.int64(array, types.int64, types.int64), generate


@intrinsic
def load_atomically(typing_context: Any, array: Any, index: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load_atomic(_get_pointer(context, builder, signature, values), "acquire", 8)

    return types.int64(array, types.int64), generate


def _get_pointer(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    array = context.make_array(signature.args[0])(context, builder, values[0])
    return builder.gep(array.data, [values[1]])
