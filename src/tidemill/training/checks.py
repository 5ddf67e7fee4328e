"""Checks of the holdout inside a leg: the coordinator scores one epoch's weights while the next epoch trains.

A leg never goes past a check that could cut the rate, and any other check changes nothing about the steps. So it
doesn't matter to the weights when a score arrives, or where the legs end.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import NamedTuple, cast

import numpy as np

from tidemill.graph.network import Floats
from tidemill.training.plan import Leg, Plan, State
from tidemill.training.plateau import Plateau
from tidemill.training.trainer import Trainer

Score = Callable[[Floats], tuple[float, float]]
"""The loss and the main score of some weights on the holdout."""


@dataclass(frozen=True)
class Checks:
    """The steps after which a leg is to score. `plateau` is where the run stands, if it stops on one."""

    score: Score
    steps: Sequence[int]
    plateau: Plateau | None


@dataclass(frozen=True)
class Checked:
    """Some checks' steps, losses and scores. `best` is the state at the last of them that was a gain."""

    plateau: Plateau | None = None
    points: tuple[tuple[int, float, float], ...] = ()
    best: State | None = None

    def after(self, plan: Plan, state: State, score: Score) -> Checked:
        loss, main = score(plan.kept(state))
        points, rule = (*self.points, (state.step, loss, main)), plan.schedule.stopping
        if self.plateau is None:
            return replace(self, points=points)
        best = state if self.plateau.improves(loss, rule) else self.best
        return Checked(self.plateau.after(loss, rule), points, best)


class Advanced(NamedTuple):
    """Each round's summed loss, the checks, and the seconds for which training stood still for them."""

    losses: Floats
    checked: Checked
    waited: float


def advance(trainer: Trainer, leg: Leg, checks: Checks | None) -> Advanced | None:
    """Compute a leg with its checks, of which only the coordinator knows the outcome.

    A check after the last step is left for the next leg to begin with, unless that leg depends on it.
    """
    steps = checks.steps if checks else ()
    ends = [leg.start, *(step for step in steps if leg.start < step < leg.stop), leg.stop]
    parts = [Leg(start, stop, leg.scale) for start, stop in pairwise(ends)]
    if trainer.shards.start:
        for part in parts:
            trainer.advance(part)
        return None
    # BLAS's thread count is the process's. Holding it here keeps either thread from restoring it under the other.
    with trainer.backend.session(), ThreadPoolExecutor(1, "tidemill-check") as thread:
        checker, losses = _Checker(trainer, checks, thread), []
        for part in parts:
            checker.begin(part.start)
            losses.append(cast(Floats, trainer.advance(part)))
        plateau = checker.finish().plateau
        if plateau is None or plateau.checks_to_cut(trainer.plan.schedule.stopping) == 1:
            checker.begin(leg.stop)
        return Advanced(np.concatenate(losses), checker.finish(), checker.waited)


class _Checker:
    """One check at a time, so that at most one copy of the state waits for its score."""

    def __init__(self, trainer: Trainer, checks: Checks | None, thread: ThreadPoolExecutor) -> None:
        self._trainer, self._checks, self._thread = trainer, checks, thread
        self._checked = Checked(checks.plateau if checks else None)
        self._running: Future[Checked] | None = None
        self.waited = 0.0

    def begin(self, step: int) -> None:
        """Start on the trainer's present state, if a check is due at this step."""
        if not self._checks or step not in self._checks.steps:
            return
        state = self._trainer.state(step)
        # The driver ends a run that has diverged.
        if np.isfinite(state.weights).all():
            self._running = self._thread.submit(
                self.finish().after, self._trainer.plan, state, self._checks.score
            )
        if self._trainer.backend.device != "cpu":
            # A GPU has one stream, and may be recording a step.
            self.finish()

    def finish(self) -> Checked:
        if self._running:
            started = time.perf_counter()
            self._checked, self._running = self._running.result(), None
            self.waited += time.perf_counter() - started
        return self._checked
