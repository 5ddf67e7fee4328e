"""A worker's place in a process group: sums go up to its parent, and weights down to its children."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from tidemill.training.shards import Position, additions, subtrees
from tidemill_kernels import Array, Backend


class Link(Protocol):
    """Carries flat float arrays to one other rank. Both ends know the next array's size, so nothing else travels."""

    def send(self, array: Array) -> None: ...

    def receive(self, into: Array) -> None: ...


class LinkError(Exception):
    """The other end of a link is gone, or the leg was cancelled."""


class Rank:
    """The buffers of one worker's shards, each of `size` floats, and the two collective operations."""

    def __init__(self, backend: Backend, size: int, tree: range, shards: range) -> None:
        self._backend, self._size, self._tree = backend, size, tree
        self._own = list(subtrees(tree, shards))
        # By the first shard of the subtree whose sum each holds.
        self._sums: dict[int, Array] = {}
        self.outputs: list[tuple[int, Array, list[tuple[Array, Array]]]] = []
        """For each shard: its buffer, and the additions that must follow it. Buffers are used again at once."""
        spare: list[Array] = []
        for node in self._own:
            due = list(additions(node, {range(shard, shard + 1) for shard in node}))
            for shard in node:
                self._sums[shard] = spare.pop() if spare else backend.empty((size,), np.float32)
                self.outputs.append((shard, self._sums[shard], []))
                while due and due[0][1] <= shard:
                    left, right = due.pop(0)
                    spare.append(self._sums.pop(right))
                    self.outputs[-1][2].append((self._sums[left], spare[-1]))
        self.total = self._sums[shards.start]
        """On the coordinator, after `reduce`, the sum of all shards."""
        self.connect(Position(0, shards, None), None, [])

    def connect(self, position: Position, parent: Link | None, children: Sequence[Link]) -> None:
        """Until this is called, the rank is alone. `children` are in the order of `position.children`."""
        self._parent = parent and self._on_device(parent)
        self._children = [self._on_device(link) for link in children]
        sums, known, self._incoming = self._sums, set(self._own), []
        for link, child in zip(self._children, position.children, strict=True):
            for node in subtrees(self._tree, child.span):
                if node.start not in sums:
                    sums[node.start] = self._backend.empty((self._size,), np.float32)
                known.add(node)
                self._incoming.append((link.receive, sums[node.start]))
        nodes = list(subtrees(self._tree, position.span))
        self._pairs = [(sums[a], sums[b]) for node in nodes for a, b in additions(node, known)]
        self._outgoing = [sums[node.start] for node in nodes]

    def reduce(self) -> None:
        """Add the children's sums to this worker's, as far as the summation tree allows, and send them up."""
        for receive, into in self._incoming:
            receive(into)
        for left, right in self._pairs:
            self._backend.add(left, right, left)
        if self._parent:
            for each in self._outgoing:
                self._parent.send(each)

    def broadcast(self, array: Array) -> None:
        """Give `array` the coordinator's values on every rank."""
        if self._parent:
            self._parent.receive(array)
        for link in self._children:
            link.send(array)

    def _on_device(self, link: Link) -> Link:
        return link if self._backend.device == "cpu" else _ThroughHost(link, self._backend)


@dataclass(frozen=True)
class _ThroughHost:
    link: Link
    backend: Backend

    def send(self, array: Array) -> None:
        self.link.send(self.backend.download(array))

    def receive(self, into: Array) -> None:
        staged = np.empty(into.shape, np.float32)
        self.link.receive(staged)
        self.backend.fill(into, staged)
