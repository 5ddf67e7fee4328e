"""Compiling with Numba on first use, behind a disk cache that is safe to share and to upgrade.

Numba's own cache looks only at the file that holds a function, and processes that add two variants of one
function at the same moment can swap their entries. So each variant is compiled under a name of its own,
which includes a digest of this whole folder and of the processor.
"""

import hashlib
import inspect
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Annotated, Any, TypeAlias, get_args

import numba
from numba import types
from numba.core.caching import FunctionCache
from numba.extending import intrinsic

from tidemill_kernels.cpu import host

Floats: TypeAlias = Annotated[Any, types.CPointer(types.float32)]
Ints: TypeAlias = Annotated[Any, types.CPointer(types.int32)]
Bytes: TypeAlias = Annotated[Any, types.CPointer(types.uint8)]
Offsets: TypeAlias = Annotated[Any, types.CPointer(types.int64)]
Words: TypeAlias = Annotated[Any, types.CPointer(types.uint64)]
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
    return numba.cfunc(types.void(*parameter_types(function)), **_options(function))(function)


@cache
def for_python(function: Function) -> Function:
    """Compile to a function that Python calls, and that lets go of the GIL."""
    compiled: Function = numba.njit(parameter_types(function), nogil=True, **_options(function))(function)
    return compiled


def _options(function: Function) -> dict[str, Any]:
    constants = [str(cell.cell_contents) for cell in function.__closure__ or ()]
    function.__qualname__ = "_".join([function.__name__, *constants, _digest()])
    try:
        FunctionCache(function)
    except RuntimeError:  # Neither the package, the user's cache folder nor NUMBA_CACHE_DIR is writable.
        return {"error_model": "numpy"}
    return {"error_model": "numpy", "cache": True}


@cache
def _digest() -> str:
    digest = hashlib.sha256(f"{host.PROCESSOR} {host.FEATURES}".encode())
    for source in [
        *sorted(Path(__file__).parent.glob("*.py")),
        Path(__file__).parents[1] / "reference/dropout.py",
    ]:
        digest.update(source.read_bytes())
    return digest.hexdigest()[:12]
