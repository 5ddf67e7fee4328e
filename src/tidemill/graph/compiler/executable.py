"""An executable: a graph of known shapes as a flat list of kernel calls over buffers allocated once."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, TypeVar

import numpy as np
from numpy.typing import DTypeLike, NDArray

from tidemill.graph.symbol import Symbol
from tidemill.graph.traversal import ordered
from tidemill_kernels import Array, Backend, Call

Key = TypeVar("Key")
Value = TypeVar("Value")


class Executable:
    """Computes `outputs`. It can be bound to many sets of arrays, which then share its buffers.

    The methods after `bind` are for the ops, which call them from `emit`.
    """

    def __init__(self, outputs: Sequence[Symbol], backend: Backend) -> None:
        self.outputs = outputs
        self.backend = backend
        self.xp = backend.xp
        self.nodes = ordered(outputs)
        self.streams = {node: n for n, node in enumerate(n for n in self.nodes if n.op.name == "noise")}
        self.noise = backend.upload(np.zeros(1, np.uint64))
        self._parts = {(n.inputs[0], n.settings["position"]): n for n in self.nodes if n.op.name == "part"}
        self._owned: list[Array] = []

    def bind(
        self, leaves: Mapping[Symbol, Array], destinations: Sequence[Array] = ()
    ) -> tuple[Call, list[Array]]:
        """The call that runs the executable on `leaves`, and the arrays that hold the outputs after it.

        Those are `destinations`, one for each output, if given: at every binding of this executable or at none.
        """
        self._calls: list[Call] = []
        self._reusable: Iterator[Array] = iter(self._owned.copy())
        self._buffers: dict[Symbol, Array] = dict(zip(self.outputs, destinations, strict=False))
        self.remembered: dict[Symbol, Array] = {}
        arrays = dict(leaves)
        for node in self.nodes:
            if node not in arrays:
                arrays[node] = node.op.emit(self, node, [arrays[source] for source in node.inputs])
        results = [arrays[node] for node in self.outputs]
        for position, destination in enumerate(destinations):
            if results[position] is not destination:
                results[position] = self.copy(results[position], destination)
        return self.backend.capture(self._calls), results

    def add(self, call: Call) -> None:
        self._calls.append(call)

    def call(self, function: Callable[..., object], *arguments: Any, out: Array, **keywords: Any) -> Array:
        """Add `function(*arguments, out=out)`, and return `out`."""
        self.add(partial(function, *arguments, out=out, **keywords))
        return out

    def copy(self, source: Array, out: Array) -> Array:
        self.add(partial(out.__setitem__, ..., source))
        return out

    def contiguous(self, array: Array) -> Array:
        """The array, or a copy if it is a strided view: kernels and reshapes need that."""
        return array if array.flags.c_contiguous else self.copy(array, self.scratch(array.shape, array.dtype))

    def buffer(self, node: Symbol) -> Array:
        """The contiguous array that a node's value belongs in."""
        if node not in self._buffers:
            self._buffers[node] = self.scratch(node.lengths, node.dtype)
        return self._buffers[node]

    def part(self, node: Symbol, position: int) -> Array | None:
        """The buffer for one of a kernel's several results, or None if nothing reads that one."""
        part = self._parts.get((node, position))
        return None if part is None else self.buffer(part)

    def scratch(self, shape: Sequence[int], dtype: DTypeLike) -> Array:
        return self._own(lambda: self.backend.empty(shape, dtype))

    def constant(self, value: NDArray[Any]) -> Array:
        return self._own(lambda: self.backend.upload(value))

    def _own(self, allocate: Callable[[], Array]) -> Array:
        # Every binding asks for the same arrays in the same order.
        array = next(self._reusable, None)
        if array is None:
            self._owned.append(array := allocate())
        return array


def keep(cache: dict[Key, Value], key: Key, value: Value, limit: int) -> Value:
    """Put `value` in a cache of executables, dropping the oldest so that ever new shapes can't fill the memory."""
    if len(cache) >= limit:
        del cache[next(iter(cache))]
    cache[key] = value
    return value
