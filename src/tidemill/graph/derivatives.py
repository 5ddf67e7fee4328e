"""Reverse-mode differentiation: the gradient of a graph is more graph."""

from collections.abc import Iterable, Sequence
from typing import overload

from tidemill.graph.ops.broadcasting import ones_like, zeros_like
from tidemill.graph.shapes import ShapeError
from tidemill.graph.symbol import Symbol
from tidemill.graph.traversal import ordered


@overload
def grad(cost: Symbol, wrt: Symbol) -> Symbol: ...  # type: ignore[overload-overlap]
@overload
def grad(cost: Symbol, wrt: Iterable[Symbol]) -> list[Symbol]: ...
def grad(cost: Symbol, wrt: Symbol | Iterable[Symbol]) -> Symbol | list[Symbol]:
    """The gradient of a scalar with respect to a symbol, or to each of several."""
    if isinstance(wrt, Symbol):
        return grad(cost, [wrt])[0]
    if cost.shape != ():
        raise ShapeError(f"grad: the cost must be a scalar, not of shape {cost.shape}: take its sum or mean")
    wrt, nodes = list(wrt), set(ordered([cost]))
    for symbol in (cost, *wrt):
        if symbol not in nodes:
            raise ValueError(f"grad: the cost doesn't depend on {symbol!r}")
        if symbol.dtype.kind != "f":
            raise TypeError(f"grad: {symbol!r} isn't a float, so it has no gradient")
    return backpropagate(cost, wrt)


def backpropagate(cost: Symbol, wrt: Sequence[Symbol]) -> list[Symbol]:
    """Like `grad`, with zeros for what the cost doesn't depend on."""
    nodes = ordered([cost])
    affected = set(wrt)
    for node in nodes:
        if node.dtype.kind == "f" and not affected.isdisjoint(node.inputs):
            affected.add(node)

    gradients: dict[Symbol, Symbol] = {}

    def collect(contributions: Iterable[tuple[Symbol, Symbol | None]]) -> None:
        for node, gradient in contributions:
            if gradient is not None and node in affected:
                gradients[node] = gradients[node] + gradient if node in gradients else gradient

    collect([(cost, ones_like(cost))])
    for node in reversed(nodes):
        if node in gradients and not affected.isdisjoint(node.inputs):
            collect(zip(node.inputs, node.op.gradient(node, gradients[node]), strict=False))
    return [gradients[symbol] if symbol in gradients else zeros_like(symbol) for symbol in wrt]
