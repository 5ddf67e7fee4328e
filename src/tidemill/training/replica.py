"""A shard that takes steps of its own between exchanges.

Each round starts from the coordinator's weights with empty optimiser slots, so a replica holds nothing that
would have to move with it to another worker. Block momentum is what carries over.
"""

from __future__ import annotations

import numpy as np

from tidemill.graph.objective import Gradient
from tidemill.training.feed import Feed
from tidemill.training.plan import Plan
from tidemill_kernels import Array, Backend


class Replica:
    def __init__(self, plan: Plan, backend: Backend, feed: Feed) -> None:
        self._plan, self._backend, self._feed = plan, backend, feed
        size = plan.network.size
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
