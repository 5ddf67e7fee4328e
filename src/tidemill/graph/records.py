"""A graph as plain data, so that it travels and is stored without pickle or the code that built it."""

import base64
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tidemill.errors import DamageError
from tidemill.graph.leaves import CONSTANT, constant
from tidemill.graph.op import OPS
from tidemill.graph.symbol import Symbol
from tidemill.graph.traversal import ordered


class NodeRecord(NamedTuple):
    """One node. Its inputs are positions in the list of the leaves followed by the records."""

    op: str
    inputs: tuple[int, ...]
    settings: tuple[tuple[str, Any], ...]


def record(leaves: Sequence[Symbol], outputs: Sequence[Symbol]) -> tuple[tuple[NodeRecord, ...], list[int]]:
    """The nodes between `leaves` and `outputs`, and the outputs' positions."""
    positions = {leaf: position for position, leaf in enumerate(leaves)}
    records: list[NodeRecord] = []
    for node in ordered(outputs):
        if node not in positions:
            settings = node.settings
            if node.op is CONSTANT:
                value = settings["value"].astype(node.dtype.newbyteorder("<"))
                settings = {
                    "dtype": value.dtype.str,
                    "shape": value.shape,
                    "base64": base64.b64encode(value).decode(),
                }
            inputs = tuple(positions[source] for source in node.inputs)
            records.append(NodeRecord(node.op.name, inputs, tuple(settings.items())))
            positions[node] = len(positions)
    return tuple(records), [positions[node] for node in outputs]


def replay(leaves: Sequence[Symbol], records: Sequence[NodeRecord]) -> list[Symbol]:
    """The leaves, and after them each recorded node, built on these leaves."""
    nodes = list(leaves)
    for op, inputs, pairs in records:
        settings = dict(pairs)
        if op not in OPS:
            raise DamageError(
                f"the network uses the operation {op!r}, which is unknown here: upgrade Tidemill"
            )
        if op == CONSTANT.name:
            value = np.frombuffer(base64.b64decode(settings["base64"]), settings["dtype"])
            nodes.append(constant(value.reshape(settings["shape"])))
        else:
            nodes.append(Symbol(OPS[op], *(nodes[position] for position in inputs), **settings))
    return nodes


def frozen(value: Any) -> Any:
    """JSON's lists as the tuples that they were."""
    return tuple(map(frozen, value)) if isinstance(value, list | tuple) else value


def thawed(value: Any) -> Any:
    """Tuples as JSON's lists."""
    return list(map(thawed, value)) if isinstance(value, tuple) else value
