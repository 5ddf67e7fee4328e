"""Lets code that is written for symbols take arrays too: an array gives an array, a symbol gives a symbol."""

from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tidemill import graph as g
from tidemill.graph.leaves import converted

_inside_forward: ContextVar[bool] = ContextVar("inside_forward", default=False)


def call_forward(forward: Callable[..., Any], arguments: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
    values = [*arguments, *keywords.values()]
    # Inside another module even an array gives a symbol, or the inner parameters would be frozen in silence.
    symbolic = _inside_forward.get() or any(map(_holds_symbol, values))
    arrays: dict[g.Symbol, NDArray[np.float32]] = {}

    def as_symbol(value: Any) -> Any:
        if not _is_array(value):
            return value
        array = converted(value, np.dtype(np.float32), "a module's input")
        symbol = g.constant(array) if symbolic else g.input(shape=array.shape)
        arrays[symbol] = array
        return symbol

    arguments = [as_symbol(value) for value in arguments]
    keywords = {name: as_symbol(value) for name, value in keywords.items()}
    token = _inside_forward.set(True)
    try:
        result = forward(*arguments, **keywords)
    finally:
        _inside_forward.reset(token)
    return result if symbolic else _evaluated(result, arrays)


def also_for_arrays(function: Callable[..., g.Symbol]) -> Callable[..., Any]:
    """`function`, evaluated at once when none of its arguments is a symbol."""

    def wrapper(*arguments: Any, **keywords: Any) -> Any:
        result = function(*arguments, **keywords)
        return result if any(map(_holds_symbol, [*arguments, *keywords.values()])) else result.eval()

    wrapper.__doc__ = function.__doc__
    return wrapper


def _holds_symbol(value: object) -> bool:
    return any(map(_holds_symbol, value)) if isinstance(value, list | tuple) else isinstance(value, g.Symbol)


def _is_array(value: object) -> bool:
    listed = isinstance(value, list) or hasattr(value, "__array__")
    return listed and not _holds_symbol(value) and not np.isscalar(value)


def _evaluated(result: Any, inputs: Mapping[g.Symbol, NDArray[np.float32]]) -> Any:
    # One function for all results, so that they see the same dropout masks.
    several = isinstance(result, list | tuple)
    arrays = g.function(list(inputs), result if several else [result])(*inputs.values())
    arrays = [array.astype(np.float32) if array.dtype == np.float64 else array for array in arrays]
    return tuple(arrays) if several else arrays[0]
