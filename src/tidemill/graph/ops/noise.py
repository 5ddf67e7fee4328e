"""Dropout. A mask is a function of the executable's noise and of which dropout it belongs to, so none is stored."""

from collections.abc import Sequence

from tidemill.graph.compiler.executable import Executable
from tidemill.graph.leaves import Declared
from tidemill.graph.ops.broadcasting import Broadcasting, as_float, zeros_like
from tidemill.graph.symbol import Operand, Symbol
from tidemill_kernels import Array


class Noise(Declared):
    """A leaf that stands for one mask: a dropout and its gradient share it."""

    def emit(self, code: Executable, node: Symbol, arrays: Sequence[Array]) -> Array:
        return code.noise


class Dropout(Broadcasting):
    def emit(self, code: Executable, node: Symbol, arrays: Sequence[Array]) -> Array:
        x, out, stream = code.contiguous(arrays[0]), code.buffer(node), code.streams[node.inputs[1]]
        code.add(code.backend.dropout(x, node.settings["rate"], code.noise, stream, out))
        return out

    def gradient(self, node: Symbol, upstream: Symbol) -> Sequence[Symbol | None]:
        return [node.on(upstream, node.inputs[1])]


NOISE, DROPOUT = Noise("noise"), Dropout("dropout")


def dropout(x: Operand, p: float = 0.5, training: bool = True) -> Symbol:
    """Zero each element with probability `p`, afresh at every call, and divide the others by `1 - p`."""
    if not 0 <= p <= 1:
        raise ValueError(f"dropout's probability must be from 0 to 1, not {p}")
    x = as_float(x)
    if not training or p == 0:
        return x
    return (
        zeros_like(x)
        if p == 1
        else Symbol(DROPOUT, x, Symbol(NOISE, shape=(), dtype="uint64"), rate=float(p))
    )
