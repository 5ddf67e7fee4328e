"""Lowering: a graph of known shapes, said again in the few ops that the back ends have, each computed once."""

from collections.abc import Hashable, Sequence

import numpy as np

from tidemill.graph.symbol import Symbol
from tidemill.graph.traversal import ordered

SMALL_CONSTANT = 4096
"""Constants of up to this many elements are compared by value."""


def lowered(outputs: Sequence[Symbol]) -> list[Symbol]:
    """The outputs, after applying each op's `simplify` and `lower` until neither changes anything."""
    done: dict[Symbol, Symbol] = {}
    known: dict[Hashable, Symbol] = {}

    def settle(roots: Sequence[Symbol]) -> list[Symbol]:
        for old in ordered(roots, done.__contains__):
            if old not in done:
                node = old.on(*(done[source] for source in old.inputs))
                if (key := _identity(node)) not in known:
                    known[key] = node
                    simpler = node.op.simplify(node)
                    simpler = node.op.lower(node) if _identity(simpler) == key else simpler
                    known[key] = node if simpler is node else settle([simpler])[0]
                done[old] = known[key]
                done.setdefault(known[key], known[key])
        return [done[root] for root in roots]

    return settle(outputs)


def _identity(node: Symbol) -> Hashable:
    """Equal for nodes that are sure to have equal values. It holds as long as their inputs are alive."""
    if node.inputs:
        return node.op.name, *map(id, node.inputs), repr(sorted(node.settings.items()))
    if node.op.name == "constant" and (value := np.asarray(node.settings["value"])).size <= SMALL_CONSTANT:
        return value.dtype.str, value.shape, value.tobytes()
    return id(node)
