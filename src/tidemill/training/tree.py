"""The one tree in which shards are added, and the workers' places along it.

Float addition isn't associative, so the tree is fixed by the number of shards alone. A node is a range of shards.
A worker adds up the nodes that lie wholly in its range, and its ancestors add the rest.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace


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
    """A position for each worker that gets any shards, by rank. None has more than log2(workers) links, rounded up."""
    workers = min(workers, shards)
    return list(_with_descendants(_place(range(shards), range(workers), None, -(-shards // workers))))


def suspects(positions: list[Position], cut_off: Collection[int]) -> set[int]:
    """The ranks to go on without, when those in `cut_off` can't reach their parents.

    A rank that none of its children reaches is more likely at fault itself, unless that is a single link.
    """
    parents = {
        each.rank
        for each in positions
        if all(child.rank in cut_off for child in each.children)
        and len(each.children) + (each.rank in cut_off) > 1
    }
    return parents | {rank for rank in cut_off if positions[rank].parent not in parents}


def subtrees(node: range, owned: range) -> Iterator[range]:
    """The largest subtrees of `node` that lie in `owned`, from left to right."""
    if owned.start <= node.start and node.stop <= owned.stop:
        yield node
    elif owned.start < node.stop and node.start < owned.stop:
        middle = _power_below(len(node))
        yield from subtrees(node[:middle], owned)
        yield from subtrees(node[middle:], owned)


def parent_of(tree: range, left: range, right: range) -> range | None:
    """The node whose sum is that of these two neighbouring nodes, if there is one."""
    both = range(left.start, right.stop)
    return both if next(subtrees(tree, both)) == both else None


def _place(shards: range, ranks: range, parent: int | None, most: int) -> Position:
    """The first of some ranks, with the others below it. None takes over `most` shards.

    Shards and ranks are cut in two, and the second part hangs from the first. The cut is as high in the summation
    tree as a fair share of the work allows, since a link then carries one sum and not several.
    """
    if len(ranks) == 1:
        return Position(ranks[0], shards, parent)

    def shares(cut: int) -> range:
        """How many ranks the shards before a cut may have."""
        before, after, half = cut - shards.start, shards.stop - cut, _power_below(len(ranks))
        fewest = max(-(-before // most), len(ranks) - after, len(ranks) - half)
        return range(fewest, min(before, len(ranks) - -(-after // most), half) + 1)

    cut = max(filter(shares, shards[1:]), key=lambda cut: cut & -cut)
    share = min(shares(cut), key=lambda count: abs(2 * count - 1 - len(ranks)))
    first = _place(range(shards.start, cut), ranks[:share], parent, most)
    second = _place(range(cut, shards.stop), ranks[share:], first.rank, most)
    return replace(first, children=(*first.children, second))


def _with_descendants(position: Position) -> Iterator[Position]:
    yield position
    for child in position.children:
        yield from _with_descendants(child)


def _power_below(count: int) -> int:
    """The largest power of two under `count`."""
    return 1 << (count - 1).bit_length() - 1
