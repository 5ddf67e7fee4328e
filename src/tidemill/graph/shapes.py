"""Shapes, in which None is a length that is known only when values arrive."""

import operator
from collections.abc import Sequence
from itertools import zip_longest

Shape = tuple[int | None, ...]
Axes = int | Sequence[int] | None


class ShapeError(ValueError):
    """Shapes don't fit. Raised where the expression is written if the lengths are known by then."""


def broadcast(what: str, *shapes: Shape) -> Shape:
    """NumPy's broadcasting. An unknown length is trusted until it is known."""
    result: list[int | None] = []
    for lengths in zip_longest(*(reversed(shape) for shape in shapes), fillvalue=1):
        known = set(lengths) - {None, 1}
        if len(known) > 1:
            raise ShapeError(f"{what}: shapes {' and '.join(map(str, shapes))} don't broadcast")
        result.append(known.pop() if known else None if None in lengths else 1)
    return tuple(reversed(result))


def agree(a: Shape, b: Shape) -> bool:
    """Whether the two may turn out equal."""
    return len(a) == len(b) and all(m == n or None in (m, n) for m, n in zip(a, b, strict=True))


def product(shape: Shape) -> int | None:
    total = 1
    for length in shape:
        if length is None:
            return None
        total *= length
    return total


def axis_of(shape: Shape, axis: int) -> int:
    """`axis` counted from the front."""
    if not -len(shape) <= axis < len(shape):
        raise ShapeError(f"shape {shape} has no axis {axis}")
    return operator.index(axis) % len(shape)


def axes_of(shape: Shape, axes: Axes) -> tuple[int, ...]:
    """Ascending and counted from the front; None means all."""
    if axes is None:
        return tuple(range(len(shape)))
    found = [axis_of(shape, axis) for axis in (axes if isinstance(axes, Sequence) else [axes])]
    if len(set(found)) < len(found):
        raise ShapeError(f"axes {axes} name one axis of shape {shape} twice")
    return tuple(sorted(found))
