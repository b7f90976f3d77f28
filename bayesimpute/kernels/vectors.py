"""One vector instruction that numba's compiler does not find by itself."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic


@intrinsic
def add_tuple(typing_context: Any, flat: Any, start: Any, values: Any) -> Any:
    """In a kernel, `add_tuple(flat, start, values)` adds a tuple of floats to a contiguous array from `start` on."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        vector = ir.Constant(ir.VectorType(ir.DoubleType(), len(values)), None)
        for k in range(len(values)):
            vector = builder.insert_element(vector, builder.extract_value(arguments[2], k), ir.IntType(32)(k))
        data = context.make_array(flat)(context, builder, arguments[0]).data
        place = builder.bitcast(builder.gep(data, [arguments[1]]), vector.type.as_pointer())
        builder.store(builder.fadd(builder.load(place, align=8), vector), place, align=8)

    return types.void(flat, types.intp, values), generate
