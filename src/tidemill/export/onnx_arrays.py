"""Values of an ONNX graph that behave like NumPy's arrays, so that a formula for those writes ONNX nodes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin
from numpy.typing import DTypeLike

from tidemill.export.onnx_ops import RENAMED, Writer, result_names

_KINDS = RENAMED | {
    "absolute": "Abs",
    "isnan": "IsNaN",
    "bitwise_and": "And",
    "bitwise_or": "Or",
    "invert": "Not",
}


class Array(NDArrayOperatorsMixin):
    """Nothing is promoted: floats are float64, as Python's are, and an operand must be of the array's own kind."""

    def __init__(self, writer: Writer, name: str) -> None:
        self.writer, self.name = writer, name

    def apply(self, kind: str, *others: Any, **attributes: Any) -> Array:
        """ONNX's operator of that name, on this array and further inputs."""
        return self._node(kind, self, *others, **attributes)

    def apply_all(self, kind: str, results: int, *others: Any, **attributes: Any) -> list[Array]:
        """As `apply`, for an operator with several results."""
        first = self.apply(kind, *others, results=results, **attributes)
        return [Array(self.writer, name) for name in result_names(first.name, results)]

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **_: Any) -> Any:
        match ufunc.__name__:
            case "floor_divide":
                return np.floor(inputs[0] / inputs[1])
            case "remainder":
                return inputs[0] - inputs[0] // inputs[1] * inputs[1]
            case "sin" | "cos" as name:  # which ONNX Runtime may have only for float32
                return self.astype(np.float32).apply(name.capitalize()).astype(np.float64)
            case name:
                return self._node(_KINDS.get(name, name.capitalize()), *inputs)

    def astype(self, dtype: DTypeLike) -> Array:
        return Array(self.writer, self.writer.cast(self.name, dtype))

    def where(self, chosen: Any, other: Any) -> Array:
        return self.apply("Where", chosen, other)

    def take(self, places: Any, axis: int = 0) -> Array:
        return self.apply("Gather", places, axis=axis)

    def joined(self, *others: Any, axis: int = 0) -> Array:
        return self.apply("Concat", *others, axis=axis)

    def without_last(self) -> Array:
        return self.apply("Slice", [0], [-1])

    def constant(self, value: Any) -> Array:
        array = np.asarray(value)
        return Array(
            self.writer, self.writer.constant(array.astype(object) if array.dtype.kind == "U" else array)
        )

    # What follows is for vectors of text.

    def then(self, *others: Array | str) -> Array:
        """Each text with the others after it."""
        return self.apply("StringConcat", others[0]).then(*others[1:]) if others else self

    def lower(self) -> Array:
        """Of ASCII's letters alone, since any other locale may be absent. The vector can't be empty."""
        return self.apply("StringNormalizer", case_change_action="LOWER", is_case_sensitive=1, locale="C")

    def matches(self, pattern: str) -> Array:
        return self.apply("RegexFullMatch", pattern=pattern)

    def fields(self, mark: str, count: int) -> list[Array]:
        """The first pieces between marks. A text that has too few gets empty ones."""
        return self.then(mark * count)._split(count, delimiter=mark)

    def words(self, count: int, filler: str) -> list[Array]:
        """The first pieces between runs of spaces."""
        return self.then(f" {filler}" * count)._split(count)

    def looked_up(self, table: Mapping[str, int], default: int) -> Array:
        entries = table or {"": default}
        return self.apply(
            "LabelEncoder",
            domain="ai.onnx.ml",
            keys_strings=list(entries),
            values_int64s=list(entries.values()),
            default_int64=default,
        )

    def _split(self, count: int, **attributes: Any) -> list[Array]:
        pieces, _ = self.apply_all("StringSplit", 2, maxsplit=count, **attributes)
        return [pieces.take(place, axis=1) for place in range(count)]

    def _node(self, kind: str, *inputs: Any, **attributes: Any) -> Array:
        names = [(each if isinstance(each, Array) else self.constant(each)).name for each in inputs]
        return Array(self.writer, self.writer.add(kind, *names, **attributes))


def stacked(columns: Sequence[Array]) -> Array:
    """Vectors as the columns of a matrix."""
    first, *others = (each.apply("Unsqueeze", [1]) for each in columns)
    return first.joined(*others, axis=1)


def spaced(texts: Sequence[Array]) -> Array:
    """Vectors of text as one, with a space between the pieces."""
    return texts[0].then(*(piece for each in texts[1:] for piece in (" ", each)))
