"""Flushing denormal numbers to zero.

The velocity of a weight that no longer gets a gradient decays into the denormal range and stays there, and
many processors take a hundred times as long over each such number.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from tidemill_kernels.cpu.native.compiler import for_python, primitive
from tidemill_kernels.cpu.native.host import IS_ARM, IS_X86
from tidemill_kernels.cpu.native.vectors import INT, call_llvm

# MXCSR's flush-to-zero and denormals-are-zero bits, or FPCR's one bit for both.
FLUSH_BITS = 0x8040 if IS_X86 else 1 << 24


@primitive
def _read_control(typing: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        if IS_ARM:
            return call_llvm(builder, "aarch64.get.fpcr", ir.IntType(64))
        slot = cgutils.alloca_once(builder, INT)
        call_llvm(builder, "x86.sse.stmxcsr", ir.VoidType(), builder.bitcast(slot, cgutils.voidptr_t))
        return builder.zext(builder.load(slot), ir.IntType(64))

    return types.int64(), emit


@primitive
def _write_control(typing: Any, bits: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        if IS_ARM:
            call_llvm(builder, "aarch64.set.fpcr", ir.VoidType(), values[0])
        else:
            slot = cgutils.alloca_once_value(builder, builder.trunc(values[0], INT))
            call_llvm(builder, "x86.sse.ldmxcsr", ir.VoidType(), builder.bitcast(slot, cgutils.voidptr_t))

    return types.void(types.int64), emit


def _exchange_flush_bits(wanted: int) -> int:
    control: int = _read_control()
    _write_control(control & ~FLUSH_BITS | wanted)
    return control & FLUSH_BITS


@contextmanager
def flushed() -> Iterator[None]:
    """Flush denormals on the calling thread, and then put its setting back."""
    if not (IS_X86 or IS_ARM):
        yield
        return
    exchange = for_python(_exchange_flush_bits)
    before = exchange(FLUSH_BITS)
    try:
        yield
    finally:
        exchange(before)
