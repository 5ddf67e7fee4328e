"""A symbol: one node of an expression, with the operators and methods of an array."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, NoReturn

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

# The methods below are spellings of the package's functions, which in turn build symbols.
import tidemill.graph as g
from tidemill.graph.op import Op
from tidemill.graph.shapes import Shape, ShapeError, axis_of

_NO_ARRAY = "a symbol isn't an array: use the functions of tidemill.graph, or a variable's value, .data"


def _namesake(function: Any) -> Any:
    """The function of this package that does what one of NumPy's does."""
    renamed = {"absolute": "abs", "bitwise_and": "logical_and", "bitwise_or": "logical_or"}
    name = renamed.get(function.__name__, function.__name__)
    if not callable(getattr(g, name, None)):
        raise TypeError(f"np.{function.__name__} needs an array, and {_NO_ARRAY}")
    return getattr(g, name)


def _method(function: str) -> Any:
    return lambda self, *arguments, **keywords: getattr(g, function)(self, *arguments, **keywords)


def _reflected(function: str) -> Any:
    return lambda self, other: getattr(g, function)(other, self)


def _spread(arguments: tuple[Any, ...]) -> Any:
    """Lets `x.reshape(2, 3)` mean `x.reshape((2, 3))`."""
    return arguments[0] if len(arguments) == 1 and isinstance(arguments[0], Sequence) else arguments


class Symbol:
    """The result of `op` on `inputs`. Never changed once made; it hashes by identity."""

    def __init__(self, op: Op, /, *inputs: Symbol, **settings: Any) -> None:
        self.op = op
        self.inputs = inputs
        self.settings = settings
        self.shape: Shape = op.shape(self)
        self.dtype: np.dtype[Any] = op.dtype(self)

    def on(self, *inputs: Symbol) -> Symbol:
        """The same operation on other inputs."""
        if all(new is old for new, old in zip(inputs, self.inputs, strict=True)):
            return self
        return Symbol(self.op, *inputs, **self.settings)

    @property
    def name(self) -> str | None:
        return self.settings.get("name")

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @cached_property
    def lengths(self) -> tuple[int, ...]:
        """The shape of a symbol whose lengths are all known."""
        lengths = tuple(length for length in self.shape if length is not None)
        if len(lengths) < self.ndim:
            raise ShapeError(f"every length must be known here, but the shape is {self.shape}")
        return lengths

    @property
    def T(self) -> Symbol:
        return g.transpose(self)

    def size(self, dim: int | None = None) -> Shape | int | None:
        return self.shape if dim is None else self.shape[axis_of(self.shape, dim)]

    def dim(self) -> int:
        return self.ndim

    def numel(self) -> int:
        return math.prod(self.lengths)

    def squeeze(self, axis: int | None = None, *, dim: int | None = None) -> Symbol:
        return g.squeeze(self, axis if dim is None else dim)

    def unsqueeze(self, dim: int) -> Symbol:
        return g.expand_dims(self, dim)

    def contiguous(self) -> Symbol:
        """Itself: the executable copies where it must."""
        return self

    def reshape(self, *shape: Any) -> Symbol:
        return g.reshape(self, _spread(shape))

    def permute(self, *axes: Any) -> Symbol:
        return g.transpose(self, _spread(axes) or None)

    def transpose(self, *axes: Any) -> Symbol:
        """Two numbers swap those axes, as in PyTorch; anything else is an order of axes, as in NumPy."""
        return g.swapaxes(self, *axes) if len(axes) == 2 else self.permute(*axes)

    def astype(self, dtype: DTypeLike) -> Symbol:
        return g.cast(self, dtype)

    def float(self) -> Symbol:
        return self.astype(np.float32)

    def long(self) -> Symbol:
        return self.astype(np.int64)

    def eval(self, values: Mapping[Symbol, ArrayLike] | None = None) -> NDArray[Any]:
        """The value, given those of the inputs. For repeated use, `function` is faster."""
        values = values or {}
        result: NDArray[Any] = g.function(list(values), self)(*values.values())
        return result

    view = reshape
    flatten, chunk, t = _method("flatten"), _method("chunk"), _method("transpose")
    sum, mean, var, std = _method("sum"), _method("mean"), _method("var"), _method("std")
    max, min, argmax, argmin = _method("max"), _method("min"), _method("argmax"), _method("argmin")
    abs, exp, log, sqrt = _method("abs"), _method("exp"), _method("log"), _method("sqrt")
    relu, tanh, sigmoid, softmax = _method("relu"), _method("tanh"), _method("sigmoid"), _method("softmax")
    square, pow, dot, matmul = _method("square"), _method("power"), _method("dot"), _method("matmul")
    clip, clamp, detach, bmm = _method("clip"), _method("clip"), _method("stop_gradient"), _method("bmm")

    __add__, __radd__ = _method("add"), _reflected("add")
    __sub__, __rsub__ = _method("subtract"), _reflected("subtract")
    __mul__, __rmul__ = _method("multiply"), _reflected("multiply")
    __truediv__, __rtruediv__ = _method("divide"), _reflected("divide")
    __pow__, __rpow__ = _method("power"), _reflected("power")
    __matmul__, __rmatmul__ = _method("matmul"), _reflected("matmul")
    __and__, __rand__ = _method("logical_and"), _reflected("logical_and")
    __or__, __ror__ = _method("logical_or"), _reflected("logical_or")
    __neg__, __abs__, __invert__ = _method("negative"), _method("abs"), _method("logical_not")
    __lt__, __le__ = _method("less"), _method("less_equal")
    __gt__, __ge__ = _method("greater"), _method("greater_equal")
    __eq__, __ne__ = _method("equal"), _method("not_equal")
    __getitem__, __pos__ = _method("index"), contiguous
    __hash__ = object.__hash__

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **keywords: Any) -> Any:
        """Makes `array * symbol` and `np.exp(symbol)` symbols."""
        return _namesake(ufunc)(*operands) if method == "__call__" and not keywords else NotImplemented

    def __array_function__(self, function: Any, types: Any, arguments: Any, keywords: Any) -> Any:
        return _namesake(function)(*arguments, **keywords)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NoReturn:
        raise TypeError(_NO_ARRAY)

    def __bool__(self) -> NoReturn:
        raise TypeError("a symbol has no value for `if`, `and` or `or` to test: use where(condition, a, b)")

    def __len__(self) -> int:
        if not self.shape or self.shape[0] is None:
            raise TypeError(f"to count or loop over shape {self.shape}, its first length must be known")
        return self.shape[0]

    def __iter__(self) -> Iterator[Symbol]:
        return (self[position] for position in range(len(self)))

    def __repr__(self) -> str:
        return f"<{self.name or self.op.name}: {self.dtype} {self.shape}>"


Operand = Symbol | ArrayLike
