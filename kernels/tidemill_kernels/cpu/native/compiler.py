"""Compiling with Numba on first use, behind a disk cache that is safe to share and to upgrade.

Numba's own cache looks only at the file that holds a function, and processes that add two variants of one
function at the same moment can swap their entries. So each variant is compiled under a name of its own,
which includes a digest of all the kernels' sources and of the processor.
"""

import hashlib
import inspect
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from pickle import UnpicklingError
from typing import Annotated, Any, TypeAlias, get_args

import numba
from numba import types
from numba.extending import intrinsic

from tidemill_kernels.cpu.native import host

Floats: TypeAlias = Annotated[Any, types.CPointer(types.float32)]
Ints: TypeAlias = Annotated[Any, types.CPointer(types.int32)]
Offsets: TypeAlias = Annotated[Any, types.CPointer(types.int64)]
FlatArray: TypeAlias = Annotated[Any, types.float32[::1]]
Float: TypeAlias = Annotated[Any, types.float32]

Function: TypeAlias = Callable[..., Any]

primitive: Callable[[Function], Function] = intrinsic(prefer_literal=True)
"""Marks a function that takes Numba types and returns a signature and the emitter of its LLVM code."""


def inline(function: Function) -> Function:
    """Mark a piece of a kernel, which is compiled into its callers."""
    piece: Function = numba.njit(
        forceinline=True, error_model="numpy", no_cpython_wrapper=True, no_cfunc_wrapper=True
    )(function)
    return piece


def parameter_types(function: Function) -> tuple[Any, ...]:
    """The Numba types that a function's annotations stand for."""
    annotations = (parameter.annotation for parameter in inspect.signature(function).parameters.values())
    return tuple(types.int64 if kind is int else get_args(kind)[1] for kind in annotations)


@cache
def for_programs(function: Function) -> Any:
    """Compile to a C function, whose `.address` a program calls."""
    return _compile(function, partial(numba.cfunc, types.void(*parameter_types(function))))


@cache
def for_python(function: Function) -> Function:
    """Compile to a function that Python calls, and that lets go of the GIL."""
    return _compile(function, partial(numba.njit, parameter_types(function), nogil=True))


def _compile(function: Function, compiler: Callable[..., Callable[[Function], Function]]) -> Function:
    constants = [str(cell.cell_contents) for cell in function.__closure__ or ()]
    function.__qualname__ = "_".join([function.__name__, *constants, digest()])
    try:
        return compiler(error_model="numpy", cache=True)(function)
    except (RuntimeError, OSError, EOFError, UnpicklingError):
        # No cache folder is writable, the disk is full, or a crash cut an entry short: no reason not to train.
        return compiler(error_model="numpy")(function)


@cache
def digest() -> str:
    """Changes with the processor and with any source that compiled code is made from."""
    hashed = hashlib.sha256(f"{host.PROCESSOR} {host.FEATURES}".encode())
    package = Path(__file__).parents[2]
    for source in sorted(
        [*package.glob("cpu/**/*.py"), *package.glob("reference/*.py"), package / "loops.py"]
    ):
        hashed.update(source.read_bytes())
    return hashed.hexdigest()[:12]
