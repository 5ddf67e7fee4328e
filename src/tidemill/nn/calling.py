"""Lets code that is written for symbols take arrays too: an array gives an array, a symbol gives a symbol."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from contextvars import ContextVar
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from tidemill import graph as g
from tidemill.graph.compiler.executable import keep
from tidemill.graph.leaves import as_symbol, converted
from tidemill.graph.records import record
from tidemill.graph.traversal import ordered
from tidemill_kernels import Device

_inside_forward: ContextVar[bool] = ContextVar("inside_forward", default=False)

FUNCTIONS_KEPT = 4
_functions: WeakKeyDictionary[Any, dict[Hashable, g.Function]] = WeakKeyDictionary()
"""Each module's last graphs. A call that traces one of them again gets its compiled code."""


def call_forward(module: Any, arguments: Sequence[Any], keywords: Mapping[str, Any], device: Device) -> Any:
    values = [*arguments, *keywords.values()]
    # Inside another module even an array gives a symbol, or the inner parameters would be frozen in silence.
    symbolic = _inside_forward.get() or any(map(_holds_symbol, values))
    arrays: dict[g.Symbol, NDArray[np.float32]] = {}

    def traced(value: Any) -> Any:
        if not _is_array(value):
            return value
        array = converted(value, np.dtype(np.float32), "a module's input")
        symbol = g.constant(array) if symbolic else g.input(shape=array.shape)
        arrays[symbol] = array
        return symbol

    arguments = [traced(value) for value in arguments]
    keywords = {name: traced(value) for name, value in keywords.items()}
    token = _inside_forward.set(True)
    try:
        result = module.forward(*arguments, **keywords)
    finally:
        _inside_forward.reset(token)
    return result if symbolic else _evaluated(module, result, arrays, device)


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


def _evaluated(
    module: Any, result: Any, inputs: Mapping[g.Symbol, NDArray[np.float32]], device: Device
) -> Any:
    # One function for all results, so that they see the same dropout masks.
    several = isinstance(result, list | tuple)
    outputs = list(map(as_symbol, result if several else [result]))
    variables = [node for node in ordered(outputs) if isinstance(node, g.Shared)]
    records, positions = record([*inputs, *variables], outputs)
    key = records, *positions, *(symbol.shape for symbol in inputs), *map(id, variables), device
    known = _functions.setdefault(module, {})
    function = known.get(key) or keep(
        known, key, g.function(list(inputs), outputs, device=device), FUNCTIONS_KEPT
    )
    arrays = function(*inputs.values())
    arrays = [array.astype(np.float32) if array.dtype == np.float64 else array for array in arrays]
    return tuple(arrays) if several else arrays[0]
