"""Checks of the holdout inside a leg: each rank scores its share of one epoch's weights while the next epoch trains.

The steps wait only for a check that could cut the rate, and a cut ends the leg. Any other check changes nothing about
the steps. So it doesn't matter to the weights when a score arrives, or where the legs end.
"""

from __future__ import annotations

import time
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import NamedTuple, cast

import numpy as np

from tidemill.data.sampling.chunks import Pick
from tidemill.graph.network import Floats
from tidemill.training.plan import Leg, State
from tidemill.training.plateau import Plateau, Stopping
from tidemill.training.trainer import Trainer


@dataclass(frozen=True)
class Checks:
    """The steps after which a leg is to score the `rows`. `plateau` is where the run stands, if it stops on one."""

    rows: list[Pick]
    steps: Sequence[int]
    plateau: Plateau | None


@dataclass(frozen=True)
class Checked:
    """Some checks' steps, losses and scores. `best` is the state at the last of them that was a gain."""

    plateau: Plateau | None = None
    points: tuple[tuple[int, float, float], ...] = ()
    best: State | None = None

    def after(self, rule: Stopping, step: int, state: State | None, loss: float, score: float) -> Checked:
        points = (*self.points, (step, loss, score))
        if self.plateau is None:
            return replace(self, points=points)
        best = state if self.plateau.improves(loss, rule) else self.best
        return Checked(self.plateau.after(loss, rule), points, best)


class Advanced(NamedTuple):
    """Where the leg ended, each round's summed loss, the checks, and the seconds that the steps waited for them."""

    stop: int
    losses: Floats
    checked: Checked
    waited: float


def advance(trainer: Trainer, leg: Leg, checks: Checks | None) -> Advanced | None:
    """Compute a leg with its checks, up to its end or to a cut of the rate. The coordinator returns the outcome.

    A check after the last step is left for the next leg to begin with, unless that leg depends on it.
    """
    steps = checks.steps if checks else ()
    # BLAS's thread count is the process's. Holding it here keeps either thread from restoring it under the other.
    with trainer.backend.session(), ThreadPoolExecutor(1, "tidemill-check") as thread:
        checker, losses, step = _Checker(trainer, checks, thread), [], leg.start
        for stop in (*(each for each in steps if leg.start < each < leg.stop), leg.stop):
            checker.begin(step)
            losses.append(cast(Floats, trainer.advance(Leg(step, stop, leg.scale))))
            if checker.cuts(step := stop):
                break
    if trainer.shards.start:
        return None
    return Advanced(step, np.concatenate(losses), checker.checked, checker.waited)


class _Checker:
    """One check at a time, so that at most one copy of the state waits for its score.

    Every rank hears every score, so all of them take the same turns.
    """

    def __init__(self, trainer: Trainer, checks: Checks | None, thread: ThreadPoolExecutor) -> None:
        self._trainer, self._checks, self._thread = trainer, checks, thread
        self._rule, self._due = trainer.plan.schedule.stopping, set(checks.steps if checks else ())
        self._running: tuple[int, State | None, Future[Floats]] | None = None
        self.checked, self.waited = Checked(checks.plateau if checks else None), 0.0

    def begin(self, step: int) -> None:
        """Start on the trainer's present state, if a check is still due at this step."""
        if not self._checks or step not in self._due:
            return
        self._due.remove(step)
        trainer, plan = self._trainer, self._trainer.plan
        state = None if trainer.shards.start else trainer.state(step)
        with np.errstate(invalid="ignore", over="ignore"):
            weights = plan.kept(state) if state else np.empty(plan.network.size, np.float32)
        trainer.rank.broadcast_on_host(weights)
        # The driver ends a run that has diverged.
        if np.isfinite(weights).all():
            scorer = trainer.scorer(self._checks.rows)
            rows = scorer.share(trainer.shards, plan.sampling.shards)
            self._running = step, state, self._thread.submit(scorer.outputs, weights, rows)
        if trainer.backend.device != "cpu":
            # A GPU has one stream, and may be recording a step.
            self._finish()

    def cuts(self, step: int) -> bool:
        """Finish the checks that the next steps depend on, and say whether they cut the rate or end the run."""
        self._finish()
        before = self.checked.plateau
        if before is None or before.may_cut(self._rule):
            self.begin(step)
            self._finish()
        after = self.checked.plateau
        return bool(before and after and after.has_cut(before, self._rule))

    def _finish(self) -> None:
        if not (self._running and self._checks):
            return
        (step, state, scoring), self._running = self._running, None
        trainer = self._trainer
        rank, scorer, shards = trainer.rank, trainer.scorer(self._checks.rows), trainer.plan.sampling.shards
        started, outputs = time.perf_counter(), scoring.result()
        rank.gather_on_host(lambda own: outputs[scorer.share(own, shards)].reshape(-1))
        scores = np.array(scorer.loss_and_score(outputs) if state else (0.0, 0.0), np.float64)
        rank.broadcast_on_host(scores.view(np.float32))
        self.checked = self.checked.after(self._rule, step, state, *scores.tolist())
        self.waited += time.perf_counter() - started
