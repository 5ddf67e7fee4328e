"""Compiled functions of symbols, with defaults, updates and givens."""

import threading
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any, get_args

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tidemill.graph.compiler.bound import Bound
from tidemill.graph.compiler.executable import Key, Value, keep
from tidemill.graph.compiler.rows import mixing, rows_per_block
from tidemill.graph.leaves import INPUT, Shared, as_symbol, converted, input
from tidemill.graph.op import PROBE_ROWS
from tidemill.graph.ops.broadcasting import cast
from tidemill.graph.ops.statistics import increments
from tidemill.graph.shapes import ShapeError, agree
from tidemill.graph.symbol import Operand, Symbol
from tidemill.graph.traversal import ordered, substitute
from tidemill_kernels import Device

EXECUTABLES_KEPT = 4

Pairs = Mapping[Key, Value] | Iterable[tuple[Key, Value]]


class Function:
    """Call it with a value for each input, by position or by name.

    The first calls with a set of shapes run op by op. Then it compiles, and may round differently.
    """

    def __init__(
        self,
        inputs: Sequence[Symbol],
        outputs: Operand | Sequence[Operand] | None = None,
        updates: Pairs[Shared, Operand] | None = None,
        givens: Pairs[Symbol, Operand] | None = None,
        defaults: Pairs[Symbol | str, ArrayLike] | None = None,
        device: Device = "cpu",
    ) -> None:
        """`outputs` is one expression or a list, and the result is likewise.

        `updates` gives shared variables new values after each call, all computed from the old ones.
        `givens` replaces symbols in the outputs and updates. `defaults` makes inputs optional.
        `device` computes, while arguments, results and variables stay NumPy arrays.
        """
        if isinstance(inputs, Symbol):
            raise TypeError(f"inputs must be a list: write [{inputs.name or 'x'}]")
        if device not in get_args(Device):
            raise ValueError(f'device must be "cpu" or "cuda", not {device!r}')
        self.inputs, self._device = list(inputs), device
        self._check_inputs()
        self._defaults = {
            (position := self._position(key)): self._fitting(position, self._argument(position, value)).copy()
            for key, value in _unique(defaults, "defaults").items()
        }
        outputs = () if outputs is None else outputs
        self._single = not isinstance(outputs, list | tuple)
        listed: Sequence[Any] = outputs if isinstance(outputs, list | tuple) else [outputs]
        changes = {old: _standing_for(old, new, "update") for old, new in _unique(updates, "updates").items()}
        moved = increments([*map(as_symbol, listed), *changes.values()])
        changes = {
            old: cast(old + by, old.dtype) for old, by in moved.items() if isinstance(old, Shared)
        } | changes
        self._updated = list(changes)
        for variable in self._updated:
            if not isinstance(variable, Shared):
                raise TypeError(f"only a shared variable can be updated, not {variable!r}")
        self._results = self._given([*map(as_symbol, listed), *changes.values()], _unique(givens, "givens"))
        for node in ordered(self._results):
            if node.op is INPUT and node not in set(self.inputs):
                raise ValueError(f"the outputs or updates need {node!r}: add it to the inputs or the givens")
        self._compiled: dict[tuple[tuple[int, ...], ...], Bound] = {}
        self._calls = 0
        self._blocks: dict[tuple[int, ...], int | None] = {}
        self._lock = threading.Lock()

    def __call__(self, /, *arguments: ArrayLike, **named: ArrayLike) -> Any:
        values = self._values(arguments, named)
        with self._lock:
            self._calls += 1
            if (bound := self._compiled.get(tuple([value.shape for value in values]))) is not None:
                results = bound(values, self._calls)
            else:
                results = self._in_blocks([self._fitting(*pair) for pair in enumerate(values)])
        return results[0] if self._single else results

    def _block(self, values: Sequence[NDArray[Any]]) -> int | None:
        """How many rows to take at a time, if that can't change the results.

        An executable holds every intermediate array, which for a whole test set of images would be gigabytes.
        """
        if len(values) != 1 or values[0].ndim < 2 or self._updated or not self._results:
            return None
        row_shape = values[0].shape[1:]
        if row_shape not in self._blocks:
            batch, block = input(shape=(PROBE_ROWS, *row_shape), dtype=self.inputs[0].dtype), None
            with suppress(ShapeError):
                results = substitute(self._results, {self.inputs[0]: batch})
                if not any(mixing(batch, result) for result in results):
                    block = rows_per_block(results)
            keep(self._blocks, row_shape, block, EXECUTABLES_KEPT)
        return self._blocks[row_shape]

    def _in_blocks(self, values: Sequence[NDArray[Any]]) -> list[NDArray[Any]]:
        block = self._block(values)
        if block is None or len(values[0]) <= block:
            return self._run(values)
        parts = [self._run([values[0][n : n + block]]) for n in range(0, len(values[0]), block)]
        return [np.concatenate(pieces) for pieces in zip(*parts, strict=True)]

    def _run(self, values: Sequence[NDArray[Any]]) -> list[NDArray[Any]]:
        shapes = tuple(value.shape for value in values)
        if shapes not in self._compiled:
            known = [
                input(old.name, shape, old.dtype) for old, shape in zip(self.inputs, shapes, strict=True)
            ]
            results = substitute(self._results, dict(zip(self.inputs, known, strict=True)))
            for variable, new in zip(reversed(self._updated), reversed(results), strict=False):
                _standing_for(variable, new, "update")
            bound = Bound(known, results, self._updated, self._device, self._calls)
            keep(self._compiled, shapes, bound, EXECUTABLES_KEPT)
        return self._compiled[shapes](values, self._calls)

    def _check_inputs(self) -> None:
        for symbol in self.inputs:
            if not isinstance(symbol, Symbol) or symbol.op is not INPUT:
                raise TypeError(f"{symbol!r} isn't an input: make one, and let `givens` put it in that place")
        if len(set(self.inputs)) < len(self.inputs):
            raise ValueError(f"an input is listed twice in {self.inputs}")

    def _given(self, results: list[Symbol], givens: dict[Symbol, Operand]) -> list[Symbol]:
        nodes = set(ordered(results))
        for symbol in givens:
            if symbol not in nodes:
                raise ValueError(f"givens replaces {symbol!r}, which no output or update uses")
        return substitute(results, {old: _standing_for(old, new, "given") for old, new in givens.items()})

    def _position(self, key: Symbol | str) -> int:
        name = key if isinstance(key, str) else ""
        found = [n for n, symbol in enumerate(self.inputs) if symbol is key or symbol.name == name]
        if len(found) != 1:
            raise TypeError(f"{key!r} must stand for exactly one of the inputs {self.inputs}")
        return found[0]

    def _argument(self, position: int, value: ArrayLike) -> NDArray[Any]:
        symbol = self.inputs[position]
        if type(value) is np.ndarray and value.dtype == symbol.dtype:
            return value
        return converted(value, symbol.dtype, f"input {symbol.name or position}")

    def _fitting(self, position: int, array: NDArray[Any]) -> NDArray[Any]:
        symbol = self.inputs[position]
        if not agree(array.shape, symbol.shape):
            what = f"input {symbol.name or position}"
            raise ShapeError(f"{what} has shape {symbol.shape}, but its value has shape {array.shape}")
        return array

    def _values(self, arguments: Sequence[ArrayLike], named: dict[str, ArrayLike]) -> list[NDArray[Any]]:
        if len(arguments) > len(self.inputs):
            raise TypeError(f"got {len(arguments)} values for the inputs {self.inputs}")
        values = self._defaults.copy()
        for position, value in enumerate(arguments):
            values[position] = self._argument(position, value)
        for name, value in named.items():
            if (position := self._position(name)) < len(arguments):
                raise TypeError(f"got two values for input {name}")
            values[position] = self._argument(position, value)
        if len(values) < len(self.inputs):
            raise TypeError(f"got no value for {[s for n, s in enumerate(self.inputs) if n not in values]}")
        return [values[position] for position in range(len(values))]


def _unique(pairs: Pairs[Key, Value] | None, what: str) -> dict[Key, Value]:
    listed = list(pairs.items() if isinstance(pairs, Mapping) else pairs or ())
    if len(result := dict(listed)) < len(listed):
        raise ValueError(f"{what} names one symbol twice")
    return result


def _standing_for(old: Symbol, new: Operand, what: str) -> Symbol:
    """`new` in the dtype of `old`, whose shape it must have."""
    if not isinstance(new, Symbol):
        new = as_symbol(converted(new, old.dtype, f"{old!r}"))
    if not agree(old.shape, new.shape):
        raise ShapeError(f"the {what} for {old!r} has shape {new.shape}, not {old.shape}")
    if not np.can_cast(new.dtype, old.dtype, "same_kind"):
        raise TypeError(f"the {what} for {old!r} is of type {new.dtype}: cast it, or make {old!r} a float")
    return cast(new, old.dtype)


function = Function
