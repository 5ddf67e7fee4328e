"""A vector type for Numba, so that a kernel says what stays in registers instead of hoping for it.

A vector fills one register, or `parts` of them side by side. It has arithmetic and comparisons, in which a
number stands for a vector full of it. Each operation rounds as IEEE 754 says and none is reordered, so
results depend on neither alignment nor the optimiser, and NaN stays NaN.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model, type_callable

from tidemill_kernels.cpu.native.compiler import Function
from tidemill_kernels.cpu.native.host import HAS_FMA, LANES

INT = ir.IntType(32)
FLOATS = ir.VectorType(ir.FloatType(), LANES)
INTS = ir.VectorType(INT, LANES)
FLAGS = ir.VectorType(ir.IntType(1), LANES)


class Vector(types.Type):  # type: ignore[misc]
    """`parts` registers of floats, or of the flags that a comparison gives."""

    def __init__(self, parts: int = 1, register: Any = FLOATS) -> None:
        self.parts = parts
        self.register = register
        super().__init__(f"Vector({parts} x {register.element})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, vector: Vector) -> None:
        super().__init__(manager, vector, ir.ArrayType(vector.register, vector.parts))


def call_llvm(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    """Emit a call of one of LLVM's own functions."""
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}"), arguments)


def splat(builder: Any, number: Any) -> Any:
    """Emit a register with `number` in every lane."""
    empty = ir.VectorType(number.type, LANES)(ir.Undefined)
    return builder.shuffle_vector(builder.insert_element(empty, number, INT(0)), empty, INTS(None))


def _lanewise(function: Function, emit: Callable[..., Any], arity: int, register: Any = FLOATS) -> None:
    """Teach Numba that `function` of vectors and numbers is `emit(builder, *registers)` on each part."""

    def result(*kinds: Any) -> Vector | None:
        widths = {kind.parts for kind in kinds if isinstance(kind, Vector)}
        return Vector(widths.pop(), register) if len(widths) == 1 else None

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        def part(value: Any, kind: Any, index: int) -> Any:
            if isinstance(kind, Vector):
                return builder.extract_value(value, index)
            return splat(builder, context.cast(builder, value, kind, types.float32))

        operands = list(zip(values, signature.args, strict=True))
        parts = range(signature.return_type.parts)
        return cgutils.pack_array(builder, [emit(builder, *(part(*o, i) for o in operands)) for i in parts])

    typers = {1: lambda a: result(a), 2: lambda a, b: result(a, b), 3: lambda a, b, c: result(a, b, c)}
    type_callable(function)(lambda context: typers[arity])
    for first in range(arity):
        lower_builtin(function, *[types.Number] * first, Vector, *[types.Any] * (arity - first - 1))(lower)


def _operation(emit: Callable[..., Any]) -> Function:
    _lanewise(emit, emit, emit.__code__.co_argcount - 1)
    return emit


def _comparison(symbol: str) -> Callable[..., Any]:
    return lambda builder, a, b: builder.fcmp_ordered(symbol, a, b)


_lanewise(operator.add, ir.IRBuilder.fadd, 2)
_lanewise(operator.sub, ir.IRBuilder.fsub, 2)
_lanewise(operator.mul, ir.IRBuilder.fmul, 2)
_lanewise(operator.truediv, ir.IRBuilder.fdiv, 2)
_lanewise(operator.neg, ir.IRBuilder.fneg, 1)
_lanewise(operator.lt, _comparison("<"), 2, FLAGS)
_lanewise(operator.gt, _comparison(">"), 2, FLAGS)
_lanewise(operator.eq, _comparison("=="), 2, FLAGS)
_lanewise(abs, lambda builder, a: call_llvm(builder, f"fabs.v{LANES}f32", FLOATS, a), 1)


@_operation
def where(builder: Any, flags: Any, then: Any, otherwise: Any) -> Any:
    """`where(flags, then, otherwise)`, as in NumPy."""
    return builder.select(flags, then, otherwise)


@_operation
def fma(builder: Any, a: Any, b: Any, c: Any) -> Any:
    """`fma(a, b, c)` is `a * b + c`, in one instruction where the processor has it."""
    if HAS_FMA:
        return call_llvm(builder, f"fma.v{LANES}f32", FLOATS, a, b, c)
    return builder.fadd(builder.fmul(a, b), c)


@_operation
def sqrt(builder: Any, a: Any) -> Any:
    """`sqrt(a)`, correctly rounded."""
    return call_llvm(builder, f"sqrt.v{LANES}f32", FLOATS, a)
