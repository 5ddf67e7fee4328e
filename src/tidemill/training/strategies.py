"""The two ways in which shards train together: an exchange at every step, or after several local steps.

A strategy is plain data in the plan. It decides what a round is: what each shard writes to its buffer, and how
the coordinator turns the sum of those buffers into the next weights.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from tidemill.graph.objective import Gradient
from tidemill.nn.optimisers import Optimiser
from tidemill_kernels import Array

if TYPE_CHECKING:
    from tidemill.training.plan import Leg
    from tidemill.training.trainer import Trainer

Rounds = Callable[["Trainer", "Leg"], Iterator[tuple[int, float]]]
"""Fills a worker's sums for each round of a leg, and yields the update's divisor and learning rate.

It keeps no reference to the trainer, since a cycle would hold a finished run's buffers until the next collection.
"""


@dataclass(frozen=True)
class Synchronous:
    """A round is one step. The shards split a batch, and their sum is its gradient."""

    steps: ClassVar[int] = 1
    replicas: ClassVar[bool] = False

    def outer_optimiser(self, optimiser: Optimiser) -> Optimiser:
        return optimiser

    def prepare(self, trainer: Trainer) -> Rounds:
        plan, feed, add = trainer.plan, trainer.feed, trainer.backend.add
        gradient = Gradient(plan.network, plan.loss, trainer.backend, trainer.weights)

        def rounds(trainer: Trainer, leg: Leg) -> Iterator[tuple[int, float]]:
            for step, (size, batches) in enumerate(feed.batches(leg.start, leg.stop), leg.start):
                for (shard, out, pairs), rows in zip(trainer.rank.outputs, batches, strict=True):
                    if len(rows):
                        gradient(feed.x, feed.y, rows, trainer.noise(step, shard), out)
                    else:
                        out.fill(0)
                    for left, right in pairs:
                        add(left, right, left)
                yield size, leg.scale * plan.schedule.rate(step)

        return rounds


@dataclass(frozen=True)
class LocalSteps:
    """A round is `steps` steps, which each shard takes alone as a replica. The sum is how far they moved.

    A replica starts each round from the coordinator's weights with empty optimiser slots, so it holds nothing
    that would have to move with it to another worker. Block momentum is what carries over.
    """

    steps: int
    block_momentum: float
    replicas: ClassVar[bool] = True

    def outer_optimiser(self, optimiser: Optimiser) -> Optimiser:
        """Block momentum is Nesterov's rule, on the replicas' mean change."""
        return Optimiser(kind="nesterov", momentum=self.block_momentum, l2=0.0, clip_norm=None)

    def prepare(self, trainer: Trainer) -> Rounds:
        plan, replicas = trainer.plan, [_Replica(trainer) for _ in trainer.shards]

        def rounds(trainer: Trainer, leg: Leg) -> Iterator[tuple[int, float]]:
            for step, (_, batches) in enumerate(trainer.feed.batches(leg.start, leg.stop), leg.start):
                rate, age = leg.scale * plan.schedule.rate(step), step % self.steps
                for shard, replica, rows in zip(trainer.shards, replicas, batches, strict=True):
                    if age == 0:
                        replica.restart(trainer.weights)
                    if len(rows):
                        replica.step(rows, trainer.noise(step, shard), rate, age)
                if age + 1 == self.steps or step + 1 == leg.stop:
                    for (_, out, pairs), replica in zip(trainer.rank.outputs, replicas, strict=True):
                        replica.report(trainer.weights, out)
                        for left, right in pairs:
                            trainer.backend.add(left, right, left)
                    yield plan.sampling.shards, 1.0

        return rounds


Strategy = Synchronous | LocalSteps
"""`steps` make a round. With `replicas`, each shard has a whole batch and an optimiser of its own."""


class _Replica:
    def __init__(self, trainer: Trainer) -> None:
        plan, backend, size = trainer.plan, trainer.backend, trainer.plan.network.size
        self._plan, self._backend, self._feed = plan, backend, trainer.feed
        self._weights = backend.empty((size,), np.float32)
        self._slots = tuple(backend.empty((size,), np.float32) for _ in plan.optimiser.slots)
        self._sum = backend.empty((size + 1,), np.float32)
        self._step_loss, self._loss = self._sum[size:], backend.empty((1,), np.float32)
        self._gradient = Gradient(plan.network, plan.loss, backend, self._weights)

    def restart(self, weights: Array) -> None:
        self._weights[...] = weights
        for array in (*self._slots, self._loss):
            array.fill(0)

    def step(self, rows: Array, noise: int, rate: float, age: int) -> None:
        plan, backend = self._plan, self._backend
        self._gradient(self._feed.x, self._feed.y, rows, noise, self._sum)
        plan.optimiser.update(
            backend, plan.network, self._weights, self._slots, self._sum, len(rows), rate, age
        )
        backend.add(self._loss, self._step_loss, self._loss)

    def report(self, weights: Array, out: Array) -> None:
        """Write the round's change, signed like a gradient, and then its summed loss."""
        self._backend.xp.subtract(weights, self._weights, out=out[:-1])
        out[-1:] = self._loss
