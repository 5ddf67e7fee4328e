"""The symbols that expressions start from: inputs, constants and shared variables."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from tidemill.graph.compiler.emitter import Emitter
from tidemill.graph.op import Op
from tidemill.graph.shapes import Shape, ShapeError
from tidemill.graph.symbol import Operand, Symbol
from tidemill_kernels import Array


class Declared(Op):
    """A leaf whose array the caller of the executable supplies."""

    def shape(self, node: Symbol) -> Shape:
        return tuple(node.settings["shape"])

    def dtype(self, node: Symbol) -> np.dtype[Any]:
        dtype: np.dtype[Any] = np.dtype(node.settings["dtype"])
        return dtype


class Held(Op):
    """A leaf that carries its array."""

    def shape(self, node: Symbol) -> Shape:
        return tuple(node.settings["value"].shape)

    def dtype(self, node: Symbol) -> np.dtype[Any]:
        dtype: np.dtype[Any] = node.settings["value"].dtype
        return dtype

    def emit(self, code: Emitter, node: Symbol, arrays: Sequence[Array]) -> Array:
        return code.constant(node.settings["value"])


INPUT, CONSTANT, SHARED = Declared("input"), Held("constant"), Held("shared")


class Shared(Symbol):
    """A symbol with a value that lasts between calls. Its shape and dtype are fixed by the first value."""

    def __init__(self, value: ArrayLike, name: str | None = None) -> None:
        super().__init__(SHARED, value=np.array(_numbers(value), order="C"), name=name)

    def __eq__(self, other: Any) -> Any:
        """Between two variables it is identity, so that `variable in a_list` works."""
        return self is other if isinstance(other, Shared) else super().__eq__(other)

    def __ne__(self, other: Any) -> Any:
        return self is not other if isinstance(other, Shared) else super().__ne__(other)

    __hash__ = Symbol.__hash__

    @property
    def data(self) -> NDArray[Any]:
        """The value itself: writing into it changes the variable."""
        value: NDArray[Any] = self.settings["value"]
        return value

    @data.setter
    def data(self, value: ArrayLike) -> None:
        self.set_value(value)

    def get_value(self) -> NDArray[Any]:
        return self.data.copy()

    def set_value(self, value: ArrayLike) -> None:
        what = f"shared variable {self.name or 'without a name'}"
        array = converted(value, self.dtype, what)
        if array.shape != self.shape:
            raise ShapeError(f"{what} has shape {self.shape}, but the new value has shape {array.shape}")
        self.data[...] = array


def shared(value: ArrayLike, name: str | None = None) -> Shared:
    """A variable that holds a copy of `value`, and that a function's `updates` can change."""
    return Shared(value, name)


def input(name: str | None = None, shape: Sequence[int | None] = (), dtype: DTypeLike = "float32") -> Symbol:
    """An argument of a function. None in `shape` stands for any length."""
    lengths = tuple(None if length is None else int(length) for length in shape)
    if any(length is not None and length < 0 for length in lengths):
        raise ShapeError(f"shape {lengths} has a negative length: write None for a length that varies")
    return Symbol(INPUT, name=name, shape=lengths, dtype=np.dtype(dtype).name)


def scalar(name: str | None = None, dtype: DTypeLike = "float32") -> Symbol:
    return input(name, (), dtype)


def vector(name: str | None = None, dtype: DTypeLike = "float32") -> Symbol:
    return input(name, (None,), dtype)


def matrix(name: str | None = None, dtype: DTypeLike = "float32") -> Symbol:
    return input(name, (None, None), dtype)


def tensor(name: str | None = None, ndim: int = 4, dtype: DTypeLike = "float32") -> Symbol:
    return input(name, (None,) * ndim, dtype)


def constant(value: ArrayLike, dtype: DTypeLike | None = None) -> Symbol:
    return Symbol(CONSTANT, value=np.array(_numbers(value), dtype, order="C"))


def as_symbol(value: Operand) -> Symbol:
    return value if isinstance(value, Symbol) else constant(value)


def converted(value: ArrayLike, dtype: np.dtype[Any], what: str) -> NDArray[Any]:
    """`value` in that dtype. Floats may be rounded, but a fraction never becomes a whole number."""
    array = _numbers(value)
    with np.errstate(invalid="ignore"):
        result = array.astype(dtype, copy=False)
    if dtype.kind != "f" and not np.array_equal(result, array):
        raise TypeError(f"{what} is of type {dtype}, which can't hold {array[result != array].flat[0]}")
    return result


def _numbers(value: ArrayLike) -> NDArray[Any]:
    if value is None:
        raise TypeError(
            "None isn't a number. If it is the length of a batch, that is known only when rows arrive: "
            "use mean() to divide by it, and zeros_like() for an array of that length"
        )
    array = np.asarray(value)
    if array.dtype.kind not in "biuf":
        raise TypeError(f"expected numbers, but got {value!r:.60}")
    return array
