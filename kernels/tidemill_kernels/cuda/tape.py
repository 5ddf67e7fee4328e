"""Many whole steps to a launch. What differs between them lies on a tape, which the host writes beforehand."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import groupby
from typing import TYPE_CHECKING

import numpy as np

from tidemill_kernels.cuda import updates
from tidemill_kernels.cuda.graphs import Replay
from tidemill_kernels.reference.updates import NUMBERS, step_numbers
from tidemill_kernels.specs import Array, Call, Rule, TapedStep, Vectors

if TYPE_CHECKING:
    from tidemill_kernels.cuda.fused import FusedBackend

STEPS_IN_A_GRAPH = 16
_KINDS_KEPT = 8

StepCalls = Callable[[tuple[int, ...]], Iterable[Call]]
"""Given each shard's number of rows, the calls of a step. They begin with a `cue` and include each `update`."""


class Tape:
    """For steps of so many `shards`, whose weights are updated by these `rules`."""

    capacity = 256

    def __init__(self, backend: FusedBackend, shards: int, rules: Sequence[Rule]) -> None:
        self._backend, self._shards, self._rules = backend, shards, rules
        self._numbers = backend.empty((len(rules), NUMBERS))
        self._stride = 2 * shards + -(-self._numbers.size // 2)
        self._words = backend.empty((1 + self.capacity * self._stride,), np.uint64)
        self._losses = backend.empty((self.capacity,))
        self._replays: dict[tuple[int, ...], tuple[Replay, Replay]] = {}

    def cue(self, shard: int, rows: Array, noise: Array) -> Call:
        """The call that fills these two arrays for a shard of the present step."""
        places = self._words, self._stride, shard, self._shards
        return self._backend.launches.over("cue", *places, noise, self._numbers, self._numbers.size, rows)

    def update(self, rule: int, whole: Array, parts: Sequence[Vectors]) -> Iterator[Call]:
        """The calls of the present step's update by the rule at this position."""
        return updates.launches(self._backend, self._rules[rule], whole, parts, taped=self._numbers[rule])

    def play(self, steps: Sequence[TapedStep], calls: StepCalls, loss: Array, losses: Array) -> None:
        """Launch at most `capacity` steps. `losses` gets what the one float in `loss` is after each.

        The tape has only the addresses of the steps' row numbers, so keep those until the steps have run.
        """
        self._write(steps)
        for counts, alike in groupby(tuple(map(len, step.batches)) for step in steps):
            many, one = self._replays.get(counts) or self._record(counts, calls, loss)
            graphs, rest = divmod(len(list(alike)), STEPS_IN_A_GRAPH)
            for replay in [many] * graphs + [one] * rest:
                replay()
        losses[...] = self._losses[: len(steps)]

    def _write(self, steps: Sequence[TapedStep]) -> None:
        words, rules = np.zeros(1 + len(steps) * self._stride, np.uint64), self._rules
        shards, numbers = np.split(words[1:].reshape(len(steps), -1), [2 * self._shards], axis=1)
        shards[:, 0::2] = [[rows.data.ptr for rows in step.batches] for step in steps]
        shards[:, 1::2] = np.array([step.noises for step in steps], np.uint64)
        values = [step_numbers(rule, *step.updates[n]) for step in steps for n, rule in enumerate(rules)]
        numbers.view(np.float32)[:, : self._numbers.size] = np.reshape(values, (len(steps), -1))
        self._backend.fill(self._words[: len(words)], words)

    def _record(self, counts: tuple[int, ...], calls: StepCalls, loss: Array) -> tuple[Replay, Replay]:
        backend = self._backend
        if len(self._replays) >= _KINDS_KEPT:
            # No graph may be dropped while it runs.
            backend.download(loss)
            self._replays.clear()
        end = backend.launches.blocks("end_step", 1, loss, self._words, self._losses)
        step = backend.sequence([*calls(counts), end])
        self._replays[counts] = (
            Replay(backend.recorder, step, STEPS_IN_A_GRAPH),
            Replay(backend.recorder, step),
        )
        return self._replays[counts]
