"""Loops and matrix products, one array operation at a time."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import TYPE_CHECKING, Any

from tidemill_kernels.loops import Loop, Term, number, storing
from tidemill_kernels.specs import Array, Call

if TYPE_CHECKING:
    from tidemill_kernels.backend import Backend

_REDUCTIONS = {"add": "sum", "maximum": "max", "minimum": "min"}


class _Functions(dict[str, Callable[..., Array]]):
    def __init__(self, xp: Any) -> None:
        super().__init__(cast=lambda x, dtype: x.astype(dtype))
        self._xp = xp

    def __missing__(self, name: str) -> Any:
        return getattr(self._xp, name)


_functions = cache(_Functions)


def loop(backend: Backend, work: Loop) -> Call:
    """Write each output of the formula, for every element of the loop's shape."""
    return lambda: finish(backend.xp, work, None)


def product(backend: Backend, a: Array, b: Array, tail: Loop, *, sparse: bool = False) -> Call:
    """Run `tail`, a loop that reduces nothing, on `a @ b`. Both may be any views, and stacks of matrices.

    `sparse` says that `a` is likely to hold many zeros, which a back end may skip.
    """

    def call() -> None:
        rows = a.reshape(-1, a.shape[-1]) if b.ndim == 2 and a.size else a
        finish(backend.xp, tail, (rows @ b).reshape(tail.shape))

    return call


def matmul(backend: Backend, a: Array, b: Array, out: Array) -> Call:
    """`out = a @ b`."""
    return backend.product(a, b, storing(out))


def finish(xp: Any, work: Loop, product: Array) -> None:
    """Run a loop at once. If it is a tail, `product` is what it follows."""

    def leaf(term: Term) -> Array:
        if term.op == "constant":
            return xp.full((), number(term), term.dtype)
        return product if term.op == "product" else work.inputs[term.value]

    values = work.formula.evaluate(_functions(xp), leaf)
    for output, value, out in zip(work.formula.outputs, values, work.outputs, strict=True):
        kept = (1,) * (len(work.shape) - out.ndim) + out.shape
        if axes := tuple(axis for axis, length in enumerate(work.shape) if length != kept[axis]):
            whole = value if value.shape == work.shape else xp.broadcast_to(value, work.shape)
            value = getattr(xp, _REDUCTIONS[output.combine])(whole, axis=axes).reshape(out.shape)
        out[...] = getattr(xp, output.combine)(out, value) if output.adding else value
