"""A function's graph for one set of shapes, bound to buffers for its arguments and results."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

import tidemill_kernels
from tidemill.graph.compiler.executable import Executable
from tidemill.graph.leaves import Shared
from tidemill.graph.ops.tables import with_checked_codes
from tidemill.graph.randomness import generator
from tidemill.graph.symbol import Symbol
from tidemill.graph.traversal import ordered, rewrite
from tidemill_kernels import Array, Device, Kernels

PLAIN_CALLS, LARGE = 10, 100_000
"""Compiling waits for that many calls, or for one if a call updates variables or computes that many numbers."""


class Bound:
    """The last `results` are the new values of the variables in `updated`.

    It starts on the reference, which has nothing to compile. `call` numbers the function's calls, each of which
    may run this several times.
    """

    def __init__(
        self,
        inputs: Sequence[Symbol],
        results: Sequence[Symbol],
        updated: Sequence[Shared],
        device: Device,
        call: int,
    ) -> None:
        self._inputs, self._updated, self._device = inputs, updated, device
        self._results = rewrite(results, with_checked_codes)
        nodes = ordered(results)
        self._variables = list(
            dict.fromkeys([*(node for node in nodes if isinstance(node, Shared)), *updated])
        )
        can_fuse = all(n.dtype == np.float32 and 0 not in n.shape for n in nodes if n.op.is_float32_only)
        is_urgent = updated or sum(math.prod(node.lengths) for node in nodes if node.inputs) >= LARGE
        self._compile_after = call + (0 if is_urgent else PLAIN_CALLS - 1) if can_fuse else np.inf
        self._bind("reference")

    def __call__(self, values: Sequence[NDArray[Any]], call: int) -> list[NDArray[Any]]:
        if call > self._compile_after:
            self._bind("fused")
            self._compile_after = np.inf
        backend = self._code.backend
        for buffer, value in zip(self._arguments, values, strict=False):
            backend.fill(buffer, value)
        if self._code.is_noisy:
            self._code.noise.fill(generator().integers(2**64, dtype=np.uint64))
        if self._device == "cpu":
            self._call()
        else:
            for variable in self._variables:
                backend.fill(self._held[variable], variable.data)
            with backend.session():
                self._call()
            for variable in self._updated:
                variable.data[...] = backend.download(self._held[variable])
        return [backend.download(array) for array in self._outputs]

    def _bind(self, kernels: Kernels) -> None:
        backend = tidemill_kernels.load(self._device, kernels)

        def room(node: Symbol) -> Array:
            return backend.empty(node.lengths, node.dtype)

        # The commonest first length is probably the batch's. A wrong guess costs only speed.
        firsts = Counter(symbol.shape[:1] for symbol in self._inputs if symbol.ndim).most_common(1)
        batch = [symbol for symbol in self._inputs if firsts and symbol.shape[:1] == firsts[0][0]]
        self._code = Executable(self._results, backend, batch)
        self._arguments = list(map(room, self._inputs))
        self._outputs = list(map(room, self._results[: len(self._results) - len(self._updated)]))
        self._held: dict[Symbol, Array] = {
            v: v.data if self._device == "cpu" else room(v) for v in self._variables
        }
        leaves = self._held | dict(zip(self._inputs, self._arguments, strict=True))
        self._call = self._code.bind(leaves, [*self._outputs, *(self._held[v] for v in self._updated)])
