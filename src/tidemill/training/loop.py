"""The training loop: leg after leg, with checks of the holdout in them and checkpoints in between.

The clock decides only where legs end and when a checkpoint is written, and neither changes the weights.
"""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np

from tidemill.data.sampling.chunks import Pick
from tidemill.errors import TidemillError
from tidemill.progress import Progress
from tidemill.tasks import task_of
from tidemill.training.checkpoints import Checkpoint, Checkpoints
from tidemill.training.checks import Checked, Checks
from tidemill.training.plan import Leg, Plan, State
from tidemill.versions.snapshot import Floats

_LEG_SECONDS = 1.5
_FIRST_LEG_FLOPS = 2e10
_MOST_FIRST_STEPS = 200
_GROWTH = 8
# So that even a short run has a curve to show.
_FEWEST_LEGS = 4
_POINTS_PER_LEG = 25
_MOST_POINTS = 400
_MOST_OVERHEAD = 0.1


@dataclass(frozen=True)
class LegResult:
    """`losses` are each round's sum. `seconds` leaves out compilation, attempts that failed, and `waited`.

    `state` is that of an earlier step than the leg's last if a check has cut the rate.

    `overhead` is the part of `seconds` that any leg costs, however short. `waited` is how long the steps stood
    still for the checks.
    """

    state: State
    losses: Floats
    seconds: float
    workers: int
    overhead: float = 0.0
    checked: Checked = Checked()  # noqa: RUF009
    waited: float = 0.0


class ProcessGroup(Protocol):
    """The workers that compute a plan's legs together. Both dictionaries are by worker."""

    machines: dict[str, str]
    """The processor and libraries."""
    rows_read: dict[str, int]
    """The rows that it has read for its present shards."""

    def run_leg(self, leg: Leg, state: State, checks: Checks | None = None) -> LegResult: ...

    def close(self) -> None:
        """Free the workers' buffers, without waiting for any."""


Holdout = list[Pick] | Callable[[Floats], tuple[float, float]]
"""A light holdout's rows go to the workers with each leg. Any other is a call for the loss and score between legs."""


@dataclass(frozen=True)
class Fit:
    """What training gave, and what it took. `seconds` and `rows` include what came before a resume."""

    state: State
    checkpoint: Checkpoint
    seconds: float
    rows: int
    workers: int


def fit(
    plan: Plan,
    start: State,
    group: ProcessGroup,
    holdout: Holdout,
    checkpoints: Checkpoints,
    progress: Progress,
) -> Fit:
    """Train to the end."""
    checkpoint = checkpoints.latest() or Checkpoint(start)
    first, end, every = checkpoint.state.step, plan.schedule.steps, plan.strategy.steps
    if first:
        progress.say(f"Resuming from the checkpoint at step {first:,}.")
    interval = _round_up(plan.schedule.stopping.interval(plan.sampling.steps_per_epoch), every)
    length = min(_FIRST_LEG_FLOPS / (plan.sampling.batch * plan.network.flops_per_row), _MOST_FIRST_STEPS)
    workers, check_due = 0, 0.0
    shared = None if callable(holdout) else holdout

    while checkpoint.state.step != end and not checkpoint.plateau.is_over(plan.schedule.stopping):
        step, plateau = checkpoint.state.step, checkpoint.plateau
        if end:
            stop = min(step + _round_up(min(length, end / _FEWEST_LEGS), every), end)
            is_due = time.monotonic() > check_due or len(checkpoint.checks) <= _FEWEST_LEGS
            due: Sequence[int] = [stop] * is_due
        else:
            stop, next_check = step + _round_up(length, every), (plateau.checks + 1) * interval
            stop = stop if shared else min(stop, next_check)
            due = range(next_check, stop + 1, interval)
        checks = Checks(shared, due, None if end else plateau) if shared else None
        result = group.run_leg(Leg(step, stop, plateau.scale), checkpoint.state, checks)
        leg = Leg(step, stop := result.state.step, plateau.scale)
        _refuse_divergence(plan, leg, result, checkpoints)
        seconds, workers = checkpoint.seconds + result.seconds, max(workers, result.workers)
        pace = (stop - step) / max(result.seconds - result.overhead, 1e-6)
        aim = max(_LEG_SECONDS, result.overhead / _MOST_OVERHEAD)
        length = min(aim * pace, _GROWTH * max(length, every))
        losses = _thin(checkpoint.losses + _curve(plan, leg, result.losses))
        checkpoint = replace(checkpoint, state=result.state, losses=losses, seconds=seconds)

        checked, waited = result.checked, result.waited
        if due and callable(holdout):
            started, scores = time.monotonic(), holdout(plan.kept(result.state))
            checked = Checked(None if end else plateau).after(
                plan.schedule.stopping, stop, result.state, *scores
            )
            waited = time.monotonic() - started
        if checked.points:
            checkpoint, check_due = (
                _with(plan, checkpoint, checked),
                time.monotonic() + waited / _MOST_OVERHEAD,
            )
        checkpoints.offer(checkpoint)
        progress.advance("train", stop, end, _detail(plan, checkpoint))

    rows = plan.sampling.rows_before(checkpoint.state.step)
    return Fit(checkpoint.best or checkpoint.state, checkpoint, checkpoint.seconds, rows, workers)


def _with(plan: Plan, checkpoint: Checkpoint, checked: Checked) -> Checkpoint:
    checkpoint = replace(checkpoint, checks=_thin(checkpoint.checks + checked.points))
    if (plateau := checked.plateau) is None:
        return checkpoint
    state, best = checkpoint.state, checked.best or checkpoint.best
    assert best
    if plateau.cuts > checkpoint.plateau.cuts:
        # The lower rate refines the best weights, and not those that have overfitted since.
        state = plan.resumed_at(best, state.step)
    return replace(checkpoint, state=state, plateau=plateau, best=best)


def _refuse_divergence(plan: Plan, leg: Leg, result: LegResult, checkpoints: Checkpoints) -> None:
    broken = np.flatnonzero(~np.isfinite(result.losses))
    if len(broken):
        step = min(leg.start + (int(broken[0]) + 1) * plan.strategy.steps, leg.stop)
        what = f"The loss became {'NaN' if np.isnan(result.losses[broken[0]]) else 'infinite'} at step {step}"
    elif not np.isfinite(result.state.weights).all():
        what = f"The weights became NaN or infinite by step {leg.stop}"
    else:
        return
    checkpoints.clear()
    raise TidemillError(
        f"{what}, so the run stopped and made no version. Lower training.learning_rate "
        f"(now {plan.schedule.peak:g}) or set training.clip_norm."
    )


def _curve(plan: Plan, leg: Leg, losses: Floats) -> tuple[tuple[int, float], ...]:
    """The mean loss per row over a few stretches of the leg."""
    points, start = [], leg.start
    for rounds in np.array_split(losses, min(len(losses), _POINTS_PER_LEG)):
        stop = min(start + len(rounds) * plan.strategy.steps, leg.stop)
        rows = plan.sampling.rows_before(stop) - plan.sampling.rows_before(start)
        points.append((stop, float(rounds.sum(dtype=np.float64)) / rows))
        start = stop
    return tuple(points)


def _thin(points: tuple[Any, ...]) -> tuple[Any, ...]:
    """At most so many points, evenly spread over the steps."""
    if len(points) <= _MOST_POINTS:
        return points
    width = 2 * points[-1][0] / _MOST_POINTS
    return tuple({point[0] // width: point for point in points}.values())


def _detail(plan: Plan, checkpoint: Checkpoint) -> str:
    detail = f"epoch {checkpoint.state.step / plan.sampling.steps_per_epoch:.1f}, loss {checkpoint.losses[-1][1]:.4f}"
    score = task_of(plan.schema).score
    return f"{detail}, {score} {checkpoint.checks[-1][2]:.3f}" if checkpoint.checks else detail


def _round_up(steps: float, multiple: int) -> int:
    return max(math.ceil(steps / multiple), 1) * multiple
