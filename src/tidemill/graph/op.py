"""What every operation defines: its shape, its kernel calls, its gradient and its effect on rows."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

if TYPE_CHECKING:
    from tidemill.graph.compiler.emitter import Emitter
    from tidemill.graph.shapes import Shape
    from tidemill.graph.symbol import Symbol
    from tidemill_kernels import Array
    from tidemill_kernels.loops import Combine, Loop

RowAxis = int | Literal["mixed", "summed"]
MIXED: Literal["mixed"] = "mixed"
SUMMED: Literal["summed"] = "summed"
"""Mixed, but only by a sum over the rows, which the op can add to that of other rows."""
PROBE_ROWS = 999_999_937
"""The batch size at which a net is asked whether it mixes rows: a prime that no other length is a multiple of."""

OPS: dict[str, Op] = {}
"""Every op by its name, which is what a snapshot records."""


class Op:
    """An instance registers itself. In each rule, `node.inputs` and `node.settings` say what it was given.

    An op says how it is computed in one of three ways: by `lower`, by its `role` in a loop, or by `emit`.
    """

    role: Literal["scalar", "reduction", "product", "view", "kernel"] = "kernel"
    """A scalar op is the term of its name in a loop's formula. A view moves nothing."""
    combine: Combine = "add"
    """How a reduction combines two elements."""
    is_float32_only = False
    """Whether its fused kernel can't take other floats."""

    def __init__(self, name: str) -> None:
        self.name = name
        OPS[name] = self

    def __reduce__(self) -> tuple[Any, ...]:
        return _registered, (self.name,)

    def shape(self, node: Symbol) -> Shape:
        """Raises ShapeError, with the shapes, if the inputs don't fit."""
        return node.inputs[0].shape

    def dtype(self, node: Symbol) -> np.dtype[Any]:
        return node.inputs[0].dtype

    def lower(self, node: Symbol) -> Symbol:
        """The same value from simpler ops, now that gradients are taken and every length is known."""
        return node

    def emit(self, code: Emitter, node: Symbol, arrays: Sequence[Array]) -> Array:
        """Add the calls that compute the node to `code`, and return the array that will hold it.

        The calls may be recorded once and replayed on a GPU, so they must not read values on the host.
        """
        raise NotImplementedError(f"{self.name} has no value until one is given")

    def emit_with_tail(self, code: Emitter, node: Symbol, arrays: Sequence[Array], tail: Loop) -> None:
        """What a product has in place of `emit`: its value goes to a loop."""
        raise NotImplementedError

    def gradient(self, node: Symbol, upstream: Symbol) -> Sequence[Symbol | None]:
        """The gradient for each input, given the node's. None, or none at the end, stands for zero."""
        raise NotImplementedError(f"a gradient can't be taken through {self.name}")

    def row_axis(self, node: Symbol, axes: Sequence[int | None]) -> RowAxis:
        """The axis along which the result holds the batch's rows, given that axis for each input.

        None marks an input that doesn't depend on the batch; at least one does. Only an op that proves
        otherwise escapes MIXED, since splitting a batch that mixes would give wrong gradients in silence.
        """
        return MIXED

    def simplify(self, node: Symbol) -> Symbol:
        """An equal expression that is cheaper, now that every length is known."""
        return node


def _registered(name: str) -> Op:
    return OPS[name]
