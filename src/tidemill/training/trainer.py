"""One worker's part in training: its shards' sums, and on the coordinator the update.

A leg is a run of rounds. In each, the strategy fills a buffer for every shard, the ranks reduce those to one
sum, and the coordinator makes the next weights from it and broadcasts them. Buffers last from leg to leg, but a
leg overwrites all that it reads.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import nullcontext

import numpy as np

from tidemill.data.sampling.chunks import Pick
from tidemill.evaluation.scoring import Scorer, SharedScorer
from tidemill.graph.network import Floats
from tidemill.graph.objective import Gradient, Notice
from tidemill.nn.optimisers import Update, apply_touched
from tidemill.training.device_check import compare_with_cpu
from tidemill.training.feed import Feed
from tidemill.training.overlap import Overlap
from tidemill.training.plan import Leg, Plan, State
from tidemill.training.rank import PIECE_FLOATS, Link, Rank
from tidemill.training.tree import Position
from tidemill.training.unrolled import Unrolled
from tidemill_kernels import Array, TapedStep

_NOISE = 2
_WORD = 2**64
_CHECKED_ROWS = 512


class Trainer:
    """Computes legs for some shards. Only the coordinator, which has the first shard, is given a state."""

    def __init__(self, plan: Plan, shards: range) -> None:
        self.plan, self.shards, self._coordinates = plan, shards, shards.start == 0
        self.backend = backend = plan.engine.backend()
        self.feed = Feed(plan, shards, backend)
        size, sums = plan.network.size, plan.sums
        # The rows that a step changed in sparse tables lie just before the weights, so one message carries both.
        block = backend.empty((sums.listed + size,), np.float32)
        touched, self.weights = block[: sums.listed], block[sums.listed :]
        self._message = block[: sums.listed + sums.dense]
        self._apply_touched = apply_touched(backend, sums, touched, self.weights) if sums.tables else None
        others = {name: backend.empty((size,), np.float32) for name in plan.collections[1:]}
        self._state, self._lag = {"weights": self.weights, **others}, others.get("lag")
        self.rank = Rank(backend, sums, range(plan.sampling.shards), shards)
        self._overlap: Overlap | None = None
        self._scorer: SharedScorer | None = None
        self.notices: dict[int, Notice] = {}
        """While the exchange overlaps the backward pass, what the last shard tells of its results."""
        # The coordinator's says whether its weights have been set since the others last got them.
        self._is_rewritten = backend.upload(np.zeros(1, np.float32))
        self._noise = int(
            np.random.SeedSequence(plan.sampling.seed, spawn_key=[_NOISE]).generate_state(1, "u8")[0]
        )
        rule, slots = plan.outer_optimiser, [others[name] for name in plan.outer_optimiser.slots]
        self._update = Update(rule, backend, sums, self.weights, slots, self.rank.total, self._lag, touched)
        self.gradient = Gradient(
            plan.network, plan.loss, backend, self.weights, sums, self.feed.row_weights, plan.augmentation
        )
        self._shard_steps = plan.strategy.shard_steps(self)
        is_alone = len(shards) == plan.sampling.shards and not plan.strategy.replicas
        tape = backend.tape(len(shards), self._update.rules) if is_alone else None
        self._unrolled = tape and Unrolled(
            tape, self.gradient, self._update, self.rank, self.feed.x, self.feed.y
        )
        self.connect(Position(0, shards, None), None, [])

    def connect(
        self, position: Position, parent: Link | None, children: Sequence[Link], across_hosts: bool = False
    ) -> None:
        """Take a place in a process group. `children` are in the order of `position.children`."""
        rank, plan = self.rank, self.plan
        rank.connect(position, parent, children)
        self._share_flag, self._share_weights, self._share_step = map(
            rank.broadcasting, (self._is_rewritten, self.weights, self._message)
        )
        self._is_rewritten.fill(1)
        self.notices.clear()
        has_stages = plan.sums.dense > PIECE_FLOATS and not plan.strategy.replicas
        if across_hosts and has_stages and self.backend.device == "cpu":
            self._overlap = self._overlap or Overlap(rank, self.backend)
            self.notices[self.shards[-1]] = self._overlap.notice

    def write(self, name: str, span: slice, values: Floats) -> None:
        """Set a stretch of one of the state's vectors."""
        self.backend.fill(self._state[name][span], values)
        self._is_rewritten.fill(1)

    def read(self, name: str, span: slice = slice(None)) -> Floats:
        return self.backend.download(self._state[name][span])

    def load(self, state: State | None) -> None:
        for name, values in state.collections.items() if state else ():
            self.write(name, slice(None), values)

    def warm_up(self, step: int) -> None:
        """Compile the kernels that a round needs, leaving the state alone, and check a GPU against the CPU."""
        plan, backend, total = self.plan, self.backend, self.rank.total
        with backend.session():
            self._catch_up()
            start = step - step % plan.strategy.steps
            for _ in self._rounds(Leg(start, start + 1)):
                backend.add(total, total, total)
            if self._coordinates:
                self._update.warm_up()
            elif self._apply_touched:
                self._message[: plan.sums.listed].fill(0)
                self._apply_touched()
        if backend.device != "cpu":
            _, (batch, *_) = next(self.feed.batches(step, step + 1))
            x, y = (backend.download(each[batch[:_CHECKED_ROWS]]) for each in (self.feed.x, self.feed.y))
            if len(x):
                compare_with_cpu(plan.network, plan.loss, plan.optimiser, backend, self.read("weights"), x, y)

    def state(self, step: int) -> State:
        """A copy of what the coordinator holds, which is the state after that step."""
        return State.of(step, {name: self.read(name) for name in self._state})

    def scorer(self, rows: list[Pick]) -> SharedScorer:
        """For the run's checks, all of which have the same rows."""
        if self._scorer is None:
            plan = self.plan
            scorer = Scorer(plan.store, plan.schema, plan.network, np.empty(0, np.float32), plan.engine)
            self._scorer = SharedScorer(scorer, rows)
        return self._scorer

    def advance(self, leg: Leg) -> Floats | None:
        """Compute a leg from the state that the coordinator holds. That one returns each round's summed loss."""
        backend, total, update, earlier = self.backend, self.rank.total, self._update, self.plan.earlier_steps
        starts = range(leg.start, leg.stop, self.plan.strategy.steps)
        losses = backend.empty((len(starts),), np.float32)
        reducing = (
            self._overlap.session() if self._overlap and self.notices else nullcontext(self.rank.reduce)
        )
        with backend.session(), reducing as reduce:
            if self._unrolled:
                self._play(self._unrolled, leg, losses)
                return backend.download(losses)
            self._catch_up()
            for index, (rows, rate) in enumerate(self._rounds(leg)):
                if self._coordinates:
                    # Whatever can be is done before the others' sums come, or after they have their weights.
                    step = starts[index]
                    gain = self._lag_gain(step, min(step + starts.step, leg.stop))
                    update.prepare(rows, rate, earlier + step, gain)
                    reduce()
                    update.apply()
                    self._share_step()
                    update.finish()
                    losses[index] = total[-1]
                else:
                    reduce()
                    self._share_step()
                    if self._apply_touched:
                        self._apply_touched()
            return backend.download(losses) if self._coordinates else None

    def _play(self, unrolled: Unrolled, leg: Leg, losses: Array) -> None:
        """A tape ends where the host has work: before other rows are loaded, and before the lag is scaled."""
        plan, shards, start = self.plan, len(self.shards), leg.start
        while start < leg.stop:
            rescaling = plan.average.next_rescaling(start) if plan.average else leg.stop
            stop, steps = (
                min(leg.stop, start + unrolled.capacity, self.feed.stretch_end(start), rescaling),
                [],
            )
            for step, (size, batches) in enumerate(self.feed.batches(start, stop), start):
                noises = [(self._noise + step * shards + shard) % _WORD for shard in self.shards]
                rate, gain = leg.scale * plan.schedule.rate(step), self._lag_gain(step, step + 1)
                steps.append(
                    TapedStep(
                        batches, noises, self._update.arguments(size, rate, plan.earlier_steps + step, gain)
                    )
                )
            unrolled(steps, losses[start - leg.start : stop - leg.start])
            start = stop

    def _catch_up(self) -> None:
        """Give every rank the coordinator's weights, unless it has them: a table may be far more than a leg touches."""
        self._share_flag()
        if self._is_rewritten[0]:
            self._share_weights()
        self._is_rewritten.fill(0)

    def _rounds(self, leg: Leg) -> Iterator[tuple[int, float]]:
        """Fill the sums of this worker's shards for each round, and yield the update's divisor and rate."""
        plan, shards = self.plan, self.plan.sampling.shards
        work, every = list(zip(self._shard_steps, self.rank.outputs, strict=True)), plan.strategy.steps
        rate_at, outer_step = plan.schedule.rate, plan.strategy.outer_step
        for step, (size, batches) in enumerate(self.feed.batches(leg.start, leg.stop), leg.start):
            noise, rate, age = self._noise + step * shards, leg.scale * rate_at(step), step % every
            ends_round = age + 1 == every or step + 1 == leg.stop
            # `strict` would cost a small step a few percent.
            for (shard_step, (shard, out, following)), rows in zip(work, batches):  # noqa: B905
                shard_step(rows, (noise + shard) % _WORD, rate, age, out if ends_round else None)
                for call in following if ends_round else ():
                    call()
            if ends_round:
                yield outer_step(size, shards, rate)

    def _lag_gain(self, step: int, stop: int) -> float:
        """Ready the average's lag for the round between these steps, and say what its change counts for."""
        if self.plan.average is None:
            return 0.0
        if (factor := self.plan.average.rescaling(step, stop)) != 1:
            self.backend.xp.multiply(self._lag, factor, out=self._lag)
        return self.plan.average.gain(step, stop)
