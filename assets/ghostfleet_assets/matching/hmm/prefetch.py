"""A Numba intrinsic for software prefetching, for kernels that are bound by memory latency."""

from typing import Any

import numba
from llvmlite import ir
from numba.extending import intrinsic


def _define_prefetch(typing_context: Any, array: Any, index: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
        address = builder.bitcast(builder.gep(data, [arguments[1]]), ir.IntType(8).as_pointer())
        int32 = ir.IntType(32)
        function_type = ir.FunctionType(ir.VoidType(), [address.type, int32, int32, int32])
        function = builder.module.declare_intrinsic("llvm.prefetch.p0", fnty=function_type)
        # The flags mean read access, maximum temporal locality, and the data cache.
        builder.call(function, [address, int32(0), int32(3), int32(1)])

    return numba.void(array, index), generate_code


prefetch: Any = intrinsic(_define_prefetch)
"""`prefetch(array, index)` starts loading an item into the CPU cache. Any index is safe."""
