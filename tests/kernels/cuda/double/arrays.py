"""Device arrays: NumPy computes with them, but they refuse to mix with its own, as CuPy's do."""

import math
import operator
from functools import partial
from types import SimpleNamespace

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from tests.kernels.cuda.double import memory
from tests.kernels.cuda.double.streams import get_current_stream

LAYOUT = {"shape", "dtype", "size", "ndim", "strides", "flags", "nbytes", "itemsize"}
VIEWS = {"ravel", "reshape", "squeeze", "swapaxes", "transpose", "view"}
COMPUTED = {"all", "any", "argmax", "argmin", "astype", "copy", "max", "mean", "min", "sum"}


class ndarray(NDArrayOperatorsMixin):
    def __init__(self, host, allocation):
        self.host, self.allocation = host, allocation

    def __getattr__(self, name):
        if name in LAYOUT:
            return getattr(self.host, name)
        if name in VIEWS | COMPUTED:
            return partial(view if name in VIEWS else compute, getattr(np.ndarray, name), self)
        raise AttributeError(name)

    @property
    def T(self):
        return self.transpose()

    @property
    def data(self):
        memory.by_address[self.host.ctypes.data] = self.allocation
        return SimpleNamespace(ptr=self.host.ctypes.data)

    def __len__(self):
        return len(self.host)

    def __getitem__(self, index):
        parts = index if isinstance(index, tuple) else (index,)
        if any(isinstance(part, ndarray | np.ndarray | list) for part in parts):
            return compute(operator.getitem, self, _checked(parts))
        return ndarray(self.host[parts if ... in parts else (*parts, ...)], self.allocation)

    def __setitem__(self, index, value):
        overwrite(operator.setitem, self, _checked(index if isinstance(index, tuple) else (index,)), value)

    def fill(self, value):
        overwrite(np.ndarray.fill, self, value)

    def get(self):
        get_current_stream().synchronize()
        return self.host.copy()

    def set(self, arr, stream=None):
        """Pinned memory is read whenever the stream gets to the copy, and other memory at once."""
        stream, target = stream or get_current_stream(), self.host
        get_current_stream().refuse_in_capture("a copy from the host")
        if not isinstance(arr, np.ndarray) or (arr.dtype, arr.shape) != (self.dtype, self.shape):
            raise TypeError("set takes a NumPy array of the same type and shape")
        if not target.flags.forc:
            raise RuntimeError("Cannot set to non-contiguous array")
        source = arr if memory.is_pinned(arr) else arr.copy()
        stream.submit(lambda replayed: np.copyto(target, source), [self.allocation])

    def __array__(self, dtype=None, copy=None):
        raise TypeError("Implicit conversion to a NumPy array is not allowed.")

    def __array_ufunc__(self, ufunc, method, *inputs, out=(None,), **options):
        return compute(ufunc, *inputs, out=out[0], **options) if method == "__call__" else NotImplemented

    def __reduce__(self):
        raise TypeError("A device array would be copied through the host to be pickled.")

    def __bool__(self):
        return bool(self.get())

    def __float__(self):
        return float(self.get())

    def __int__(self):
        return int(self.get())


def empty(shape, dtype=float):
    shape = (shape,) if isinstance(shape, int | np.integer) else tuple(shape)
    allocation = memory.alloc(math.prod(shape) * np.dtype(dtype).itemsize)
    return ndarray(allocation.bytes.view(dtype).reshape(shape), allocation)


def view(function, array, *arguments, **options):
    """`function`'s result as a view of `array` or, where NumPy has to copy, as a computed copy."""
    result = function(array.host, *arguments, **options)
    if result.size and not np.may_share_memory(result, array.host):
        return compute(function, array, *arguments, **options)
    return ndarray(result, array.allocation)


def overwrite(function, *arguments, **options):
    """Run, or capture, a NumPy function that writes to one of its arguments."""
    call, memories = _on_host(function, arguments, options)
    stream = get_current_stream()
    stream.submit(lambda replayed: call(), memories)
    # Waiting is not needed, but it raises any error where it belongs.
    stream.run_until(stream.submitted)


def compute(function, *arguments, out=None, **options):
    """Run, or capture, a NumPy function that returns its result."""
    stream = get_current_stream()
    if function is np.matmul and stream.is_capturing():
        raise NotImplementedError("calling cuBLAS API during stream capture is currently unsupported")
    if unknown := options.keys() & {"where", "initial"}:
        raise TypeError(f"CuPy's {function.__name__} takes no {unknown}")
    if out is not None:
        if function.__name__ == "min":
            raise TypeError("CuPy's min hands its `out` on as the dtype")
        overwrite(function, *arguments, out=out, **options)
        return out

    call, memories = _on_host(function, arguments, options)
    stream.run_until(stream.submitted)
    with np.errstate(all="ignore"):
        value = np.asarray(call())
    result = empty(value.shape, value.dtype)
    target = result.host
    if stream.is_capturing():
        stream.submit(lambda replayed: np.copyto(target, call()), [*memories, result.allocation])
    target[...] = value
    return result


def _on_host(function, arguments, options):
    memories = []
    keywords = {key: _unwrapped(value, memories) for key, value in options.items()}
    return partial(function, *_unwrapped(arguments, memories), **keywords), memories


def _unwrapped(value, memories):
    if isinstance(value, np.ndarray):
        raise TypeError(f"Unsupported type {type(value)}: a host array among device arrays")
    if isinstance(value, tuple | list):
        return type(value)(_unwrapped(item, memories) for item in value)
    if isinstance(value, ndarray):
        memories.append(value.allocation)
        return value.host
    return value


def _checked(index):
    for part in index:
        if isinstance(part, list) or (isinstance(part, ndarray) and part.dtype == bool):
            get_current_stream().refuse_in_capture("an index that goes through the host")
    return index
