"""What a run will compute, and the state that its legs hand on. Both are plain data."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

from tidemill.data.features.schema import Schema
from tidemill.data.sampling.order import Sampling
from tidemill.engine import Engine
from tidemill.graph.losses import Loss
from tidemill.graph.network import Network
from tidemill.graph.sums import Sums
from tidemill.nn.optimisers import Average, Optimiser
from tidemill.store.objects import Store
from tidemill.training.plateau import Stopping
from tidemill.training.strategies import Strategy
from tidemill.versions.snapshot import Floats
from tidemill_kernels import Augmentation


@dataclass(frozen=True)
class Schedule:
    """The rate at each step. With `steps` None, the run stops on a plateau."""

    peak: float
    steps: int | None
    cosine: bool = False
    warmup: int = 0
    stopping: Stopping = Stopping()  # noqa: RUF009
    linear: bool = False

    def rate(self, step: int) -> float:
        rate = self.peak * (step + 1) / self.warmup if step < self.warmup else self.peak
        if self.linear and self.steps and step >= self.warmup:
            return rate * (self.steps - step) / (self.steps - self.warmup)
        if self.cosine and self.steps:
            return rate * (1 + math.cos(math.pi * step / self.steps)) / 2
        return rate


@dataclass(frozen=True)
class Plan:
    """All that decides a run's weights. Each worker gets a copy, and never reads the config."""

    store: Store
    schema: Schema
    network: Network
    loss: Loss
    optimiser: Optimiser
    schedule: Schedule
    sampling: Sampling
    engine: Engine
    strategy: Strategy
    # Adam's correction of its bias goes on from where the parent version left it.
    earlier_steps: int = 0
    average: Average | None = None
    augmentation: Augmentation | None = None

    @cached_property
    def outer_optimiser(self) -> Optimiser:
        """What the coordinator applies to the sum of a round."""
        return self.strategy.outer_optimiser(self.optimiser)

    @property
    def collections(self) -> tuple[str, ...]:
        """The names of the vectors in this run's state."""
        return ("weights", *self.outer_optimiser.slots, *(["lag"] if self.average else []))

    @property
    def shard_rows(self) -> int:
        """The most rows that a shard takes in a step."""
        return -(-min(self.sampling.batch, self.sampling.rows) // self.sampling.shards)

    @cached_property
    def sums(self) -> Sums:
        """The layout of what the shards add up. Replicas report how far all their weights moved."""
        return Sums(self.network, None if self.strategy.replicas else self.shard_rows, self.sampling.shards)

    def kept(self, state: State) -> Floats:
        """The weights that are scored, and that a version keeps: their average, if the run takes one."""
        if self.average is None or state.lag is None:
            return state.weights
        return self.average.of(self.network, state.weights, state.lag, state.step)

    def resumed_at(self, state: State, step: int) -> State:
        """An earlier state, to go on from as if it were that of this step."""
        if self.average and state.lag is not None:
            factor = self.average.gain(step, step) / self.average.gain(state.step, state.step)
            state = replace(state, lag=state.lag * factor)
        return replace(state, step=step)


@dataclass(frozen=True)
class State:
    """After `step` steps: the weights with the buffers, the optimiser's slots, and the lag of any average."""

    step: int
    weights: Floats
    slots: Mapping[str, Floats]
    lag: Floats | None = None

    @property
    def collections(self) -> dict[str, Floats]:
        """Every flat vector by name. Each is laid out as the network's weights are."""
        return {"weights": self.weights, **self.slots} | ({} if self.lag is None else {"lag": self.lag})

    @classmethod
    def of(cls, step: int, collections: Mapping[str, Floats]) -> State:
        slots = dict(collections)
        return cls(step, slots.pop("weights"), slots, slots.pop("lag", None))


@dataclass(frozen=True)
class Leg:
    """Steps `start` to `stop`, at `scale` times the scheduled rate. Both are ends of rounds."""

    start: int
    stop: int
    scale: float = 1.0
