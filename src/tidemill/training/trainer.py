"""One worker's part in training: its shards' sums, and on the coordinator the update.

A leg is a run of rounds. In each, the strategy fills a buffer for every shard, the ranks reduce those to one
sum, and the coordinator makes the next weights from it and broadcasts them. Buffers last from leg to leg, but a
leg overwrites all that it reads.
"""

from __future__ import annotations

import numpy as np

from tidemill.training.device_check import compare_with_cpu
from tidemill.training.feed import Feed
from tidemill.training.plan import Leg, Plan, State
from tidemill.training.rank import Rank
from tidemill.versions.snapshot import Floats

_NOISE = 2
_WORD = 2**64
_CHECKED_ROWS = 512


class Trainer:
    """Only the coordinator is given a state; other ranks pass None."""

    def __init__(self, plan: Plan, shards: range) -> None:
        self.plan, self.shards = plan, shards
        self.backend = backend = plan.engine.backend()
        self.feed = Feed(plan, shards, backend)
        size = plan.network.size
        self._state = {name: backend.empty((size,), np.float32) for name in plan.collections}
        self.weights, *self._slots = self._state.values()
        # The loss travels as one more element.
        self.rank = Rank(backend, size + 1, range(plan.sampling.shards), shards)
        self._noise = int(
            np.random.SeedSequence(plan.sampling.seed, spawn_key=[_NOISE]).generate_state(1, "u8")[0]
        )
        self._rounds = plan.strategy.prepare(self)

    def noise(self, step: int, shard: int) -> int:
        """The seed of a shard's dropout masks at a step."""
        return (self._noise + step * self.plan.sampling.shards + shard) % _WORD

    def warm_up(self, step: int, state: State | None) -> None:
        """Compile the kernels that a round needs, on throwaway values, and check a GPU against the CPU."""
        plan, backend, total = self.plan, self.backend, self.rank.total
        with backend.session():
            self._start(state)
            weights, start = backend.download(self.weights), step - step % plan.strategy.steps
            for rows, rate in self._rounds(self, Leg(start, start + 1)):
                backend.add(total, total, total)
                if state:
                    self._update(rows, rate, step)
        if backend.device != "cpu":
            _, (batch, *_) = next(self.feed.batches(step, step + 1))
            x, y = (backend.download(each[batch[:_CHECKED_ROWS]]) for each in (self.feed.x, self.feed.y))
            if len(x):
                compare_with_cpu(plan.network, plan.loss, plan.optimiser, backend, weights, x, y)

    def run(self, leg: Leg, state: State | None) -> tuple[State, Floats] | None:
        """Compute a leg. The coordinator returns the state after it, and each round's summed loss."""
        backend, rank, weights = self.backend, self.rank, self.weights
        starts = range(leg.start, leg.stop, self.plan.strategy.steps)
        losses = backend.empty((len(starts),), np.float32)
        with backend.session():
            self._start(state)
            for index, (rows, rate) in enumerate(self._rounds(self, leg)):
                rank.reduce()
                if state:
                    self._update(rows, rate, starts[index])
                    losses[index] = rank.total[-1]
                rank.broadcast(weights)
            if not state:
                return None
            collections = {name: backend.download(array) for name, array in self._state.items()}
            return State.of(leg.stop, collections), backend.download(losses)

    def _start(self, state: State | None) -> None:
        if state:
            for name, values in state.collections.items():
                self.backend.fill(self._state[name], values)
        self.rank.broadcast(self.weights)

    def _update(self, rows: int, rate: float, step: int) -> None:
        plan, age = self.plan, self.plan.earlier_steps + step
        plan.outer_optimiser.update(
            self.backend, plan.network, self.weights, self._slots, self.rank.total, rows, rate, age
        )
