"""Gathering a batch from its arena."""

from collections.abc import Sequence

from tidemill.graph.compiler.emitter import Emitter
from tidemill.graph.op import MIXED, Op, RowAxis
from tidemill.graph.shapes import Shape
from tidemill.graph.symbol import Symbol
from tidemill_kernels import Array


class Gather(Op):
    """Inputs: an arena, of float32 or int32, and row numbers."""

    def shape(self, node: Symbol) -> Shape:
        return (*node.inputs[1].shape, *node.inputs[0].shape[1:])

    def emit(self, code: Emitter, node: Symbol, arrays: Sequence[Array]) -> Array:
        code.add(code.backend.gather(arrays[0], arrays[1], out := code.buffer(node, loose=node.ndim == 2)))
        return out

    def row_axis(self, node: Symbol, axes: Sequence[int | None]) -> RowAxis:
        return 0 if axes[0] is None else MIXED


class GatherImages(Gather):
    """A third input has a draw for each row, which varies its image as the `augmentation` says."""

    def emit(self, code: Emitter, node: Symbol, arrays: Sequence[Array]) -> Array:
        (source, rows, draws), out = map(code.contiguous, arrays), code.buffer(node)
        code.add(code.backend.gather_images(source, rows, draws, node.settings["augmentation"], out))
        return out


GATHER, GATHER_IMAGES = Gather("gather"), GatherImages("gather_images")
