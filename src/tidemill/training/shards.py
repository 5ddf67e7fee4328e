"""How many shards a batch has, which worker takes which, and the one tree in which they are added.

Float addition isn't associative, so the tree is fixed by the number of shards alone. A worker adds up the
subtrees that lie wholly in its range, and the coordinator adds the rest.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator
from itertools import pairwise

from tidemill.graph.network import Network

# What one more shard costs, in floating-point operations' worth of time: a call, and for each weight a
# pass to write its gradient and one to add it.
_CALL_FLOPS = {"cpu": 3e5, "cuda": 3e8}
_WEIGHT_FLOPS = {"cpu": 100, "cuda": 200}
_TOLERATED_COST = 0.1
_FEWEST_ROWS = 16
_MOST_BY_DEFAULT = 16


def default_shards(network: Network, batch: int, device: str) -> int:
    """The largest power of two that slows a lone worker by under a tenth."""
    extra = _CALL_FLOPS[device] + _WEIGHT_FLOPS[device] * network.size
    step = batch * network.flops_per_row + extra
    shards = 1
    while (
        (2 * shards - 1) * extra < _TOLERATED_COST * step
        and 2 * shards <= batch // _FEWEST_ROWS
        and shards < _MOST_BY_DEFAULT
    ):
        shards *= 2
    return shards


def assign(shards: int, workers: int) -> list[range]:
    """A range of shards for each worker that gets any. The first, the coordinator's, is never the longer."""
    workers = min(workers, shards)
    return [range(*ends) for ends in pairwise(index * shards // workers for index in range(workers + 1))]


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
