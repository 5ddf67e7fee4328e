"""Programs: lists of compiled loops with their arguments, run by one call from Python.

Python decides once, when a kernel is bound, how the work is cut into tiles and which loop does each. A step
of training then costs one call however many loops it has, and holds no GIL.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial, wraps
from typing import Annotated, Any

import numpy as np
from llvmlite import ir
from numba import types

from tidemill_kernels.cpu.native.compiler import (
    Function,
    for_programs,
    for_python,
    parameter_types,
    primitive,
)
from tidemill_kernels.cpu.native.routines import Routine, load_all
from tidemill_kernels.specs import Array, Call

MAX_ARGUMENTS = 11


@dataclass(frozen=True, repr=False)
class Program:
    """Each instruction is a function and its arguments. `buffers` keeps their memory alive."""

    instructions: tuple[tuple[Routine, tuple[int, ...]], ...] = ()
    buffers: tuple[Array, ...] = ()

    def __call__(self) -> None:
        self._run()

    @cached_property
    def _run(self) -> Call:
        load_all(routine for routine, _ in self.instructions)
        rows = [(routine.address, *words) for routine, words in self.instructions]
        table = np.array(rows, np.int64).reshape(-1, 1 + MAX_ARGUMENTS)
        return partial(for_python(_interpret), table)


def instruction(routine: Routine, words: Sequence[int], buffers: tuple[Array, ...]) -> Program:
    """The program that calls one C function."""
    return Program(((routine, (*words, *(0,) * (MAX_ARGUMENTS - len(words)))),), buffers)


def join(programs: Iterable[Program]) -> Program:
    """One program that runs these in order."""
    instructions: list[tuple[Routine, tuple[int, ...]]] = []
    buffers: list[Array] = []
    for program in programs:
        instructions += program.instructions
        buffers += program.buffers
    return Program(tuple(instructions), tuple(buffers))


def program(parts: Callable[..., Iterable[Program]]) -> Callable[..., Program]:
    """Turn a generator of programs into a function that returns them joined."""
    return wraps(parts)(lambda *arguments, **options: join(parts(*arguments, **options)))


def loop(function: Function) -> Callable[..., Program]:
    """Mark a function of pointers and integers. Calling it, with arrays for pointers, returns a program."""
    kinds = parameter_types(function)
    dtypes = [np.dtype(kind.dtype.name) if isinstance(kind, types.CPointer) else None for kind in kinds]
    routine = Routine(function.__qualname__, lambda: for_programs(function).address)

    def bind(*arguments: Any) -> Program:
        words = []
        for argument, dtype in zip(arguments, dtypes, strict=True):
            if dtype is not None and argument.dtype != dtype:
                raise TypeError(f"the fused kernel {function.__name__} takes {dtype}, not {argument.dtype}")
            words.append(argument if dtype is None else argument.ctypes.data)
        return instruction(routine, words, arguments)

    return bind


@primitive
def _execute(typing: Any, table: Any, index: Any) -> Any:
    # Every function is handed all the words. In C's calling conventions the caller clears arguments away, so
    # a function that takes fewer never notices the rest.
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        word = ir.IntType(64)
        data = context.make_array(table)(context, builder, values[0]).data
        row = builder.gep(data, [builder.mul(values[1], word(1 + MAX_ARGUMENTS))])
        address, *arguments = (builder.load(builder.gep(row, [word(i)])) for i in range(1 + MAX_ARGUMENTS))
        kind = ir.FunctionType(ir.VoidType(), [word] * MAX_ARGUMENTS)
        builder.call(builder.inttoptr(address, kind.as_pointer()), arguments)

    return types.void(table, index), emit


def _interpret(table: Annotated[Any, types.int64[:, ::1]]) -> None:
    for index in range(len(table)):
        _execute(table, index)
