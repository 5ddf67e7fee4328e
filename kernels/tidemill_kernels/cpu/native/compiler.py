"""Compiling with Numba on first use, behind a disk cache that is safe to share and to upgrade.

Numba's own cache looks only at the file that holds a function, and processes that add two variants of one
function at the same moment can swap their entries. So each variant is compiled under a name of its own,
which includes a digest of all the kernels' sources and of the processor.
"""

import hashlib
import inspect
from collections.abc import Callable
from functools import cache
from pathlib import Path
from pickle import UnpicklingError
from typing import Annotated, Any, TypeAlias, cast, get_args

import numba
from numba import types
from numba.core.caching import FunctionCache, NullCache
from numba.core.ccallback import CFunc
from numba.extending import intrinsic

from tidemill_kernels.cpu.native import host

Floats: TypeAlias = Annotated[Any, types.CPointer(types.float32)]
Ints: TypeAlias = Annotated[Any, types.CPointer(types.int32)]
Offsets: TypeAlias = Annotated[Any, types.CPointer(types.int64)]
Doubles: TypeAlias = Annotated[Any, types.CPointer(types.float64)]

Function: TypeAlias = Callable[..., Any]

# Kernels allocate nothing. Without Numba's runtime, their cached code needs none of the compiler.
_OPTIONS = {"error_model": "numpy", "_nrt": False}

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
    compiled = CFunc(_named(function), (parameter_types(function), types.void), {}, dict(_OPTIONS))
    _compile(compiled, function)
    return compiled


@cache
def for_python(function: Function) -> Function:
    """Compile to a function that Python calls, and that lets go of the GIL."""
    compiled = numba.njit(nogil=True, **_OPTIONS)(_named(function))
    _compile(compiled, function, parameter_types(function))
    compiled.disable_compile()
    return cast(Function, compiled)


class _Cache(FunctionCache):  # type: ignore[misc]
    """Numba's own imports the whole compiler before it reads an entry, which takes longer than a small training."""

    def load_overload(self, signature: Any, context: Any) -> Any:
        return self._load_overload(signature, context)


def _named(function: Function) -> Function:
    constants = [str(cell.cell_contents) for cell in function.__closure__ or ()]
    function.__qualname__ = "_".join([function.__name__, *constants, digest()])
    return function


def _compile(compiled: Any, function: Function, *signature: Any) -> None:
    try:
        compiled._cache = _Cache(function)
        compiled.compile(*signature)
    except (RuntimeError, OSError, EOFError, UnpicklingError):
        # No cache folder is writable, the disk is full, or a crash cut an entry short: no reason not to train.
        compiled._cache = NullCache()
        compiled.compile(*signature)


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
