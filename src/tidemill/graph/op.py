"""What every operation defines: its shape, its kernel calls, its gradient and its effect on rows."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

if TYPE_CHECKING:
    from tidemill.graph.compiler.executable import Executable
    from tidemill.graph.shapes import Shape
    from tidemill.graph.symbol import Symbol
    from tidemill_kernels import Array

RowAxis = int | Literal["mixed"]
MIXED: Literal["mixed"] = "mixed"
PROBE_ROWS = 999_999_937
"""The batch size at which `row_axis` is asked: a prime that no other length is a multiple of."""

OPS: dict[str, Op] = {}
"""Every op by its name, which is what a snapshot records."""


class Op:
    """An instance registers itself. In each rule, `node.inputs` and `node.settings` say what it was given."""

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

    def emit(self, code: Executable, node: Symbol, arrays: Sequence[Array]) -> Array:
        """Add the calls that compute the node to `code`, and return the array that will hold it.

        The calls may be recorded once and replayed on a GPU, so they must not read values on the host.
        """
        raise NotImplementedError(f"{self.name} has no value until one is given")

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
