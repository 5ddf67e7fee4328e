"""Fusion: which ops of a lowered graph share a loop, which values are stored, and which are computed again.

Each op is given the earliest time at which it can run. An elementwise op or a reduction can run together with
what it reads, if that has the loop's shape; anything else has to wait until its inputs are stored. Ops of one
time and shape that touch the same values are one loop, and if a product is among them, they are its tail.

A value that is needed later is stored, unless it follows cheaply from one or two stored ones. So the backward pass
works out tanh's slope from the output again, while GELU's slope is stored and its input isn't.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from tidemill.graph.symbol import Symbol
from tidemill.graph.traversal import ordered
from tidemill_kernels.loops import Formula, Output, Term

CHEAP, FEW_ORIGINS = 6, 2
"""The most instructions and loads that are worth repeating, to save storing a value and loading it again."""
COSTS = dict.fromkeys(("exp", "log", "log1p", "tanh", "sin", "cos", "power", "sqrt"), 20) | {"divide": 3}
LONGEST_CHAIN = 48
"""Longer runs of ops are several loops, since the time to compile one grows faster than its length."""
PRODUCT_TIME = 1000
"""A product counts as slow, so that the small things that its tail needs are ready when it ends."""


class Step(NamedTuple):
    """One kernel. Without a formula it is the op of its one result, on that node's own inputs."""

    results: tuple[Symbol, ...]
    inputs: tuple[Symbol, ...]
    formula: Formula | None = None
    product: Symbol | None = None
    """What the formula is the tail of."""

    @property
    def reads(self) -> tuple[Symbol, ...]:
        return self.inputs if self.product is None else (*self.inputs, *self.product.inputs)

    @property
    def shape(self) -> tuple[int, ...]:
        return _loop_shape(self.results[0])


def _loop_shape(node: Symbol) -> tuple[int, ...]:
    return (node.inputs[0] if node.op.role == "reduction" else node).lengths


def is_number(node: Symbol) -> bool:
    """Whether it is written into the code, and needs no array."""
    return node.op.name == "constant" and node.ndim == 0


def steps(outputs: Sequence[Symbol]) -> list[Step]:
    """The kernels that compute the outputs, in order."""
    nodes = ordered(outputs)
    times = _times(nodes)
    stored = _stored(nodes, outputs, times)
    position = {node: n for n, node in enumerate(nodes)}

    places: dict[tuple[int, tuple[int, ...]], list[Symbol]] = defaultdict(list)
    timed: list[tuple[int, Step]] = []
    for node in nodes:
        if node in stored and node.op.role in ("scalar", "reduction", "product"):
            places[times[node], _loop_shape(node)].append(node)
        elif node in stored:
            timed.append((times[node], Step((node,), node.inputs)))
    for (time, _), results in places.items():
        for group in _connected(results, stored):
            timed += ((time, step) for step in _loops(sorted(group, key=position.__getitem__), stored))
    return [step for _, step in sorted(timed, key=lambda pair: pair[0])]


def _times(nodes: Sequence[Symbol]) -> dict[Symbol, int]:
    times: dict[Symbol, int] = {}
    chain: dict[Symbol, int] = {}
    in_tail: set[Symbol] = set()

    def can_share(node: Symbol, source: Symbol) -> bool:
        if node.op.role not in ("scalar", "reduction") or source.op.role not in ("scalar", "product"):
            return False
        is_open = chain[source] < LONGEST_CHAIN and (node.op.role == "scalar" or source not in in_tail)
        return is_open and source.lengths == _loop_shape(node)

    for node in nodes:
        time = max((times[source] + (not can_share(node, source)) for source in node.inputs), default=0)
        beside = [source for source in node.inputs if times[source] == time]
        chain[node] = 1 + max(map(chain.__getitem__, beside), default=0)
        times[node] = time + PRODUCT_TIME * (node.op.role == "product")
        if node.op.role == "product" or not in_tail.isdisjoint(beside):
            in_tail.add(node)
    return times


def _stored(nodes: Sequence[Symbol], outputs: Sequence[Symbol], times: dict[Symbol, int]) -> set[Symbol]:
    stored, late = set(outputs), set()
    for node in nodes:
        if node.op.role not in ("scalar", "product") and not is_number(node):
            stored.add(node)
        for source in node.inputs:
            if node.op.role not in ("scalar", "reduction"):
                stored.add(source)
            elif (times[source], source.lengths) != (times[node], _loop_shape(node)):
                late.add(source)

    # For each value that isn't stored, what it would take to compute it again.
    cost: dict[Symbol, int] = {}
    origins: dict[Symbol, set[Symbol]] = {}
    for node in nodes:
        if node.op.role == "scalar" and node not in stored:
            inlined = sum(
                cost.get(source, 0) for source in set(node.inputs) if source.lengths == node.lengths
            )
            cost[node] = COSTS.get(node.op.name, 1) + inlined
            large = (
                source for source in node.inputs if source.lengths == node.lengths and not is_number(source)
            )
            origins[node] = set().union(*(origins.get(source, {source}) for source in large))
            if node not in late:
                continue
            # Rather than store a bare product, store what has been made of it, though not as a mask of bytes.
            is_bare = not origins[node] <= stored
            if cost[node] > CHEAP or len(origins[node]) > FEW_ORIGINS or (is_bare and node.dtype.kind != "b"):
                stored.add(node)
                del cost[node], origins[node]
            elif is_bare:
                stored.update(s for s in node.inputs if s.lengths == node.lengths and not is_number(s))
        elif node.op.role == "product" and node in late:
            stored.add(node)
    return stored


def _cone(results: Sequence[Symbol], stored: Collection[Symbol]) -> list[Symbol]:
    """What a loop computes for these results, and the products and stored values that it starts from."""
    own = set(results)
    return ordered(results, lambda node: node.op.role == "product" or (node in stored and node not in own))


def _connected(results: Sequence[Symbol], stored: Collection[Symbol]) -> list[set[Symbol]]:
    """The results of one time and shape, in groups that share no value of that shape."""
    groups: list[tuple[set[Symbol], set[Symbol]]] = []
    for result in results:
        members = {result}
        touched = {
            n for n in _cone([result], stored) if n.lengths == _loop_shape(result) and not is_number(n)
        }
        for others, theirs in (group for group in groups if group[1] & touched):
            members, touched = members | others, touched | theirs
        groups = [*(group for group in groups if not group[0] & members), (members, touched)]
    return [members for members, _ in groups]


def _loops(results: Sequence[Symbol], stored: Collection[Symbol]) -> Iterator[Step]:
    """The loop for a group. One product takes it as its tail, and any others are stored just before."""
    own = set(results)
    products = [n for n in _cone(results, stored) if n.op.role == "product" and (n in own or n not in stored)]
    product = products.pop() if products and all(n.op.role != "reduction" for n in results) else None
    for other in products:
        yield _loop([other], set(), other)
    first = set(products)
    if rest := [node for node in results if node not in first]:
        yield _loop(rest, {*stored, *first}, product)


def _loop(results: Sequence[Symbol], stored: Collection[Symbol], product: Symbol | None) -> Step:
    # A product keeps the sums of its earlier runs in the first output.
    results = sorted(results, key=lambda node: product is not None and node.dtype != product.dtype)
    own = set(results)
    inputs: list[Symbol] = []
    terms: list[Term] = []
    at: dict[Symbol, int] = {}
    for node in _cone(results, stored):
        dtype = node.dtype.name
        if node is product:
            terms.append(Term("product", dtype))
        elif is_number(node):
            terms.append(Term("constant", dtype, (), node.settings["value"].tobytes()))
        elif node in stored and node not in own:
            terms.append(Term("input", dtype, (), len(inputs)))
            inputs.append(node)
        elif node.op.role == "reduction" or node.op.name == "broadcast_like":
            at[node] = at[node.inputs[0]]
            continue
        else:
            terms.append(Term(node.op.name, dtype, tuple(at[source] for source in node.inputs)))
        at[node] = len(terms) - 1
    outputs = tuple(Output(at[node], node.op.combine) for node in results)
    return Step(tuple(results), tuple(inputs), Formula(tuple(terms), outputs), product)
