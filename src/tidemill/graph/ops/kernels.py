"""Ops that the back end computes, forwards and backwards, in one kernel each."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tidemill.graph.compiler.executable import Executable
from tidemill.graph.op import MIXED, Op, RowAxis
from tidemill.graph.shapes import Shape
from tidemill.graph.symbol import Symbol
from tidemill_kernels import Array, Call


class BackwardArrays(NamedTuple):
    """A backward kernel's arrays. `d_inputs[0]` is None if only the parameters' gradients are needed."""

    inputs: Sequence[Array]
    out: Array
    d_out: Array
    d_inputs: Sequence[Array]


class Kernel(Op):
    """Its first input is a batch, with the rows on axis 0; any others are parameters."""

    def forward(self, code: Executable, node: Symbol, inputs: Sequence[Array], out: Array) -> Call:
        raise NotImplementedError

    def backward(self, code: Executable, node: Symbol, back: BackwardArrays) -> Call:
        raise NotImplementedError

    def emit(self, code: Executable, node: Symbol, arrays: Sequence[Array]) -> Array:
        inputs = code.remembered[node] = [code.contiguous(array) for array in arrays]
        code.add(self.forward(code, node, inputs, out := code.buffer(node)))
        return out

    def gradient(self, node: Symbol, upstream: Symbol) -> Sequence[Symbol | None]:
        return parts(Symbol(BACKWARD, upstream, node), node.inputs)

    def row_axis(self, node: Symbol, axes: Sequence[int | None]) -> RowAxis:
        return 0 if axes[0] == 0 and all(axis is None for axis in axes[1:]) else MIXED


class Backward(Op):
    """Runs the backward kernel of its second input on its first. Its results are read through parts."""

    def emit(self, code: Executable, node: Symbol, arrays: Sequence[Array]) -> Array:
        forward, (d_out, out) = node.inputs[1], arrays
        assert isinstance(forward.op, Kernel)
        d_inputs = gradient_buffers(code, node, forward.inputs)
        back = BackwardArrays(code.remembered[forward], out, code.contiguous(d_out), d_inputs)
        code.add(forward.op.backward(code, forward, back))
        return d_out


class Result(Op):
    """One of the gradients that the first input's kernel writes. The second input gives its shape."""

    def shape(self, node: Symbol) -> Shape:
        return node.inputs[1].shape

    def dtype(self, node: Symbol) -> np.dtype[Any]:
        return node.inputs[1].dtype

    def emit(self, code: Executable, node: Symbol, arrays: Sequence[Array]) -> Array:
        return code.buffer(node)

    def gradient(self, node: Symbol, upstream: Symbol) -> Sequence[Symbol | None]:
        raise NotImplementedError("convolution and pooling have first derivatives only")


BACKWARD, PART = Backward("backward"), Result("part")


def parts(kernel: Symbol, wrt: Sequence[Symbol]) -> list[Symbol]:
    return [Symbol(PART, kernel, source, position=position) for position, source in enumerate(wrt)]


def gradient_buffers(code: Executable, kernel: Symbol, wrt: Sequence[Symbol]) -> list[Array]:
    """Where the kernel writes its `parts`. Only the batch's, the first, may be left out."""
    buffers = [code.part(kernel, position) for position in range(len(wrt))]
    return [
        code.scratch(source.lengths, source.dtype) if buffer is None and position else buffer
        for position, (source, buffer) in enumerate(zip(wrt, buffers, strict=True))
    ]


def with_bias(arrays: Sequence[Array]) -> tuple[Array, Array, Array | None]:
    """(batch, weight, bias or None), from a layer's inputs or their gradients."""
    return arrays[0], arrays[1], arrays[2] if len(arrays) > 2 else None
