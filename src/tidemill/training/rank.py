"""A worker's place in a process group: sums go up to its parent, and weights down to its children.

Vectors travel in pieces. A rank passes each piece on before it takes the next, so all levels of the tree work at
once, and a child's sum is added while it is in the cache and is never stored whole. Every collective is a list of
calls that is made once, since a step may have only microseconds to spare.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, Protocol

import numpy as np

from tidemill.graph.network import Floats
from tidemill.graph.sums import Sums
from tidemill.training.tree import Position, parent_of, subtrees
from tidemill_kernels import Array, Backend, Call

PIECE_FLOATS = 1 << 16


class Link(Protocol):
    """Carries pieces to one other rank. Both ends know the next one's size, so nothing else travels."""

    def send(self, piece: Array) -> None: ...

    def receive(self, into: Array) -> None: ...

    def add_to(self, total: Array) -> None:
        """Receive a piece, and add it to `total`."""


class LinkError(Exception):
    """The other end of a link is gone, or the leg was cancelled."""


class Stage(NamedTuple):
    """The calls that reduce one stretch of the sums. They may run once the last shard has written that stretch."""

    span: slice
    calls: list[Call]


class Rank:
    """The buffers of one worker's shards, laid out as `sums` says, and the collective operations on them."""

    def __init__(self, backend: Backend, sums: Sums, tree: range, shards: range) -> None:
        self._backend, self._sums, self._tree, self._shards = backend, sums, tree, shards
        # A sparse table's rows are gathered and not added, so that a link carries only those from below it.
        self._added = [slice(0, sums.size)]
        if sums.listed:
            self._added = [slice(0, sums.dense), slice(sums.size - 1, sums.size)]
        self.outputs: list[tuple[int, Array, list[Call]]] = []
        """For each shard: its buffer, and the calls that must follow it. Buffers are used again at once."""
        self._held: list[tuple[range, Array]] = []
        spare: list[Array] = []
        for shard in shards:
            node, buffer = range(shard, shard + 1), spare.pop() if spare else backend.empty((sums.size,))
            self._held.append((node, buffer))
            calls = self._gathering(node, buffer) if shard != shards[0] else []
            # The last shard's additions are the first that `reduce` makes.
            for left, right in self._joins(self._held) if shard != shards[-1] else ():
                calls += [self._addition(left[span], right[span]) for span in self._added]
                spare.append(right)
            self.outputs.append((shard, buffer, calls))
        self.connect(Position(0, shards, None), None, [])

    @property
    def total(self) -> Array:
        """On the coordinator, after `reduce`, the sum of all shards."""
        return self._held[0][1]

    def connect(self, position: Position, parent: Link | None, children: Sequence[Link]) -> None:
        """Until this is called, the rank is alone. `children` are in the order of `position.children`."""
        self._position, self._host_parent, self._host_children = position, parent, children
        self._parent = parent and self._on_device(parent)
        self._children = [self._on_device(link) for link in children]
        below = list(zip(self._children, position.children, strict=True))
        incoming = [(link, node) for link, child in below for node in subtrees(self._tree, child.span)]
        scratch = [self._backend.empty((min(self._sums.size, PIECE_FLOATS),)) for _ in incoming]
        spans = self._pieces() if parent or children else self._added
        self.stages = [Stage(span, list(self._reduction(span, incoming, scratch))) for span in spans]
        """All that `reduce` does, in order."""
        gathering: list[Call] = [
            partial(link.receive, piece) for link, child in below for piece in self._list_pieces(child.span)
        ]
        if self._parent:
            gathering += [partial(self._parent.send, piece) for piece in self._list_pieces(position.span)]
        self.stages.append(Stage(slice(0, self._sums.size), gathering))
        self.reduce = self._backend.sequence([call for stage in self.stages for call in stage.calls])
        """Adds the children's sums to this worker's, as far as the summation tree allows, and sends them up."""

    def broadcasting(self, array: Array) -> Call:
        """The call that gives `array` the coordinator's values on every rank, as the ranks are now linked."""
        return self._backend.sequence(_broadcast(array, self._parent, self._children))

    def broadcast_on_host(self, array: Floats) -> None:
        """Give a flat array that is no buffer of the steps the coordinator's values."""
        for call in _broadcast(array, self._host_parent, self._host_children):
            call()

    def gather_on_host(self, part: Callable[[range], Floats]) -> None:
        """Bring each rank's part of an array to the coordinator. `part` gives the flat view that some shards fill."""
        links = zip(self._host_children, self._position.children, strict=True)
        moves: list[tuple[Callable[[Floats], None], Floats]]
        moves = [(link.receive, part(child.span)) for link, child in links]
        moves += [(self._host_parent.send, part(self._position.span))] if self._host_parent else []
        for move, view in moves:
            for span in _cut(slice(0, len(view))):
                move(view[span])

    def _pieces(self) -> list[slice]:
        """The backward pass finishes the last parameters first, so the pieces that hold no earlier one lead."""
        places = self._sums.network.placements
        starts, stops = np.array([(each.offset, each.offset + each.size) for each in places]).reshape(-1, 2).T

        def first_parameter(piece: slice) -> int:
            return int(np.flatnonzero((starts < piece.stop) & (piece.start < stops)).min(initial=len(places)))

        return sorted((piece for span in self._added for piece in _cut(span)), key=first_parameter)[::-1]

    def _reduction(
        self, span: slice, incoming: Sequence[tuple[Link, range]], scratch: Sequence[Array]
    ) -> Iterator[Call]:
        held = [(node, buffer[span]) for node, buffer in self._held]
        yield from (self._addition(*pair) for pair in self._joins(held))
        for (link, node), room in zip(incoming, scratch, strict=True):
            if joined := parent_of(self._tree, held[-1][0], node):
                held[-1] = joined, held[-1][1]
                yield partial(link.add_to, held[-1][1])
            else:
                held.append((node, room[: span.stop - span.start]))
                yield partial(link.receive, held[-1][1])
            yield from (self._addition(*pair) for pair in self._joins(held))
        if self._parent:
            yield from (partial(self._parent.send, piece) for _, piece in held)

    def _joins(self, held: list[tuple[range, Array]]) -> Iterator[tuple[Array, Array]]:
        """Replace the last two nodes by their parent while they have one, and yield their arrays to be added."""
        while len(held) > 1 and (joined := parent_of(self._tree, held[-2][0], held[-1][0])):
            (_, left), (_, right) = held[-2:]
            held[-2:] = [(joined, left)]
            yield left, right

    def _addition(self, left: Array, right: Array) -> Call:
        return partial(self._backend.add, left, right, left)

    def _gathering(self, shards: range, buffer: Array) -> list[Call]:
        pairs = zip(self._lists(self.total, shards), self._lists(buffer, shards), strict=True)
        return [partial(target.__setitem__, ..., source) for target, source in pairs]

    def _list_pieces(self, shards: range) -> list[Array]:
        return [each[span] for each in self._lists(self.total, shards) for span in _cut(slice(0, len(each)))]

    def _lists(self, buffer: Array, shards: range) -> Iterator[Array]:
        """Flat views of the places that these shards have in the sparse tables' lists."""
        for table, values, marks in self._sums.lists(buffer[self._sums.dense :]):
            own = slice(shards.start * self._sums.tables[table], shards.stop * self._sums.tables[table])
            yield from (values[own].reshape(-1), marks[own])

    def _on_device(self, link: Link) -> Link:
        return link if self._backend.device == "cpu" else _ThroughHost(link, self._backend)


def _broadcast(array: Array, parent: Link | None, children: Sequence[Link]) -> list[Call]:
    # The child with the most levels below it is served first.
    moves: list[Callable[[Array], None]] = [parent.receive] if parent else []
    moves += [link.send for link in reversed(children)]
    return [partial(move, array[span]) for span in _cut(slice(0, len(array))) for move in moves]


def _cut(span: slice) -> list[slice]:
    starts = range(span.start, span.stop, PIECE_FLOATS)
    return [slice(start, min(start + PIECE_FLOATS, span.stop)) for start in starts]


@dataclass(frozen=True)
class _ThroughHost:
    link: Link
    backend: Backend

    def send(self, piece: Array) -> None:
        self.link.send(self.backend.download(piece))

    def receive(self, into: Array) -> None:
        staged = np.empty(into.shape, np.float32)
        self.link.receive(staged)
        self.backend.fill(into, staged)

    def add_to(self, total: Array) -> None:
        self.receive(piece := self.backend.empty(total.shape))
        self.backend.add(total, piece, total)
