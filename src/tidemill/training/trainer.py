"""One worker's part in a leg: its shards' sums, and on the coordinator the update.

A leg is a run of rounds. In each, every shard adds to one sum, from which the coordinator makes the next
weights. A round is one step, and the sum a gradient; with local steps it is several, and the sum is how far
the replicas moved. Buffers last from leg to leg, but a leg overwrites all that it reads.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from tidemill.graph.objective import Gradient
from tidemill.training.feed import Feed
from tidemill.training.links import Link, on_device
from tidemill.training.plan import Leg, Plan, State
from tidemill.training.replica import Replica
from tidemill.training.shards import additions, subtrees
from tidemill.versions.snapshot import Floats
from tidemill_kernels import Array

_NOISE = 2
_WORD = 2**64


class Trainer:
    def __init__(self, plan: Plan, shards: range) -> None:
        self.plan, self.shards = plan, shards
        self.backend = backend = plan.engine.backend()
        self.feed = Feed(plan, shards, backend)
        self._weights = self._vector()
        self._slots = tuple(self._vector() for _ in plan.outer_optimiser.slots)
        self._tree = range(plan.sampling.shards)
        self._nodes = list(subtrees(self._tree, shards))
        self._sums: dict[int, Array] = {}
        self._program = self._allocate()
        self._noise = int(
            np.random.SeedSequence(plan.sampling.seed, spawn_key=[_NOISE]).generate_state(1, "u8")[0]
        )
        self._replicas = [Replica(plan, backend, self.feed) for _ in shards] if plan.local_steps > 1 else []
        self._gradient = Gradient(plan.network, plan.loss, backend, self._weights)

    def warm_up(self, state: State) -> None:
        """Compile the kernels that a round needs, on throwaway values."""
        with self.backend.session():
            self._set(state)
            start = state.step - state.step % self.plan.local_steps
            for rows in self._rounds(Leg(start, start + 1)):
                total = self._sums[self.shards.start]
                self.backend.add(total, total, total)
                self._update(total, rows, state.step, 1.0)

    def coordinate(
        self, leg: Leg, state: State, followers: Sequence[tuple[Link, range]]
    ) -> tuple[State, Floats]:
        """The state after the leg, and each round's summed loss."""
        backend, every = self.backend, self.plan.local_steps
        links = [on_device(link, backend) for link, _ in followers]
        arriving = [
            (link, node) for link, (_, owned) in zip(links, followers, strict=True)
            for node in subtrees(self._tree, owned)
        ]  # fmt: skip
        for _, node in arriving:
            if node.start not in self._sums:
                self._sums[node.start] = self._vector(1)
        known = {*self._nodes, *(node for _, node in arriving)}
        receipts = [(link.receive, self._sums[node.start]) for link, node in arriving]
        pairs = [(self._sums[a], self._sums[b]) for a, b in additions(self._tree, known)]
        weights, total = self._weights, self._sums[0]
        losses = backend.empty((-(-(leg.stop - leg.start) // every),), np.float32)

        with backend.session():
            self._set(state)
            for link in links:
                link.send(weights)
            for index, rows in enumerate(self._rounds(leg)):
                for receive, into in receipts:
                    receive(into)
                for left, right in pairs:
                    backend.add(left, right, left)
                self._update(total, rows, leg.start + index * every, leg.scale)
                for link in links:
                    link.send(weights)
                losses[index] = total[-1]
            slots = tuple(map(backend.download, self._slots))
            return State(leg.stop, backend.download(weights), slots), backend.download(losses)

    def follow(self, leg: Leg, coordinator: Link) -> None:
        link, sums = on_device(coordinator, self.backend), [self._sums[node.start] for node in self._nodes]
        with self.backend.session():
            link.receive(self._weights)
            for _ in self._rounds(leg):
                for each in sums:
                    link.send(each)
                link.receive(self._weights)

    def _set(self, state: State) -> None:
        for target, values in zip((self._weights, *self._slots), (state.weights, *state.slots), strict=True):
            self.backend.fill(target, values)

    def _update(self, total: Array, rows: int, step: int, scale: float) -> None:
        plan = self.plan
        rate, age = 1.0 if self._replicas else scale * plan.schedule.rate(step), plan.earlier_steps + step
        plan.outer_optimiser.update(
            self.backend, plan.network, self._weights, self._slots, total, rows, rate, age
        )

    def _rounds(self, leg: Leg) -> Iterator[int]:
        """Fill the sums of this worker's subtrees for each round, and yield what their total is divided by."""
        return self._local_rounds(leg) if self._replicas else self._steps(leg)

    def _steps(self, leg: Leg) -> Iterator[int]:
        gradient, add, x, y = self._gradient, self.backend.add, self.feed.x, self.feed.y
        for step, (size, batches) in enumerate(self.feed.batches(leg.start, leg.stop), leg.start):
            noise = self._noise + step * len(self._tree)
            for (shard, out, pairs), rows in zip(self._program, batches, strict=True):
                if len(rows):
                    gradient(x, y, rows, (noise + shard) % _WORD, out)
                else:
                    out.fill(0)
                for left, right in pairs:
                    add(left, right, left)
            yield size

    def _local_rounds(self, leg: Leg) -> Iterator[int]:
        every = self.plan.local_steps
        for step, (_, batches) in enumerate(self.feed.batches(leg.start, leg.stop), leg.start):
            noise, rate = self._noise + step * len(self._tree), leg.scale * self.plan.schedule.rate(step)
            for shard, replica, rows in zip(self.shards, self._replicas, batches, strict=True):
                if step % every == 0:
                    replica.restart(self._weights)
                if len(rows):
                    replica.step(rows, (noise + shard) % _WORD, rate, step % every)
            if (step + 1) % every == 0 or step + 1 == leg.stop:
                for (_, out, pairs), replica in zip(self._program, self._replicas, strict=True):
                    replica.report(self._weights, out)
                    for left, right in pairs:
                        self.backend.add(left, right, left)
                yield len(self._tree)

    def _allocate(self) -> list[tuple[int, Array, list[tuple[Array, Array]]]]:
        """For each shard: its buffer, and the additions that can follow it. Buffers are used again at once."""
        program: list[tuple[int, Array, list[tuple[Array, Array]]]] = []
        spare: list[Array] = []
        for node in self._nodes:
            due = list(additions(node, {range(shard, shard + 1) for shard in node}))
            for shard in node:
                self._sums[shard] = spare.pop() if spare else self._vector(1)
                program.append((shard, self._sums[shard], []))
                while due and due[0][1] <= shard:
                    left, right = due.pop(0)
                    spare.append(self._sums.pop(right))
                    program[-1][2].append((self._sums[left], spare[-1]))
        return program

    def _vector(self, extra: int = 0) -> Array:
        return self.backend.empty((self.plan.network.size + extra,), np.float32)
