"""Looking rows of a table up by integer codes, as an embedding does."""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np

from tidemill.graph.compiler.emitter import Emitter
from tidemill.graph.op import MIXED, Op, RowAxis
from tidemill.graph.ops.broadcasting import Like, as_float, cast
from tidemill.graph.shapes import Shape, ShapeError
from tidemill.graph.symbol import Operand, Symbol
from tidemill_kernels import Array
from tidemill_kernels.reference.tables import check_codes


class Lookup(Op):
    """Inputs: a table and int32 codes."""

    is_float32_only = True

    def shape(self, node: Symbol) -> Shape:
        table, codes = node.inputs
        if table.ndim != 2:
            raise ShapeError(f"embedding needs a table of shape (rows, width), not {table.shape}")
        return (*codes.shape, table.shape[1])

    def emit(self, code: Emitter, node: Symbol, arrays: Sequence[Array]) -> Array:
        (table, codes), out = map(code.contiguous, arrays), code.buffer(node)
        code.add(code.backend.lookup(table, codes.reshape(-1), _as_rows(out)))
        return out

    def gradient(self, node: Symbol, upstream: Symbol) -> Sequence[Symbol | None]:
        table, codes = node.inputs
        return [Symbol(ADD_ROWS, upstream, codes, table)]

    def row_axis(self, node: Symbol, axes: Sequence[int | None]) -> RowAxis:
        return axes[1] if axes[0] is None and axes[1] is not None else MIXED


class AddRows(Like):
    """A table's gradient. Inputs: the gradient of its lookup, the codes, and the table for its shape."""

    is_float32_only = True

    def emit(self, code: Emitter, node: Symbol, arrays: Sequence[Array]) -> Array:
        (values, codes), out = map(code.contiguous, arrays), code.buffer(node)
        code.add(code.backend.add_rows(_as_rows(values), codes.reshape(-1), out))
        return out

    def gradient(self, node: Symbol, upstream: Symbol) -> Sequence[Symbol | None]:
        return [Symbol(LOOKUP, upstream, node.inputs[1])]


class CheckedLookup(Lookup):
    """On the CPU, a code outside the table is an error, where a compiled lookup alone would give NaN."""

    def emit(self, code: Emitter, node: Symbol, arrays: Sequence[Array]) -> Array:
        if code.backend.device == "cpu":
            code.add(partial(check_codes, arrays[1], len(arrays[0])))
        return super().emit(code, node, arrays)


LOOKUP, CHECKED_LOOKUP, ADD_ROWS = Lookup("lookup"), CheckedLookup("checked_lookup"), AddRows("add_rows")


def with_checked_codes(node: Symbol, original: Symbol) -> Symbol:
    """A rule for `rewrite`."""
    return Symbol(CHECKED_LOOKUP, *node.inputs) if node.op is LOOKUP else node


def _as_rows(array: Array) -> Array:
    return array.reshape(math.prod(array.shape[:-1]), array.shape[-1])


def embedding(codes: Operand, table: Operand) -> Symbol:
    """`table[codes]`, for codes of any shape."""
    return Symbol(LOOKUP, as_float(table), cast(codes, np.int32))
