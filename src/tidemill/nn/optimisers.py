"""The step that turns a summed gradient into a network's next weights, and their running average."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from tidemill.graph.network import Floats, Network
from tidemill.graph.sums import Sums
from tidemill_kernels import Array, Backend, Call, Rule, Vectors
from tidemill_kernels.loops import copying
from tidemill_kernels.reference.rules import recurrence
from tidemill_kernels.reference.updates import NUMBERS, step_numbers

if TYPE_CHECKING:
    from tidemill_kernels.cuda.tape import Tape

_DESCENT = Rule("sgd")


@dataclass(frozen=True)
class Optimiser(Rule):
    """Applies its kind's formula to the batch's mean gradient, clipped to `clip_norm`, plus `l2 * w`."""

    kind: str = "momentum"

    @property
    def slots(self) -> tuple[str, ...]:
        """The names of its flat state arrays, which start as zeros."""
        return recurrence(self.kind).slots

    def update(
        self,
        backend: Backend,
        network: Network,
        weights: Array,
        slots: Sequence[Array],
        gradient: Array,
        rows: int,
        rate: float,
        step: int,
    ) -> None:
        """One step of `Update`, on a gradient in the weights' layout."""
        Update(self, backend, Sums(network), weights, slots, gradient)(rows, rate, step)


@dataclass(frozen=True)
class Average:
    """A running average of the weights, which step t moves by 1 - (1 - 1/t)^(1/span), or about 1 / (span * t).

    That is the weights less a lag: the sum of every step's change, each times (steps before it / t)^(1/span).
    The lag is what a run keeps, since a step then touches only what it changes. It is stored as of the next
    power of two above t, and so has to be scaled only when t passes one.
    """

    span: float

    def gain(self, step: int, stop: int) -> float:
        """What a change made after `step` steps counts for, in the lag as it is stored after `stop` steps."""
        return math.pow(step / _horizon(stop), 1 / self.span)

    def rescaling(self, step: int, stop: int) -> float:
        """What the stored lag is multiplied by between these steps. It is nearly always 1."""
        return self.gain(_horizon(step), stop)

    def next_rescaling(self, step: int) -> int:
        """The first later step whose round scales the lag."""
        return _horizon(step + 1)

    def of(self, network: Network, weights: Floats, lag: Floats, step: int) -> Floats:
        """The average after that many steps. Counters stay as they are."""
        average = lag * np.float32(-1 / self.gain(step, step) if step else 0)
        average[: sum(each.size for each in network.placements if each.role == "counter")] = 0
        average += weights
        return average


def _horizon(step: int) -> int:
    return 1 << max(step - 1, 0).bit_length()


class Update:
    """An optimiser's step in place, bound to its arrays. `total` is laid out as `sums` says.

    Of a sparse table, a step reads and writes only the listed rows. It leaves their new values and their marks in
    `touched`, from which `apply_touched` brings another copy of the table up to date.
    """

    def __init__(
        self,
        rule: Rule,
        backend: Backend,
        sums: Sums,
        weights: Array,
        slots: Sequence[Array],
        total: Array,
        lag: Array | None = None,
        touched: Array | None = None,
    ) -> None:
        network, self._backend = sums.network, backend
        self._whole = total[network.buffers : sums.dense + sums.values]
        self._listed = total[sums.dense : sums.dense + sums.listed]

        def part(start: int, stop: int, decayed: int, slots: Sequence[Array] = slots) -> Vectors:
            span = slice(start, stop)
            own_lag = None if lag is None else lag[span]
            return Vectors(weights[span], [each[span] for each in slots], total[span], decayed, own_lag)

        parts = [part(network.buffers, network.first_table, network.decayed)]
        self._taking: list[Call] = []
        self._putting: list[Call] = []
        if sums.tables:
            state = [weights, *slots, *([] if lag is None else [lag])]
            rows = [backend.empty((sums.listed,), np.float32) for _ in state]
            rows[0] = rows[0] if touched is None else touched
            self._bind_tables(sums, self._listed, state, rows)
            own, *others = (each[: sums.values] for each in rows)
            own_lag = None if lag is None else others.pop()
            parts.append(Vectors(own, others, total[sums.dense :], sums.decayed_values, own_lag))
        else:
            decayed = sum(each.size for each in network.placements if each.role == "decayed table")
            parts.append(part(network.first_table, network.size, decayed))
        self.rules = (rule, _DESCENT) if network.buffers else (rule,)
        self._parts = [[each for each in parts if len(each.weights)], [part(0, network.buffers, 0, ())]]
        self._numbers = list(np.zeros((len(self.rules), NUMBERS)))
        steps = [
            backend.update(each, numbers, self._whole, own)
            for each, numbers, own in zip(self.rules, self._numbers, self._parts, strict=False)
        ]
        self.apply = backend.sequence([*self._taking, *steps])
        """Takes the step that was prepared. The new rows of a sparse table are then only in `touched`."""
        self.finish = backend.sequence(self._putting)
        """Puts those rows into their tables."""

    def __call__(self, rows: int, rate: float, step: int, lag_gain: float = 0.0) -> None:
        """`total` is a sum over `rows` rows, and `step` counts from 0. The lag gains `lag_gain` times the change."""
        self.prepare(rows, rate, step, lag_gain)
        self.apply()
        self.finish()

    def prepare(self, rows: int, rate: float, step: int, lag_gain: float) -> None:
        """The first of such a call's three stages. Only the second needs `total`."""
        self._numbers[0][:] = step_numbers(self.rules[0], rows, rate, step, lag_gain)
        if len(self.rules) > 1:
            self._numbers[1][:] = step_numbers(_DESCENT, rows, 1.0, step, lag_gain)

    def arguments(
        self, rows: int, rate: float, step: int, lag_gain: float
    ) -> list[tuple[int, float, int, float]]:
        """What such a call gives each of the `rules`."""
        return [(rows, rate, step, lag_gain), (rows, 1.0, step, lag_gain)][: len(self.rules)]

    def on(self, tape: Tape) -> Iterator[Call]:
        """The same update as calls that take those arguments from a tape."""
        yield from self._taking
        for rule in range(len(self.rules)):
            yield from tape.update(rule, self._whole, self._parts[rule])
        yield from self._putting

    def warm_up(self) -> None:
        """Compile the kernels. The steps have arrays of their own, and the lists in `total` are emptied for it."""
        backend = self._backend
        for rule, (part, *_) in zip(self.rules, self._parts, strict=False):
            weights, gradient, lag, *slots = (
                backend.upload(np.zeros(1, np.float32)) for _ in range(3 + len(part.slots))
            )
            own = Vectors(weights, slots, gradient, 0, None if part.lag is None else lag)
            backend.update(rule, np.array(step_numbers(rule, 1, 0.0, 0)), gradient, [own])()
        self._listed.fill(0)
        backend.sequence([*self._taking, *self._putting])()

    def _bind_tables(self, sums: Sums, listed: Array, state: list[Array], rows: list[Array]) -> None:
        backend, lists = self._backend, list(sums.lists(listed))
        self._taking += [backend.merge_rows(table.shape[0], marks, values) for table, values, marks in lists]
        self._taking.append(backend.loop(copying(listed[sums.values :], rows[0][sums.values :])))
        for vector, own in zip(state, rows, strict=True):
            for (table, _, marks), (_, values, _) in zip(lists, sums.lists(own), strict=True):
                self._taking.append(backend.take_rows(table.within(vector), marks, values))
                self._putting.append(backend.put_rows(values, marks, table.within(vector)))


def apply_touched(backend: Backend, sums: Sums, touched: Array, weights: Array) -> Call:
    """The call that writes the rows which another worker's `Update` left in `touched`."""
    lists = sums.lists(touched)
    return backend.sequence(
        [backend.put_rows(rows, marks, table.within(weights)) for table, rows, marks in lists]
    )
