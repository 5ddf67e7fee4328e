"""Compiling the CUDA sources, and binding a kernel to its arguments.

CUDA takes a kernel's arguments as raw bytes, so one of the wrong type or layout corrupts memory in silence.
Each is therefore converted to, or checked against, the type that the source declares.
"""

import re
from collections.abc import Callable
from functools import lru_cache, partial
from importlib.resources import files
from typing import Any

import numpy as np

from tidemill_kernels.cuda import rules
from tidemill_kernels.specs import Array, Call, DeviceError

THREADS = 512
OPTIONS = ("--std=c++17", f"-DTHREADS={THREADS}")
GENERATED_OPTIONS = (*OPTIONS, "--fmad=false")
"""A term has to round alike in every loop that computes it, or it might not equal its own maximum."""
MODULES_KEPT = 256

LARGEST_COUNT = 2**31 - THREADS
"""Kernels index a batch with 32 bits, since a GPU is slow to divide 64."""

DTYPES: dict[str, Any] = {
    "float": np.float32,
    "double": np.float64,
    "int": np.int32,
}


def source() -> str:
    """The headers and then the kernels, as one text. CuPy keeps its compiled form on disk."""
    paths = sorted(files(__package__).joinpath("sources").iterdir(), key=lambda path: path.name)
    ordered = [path for suffix in (".cuh", ".cu") for path in paths if path.name.endswith(suffix)]
    return rules.source() + "".join(f'#line 1 "{path.name}"\n{path.read_text("utf-8")}' for path in ordered)


def with_header(kernels: str) -> str:
    return files(__package__).joinpath("sources", "common.cuh").read_text("utf-8") + kernels


def blocks_for(count: int, each: int) -> int:
    return -(-count // each)


class Launches:
    """The compiled kernels. A bound one runs on the stream that is current when it is called."""

    def __init__(self, cupy: Any) -> None:
        self.generated = lru_cache(MODULES_KEPT)(
            lambda kernels: cupy.RawModule(code=with_header(kernels), options=GENERATED_OPTIONS)
        )
        code = source()
        module = cupy.RawModule(code=code, options=OPTIONS)
        self._kernels = {
            name: (module.get_function(name), [_converter(name, each) for each in parameters.split(",")])
            for name, parameters in re.findall(r"^KERNEL (\w+)\(([^)]*)\)", code, re.MULTILINE)
        }

    def blocks(self, name: str, count: int, *arguments: object) -> Call:
        """Kernel `name` on `count` blocks. None stands for a null pointer."""
        kernel, converters = self._kernels[name]
        values = tuple([convert(value) for convert, value in zip(converters, arguments, strict=True)])
        return partial(kernel, (count,), (THREADS,), values)

    def over(self, name: str, *arguments: Any) -> Call:
        """Kernel `name` with a thread for each element of its last array, whose size it is also given."""
        size = arguments[-1].size
        return self.blocks(name, blocks_for(size, THREADS), *arguments, size)


def _converter(kernel: str, declaration: str) -> Callable[[Any], object]:
    kind, name = declaration.split()[-2:]
    if kind.endswith("*"):
        return partial(_pointer, f"{kernel}'s {name}", np.dtype(DTYPES[kind[:-1]]))
    if kind == "int":
        return checked_count
    # CuPy passes a struct by value when it is given as a NumPy array of one element.
    convert: Callable[[Any], object] = DTYPES.get(kind, np.asarray)
    return convert


def _pointer(name: str, dtype: np.dtype[Any], array: Array | None) -> Array | None:
    if array is not None and (
        isinstance(array, np.ndarray) or array.dtype != dtype or not array.flags.c_contiguous
    ):
        raise TypeError(
            f"{name} must be a contiguous {dtype} array on the GPU, not a {type(array).__module__} array of "
            f"{array.dtype} with shape {array.shape} and strides {array.strides}."
        )
    return array


def address(array: Array | None) -> int:
    """Where a float32 array starts, for a pointer that does not go through CuPy. It keeps nothing alive."""
    _pointer("An operand", np.dtype(np.float32), array)
    return 0 if array is None else int(array.data.ptr)


def checked_count(value: int) -> np.int32:
    if value > LARGEST_COUNT:
        raise DeviceError(
            f"A layer has {value:,} values for one batch, and the GPU kernels can index {LARGEST_COUNT:,}. "
            "Lower training.batch_size."
        )
    return np.int32(value)
