"""How many shards a batch has, which worker takes which, and the one tree in which they are added.

Float addition isn't associative, so the tree is fixed by the number of shards alone. A worker adds up the
subtrees that lie wholly in its range, and its ancestors add the rest.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from itertools import pairwise

from tidemill.graph.network import Network
from tidemill.graph.sums import Sums

# What one more shard costs, in floating-point operations' worth of time: a call, and for each weight a
# pass to write its gradient and one to add it.
_CALL_FLOPS = {"cpu": 3e5, "cuda": 3e8}
_WEIGHT_FLOPS = {"cpu": 100, "cuda": 200}
_TOLERATED_COST = 0.1
_FEWEST_ROWS, _FEWEST_FOR_STATISTICS = 16, 32
_MOST_BY_DEFAULT = 16


def default_shards(network: Network, batch: int, device: str) -> int:
    """The largest power of two that slows a lone worker by under a tenth."""
    extra = _CALL_FLOPS[device] + _WEIGHT_FLOPS[device] * (Sums(network, batch).size - 1)
    step = batch * network.flops_per_row + extra
    fewest, shards = _FEWEST_FOR_STATISTICS if network.takes_statistics else _FEWEST_ROWS, 1
    while (
        (2 * shards - 1) * extra < _TOLERATED_COST * step
        and 2 * shards <= batch // fewest
        and shards < _MOST_BY_DEFAULT
    ):
        shards *= 2
    return shards


@dataclass(frozen=True)
class Position:
    """A rank's shards and its neighbours. Rank 0 is the coordinator, which has no parent.

    A rank's shards, and then its children's spans in their order, must make one unbroken range.
    """

    rank: int
    shards: range
    parent: int | None
    children: tuple[Position, ...] = ()

    @property
    def span(self) -> range:
        """The shards of this rank and of all below it."""
        return range(self.shards.start, self.children[-1].span.stop) if self.children else self.shards


def topology(shards: int, workers: int) -> list[Position]:
    """A position for each worker that gets any shards: a star, whose coordinator never has more than another."""
    workers = min(workers, shards)
    own, *others = (
        range(*ends) for ends in pairwise(rank * shards // workers for rank in range(workers + 1))
    )
    leaves = tuple(Position(rank, each, 0) for rank, each in enumerate(others, 1))
    return [Position(0, own, None, leaves), *leaves]


def halves(node: range) -> tuple[range, range]:
    middle = 1 << (len(node) - 1).bit_length() - 1
    return node[:middle], node[middle:]


def subtrees(node: range, owned: range) -> Iterator[range]:
    """The largest subtrees of `node` that lie in `owned`, from left to right."""
    if owned.start <= node.start and node.stop <= owned.stop:
        yield node
    elif owned.start < node.stop and node.start < owned.stop:
        for half in halves(node):
            yield from subtrees(half, owned)


def additions(node: range, known: Collection[range]) -> Iterator[tuple[int, int]]:
    """The steps `sum[a] += sum[b]` that make a node's sum from `known` ones, named by their first shards."""
    if node not in known:
        left, right = halves(node)
        yield from additions(left, known)
        yield from additions(right, known)
        yield left.start, right.start
