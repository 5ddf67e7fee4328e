"""Cross-validation of how long a small table is trained.

A holdout of a few dozen rows stops a run nearly at random, and the loss on the training rows would keep it going
until it had memorised them. Here every row is scored, by a net that was trained on the other folds.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from tidemill.data.segments.portions import Portion, count_rows
from tidemill.evaluation.scoring import Scorer, draw
from tidemill.executor import Mapper, serially
from tidemill.training.plan import Leg, Plan, State
from tidemill.training.trainer import Trainer

_FOLDS = 4
# The steps after which the folds are scored. They go on to another stage only if the last one has gained.
_STAGES = ((25, 35, 50, 70, 100, 140, 200), (280, 400, 560), (800, 1100, 1600))
_LEAST_GAIN, _FLOOR = 0.01, 1e-3
_DEALING = 3


@dataclass(frozen=True)
class _Fold:
    """`plan` trains on all rows but the `scored` ones, and has come as far as `state`."""

    plan: Plan
    scored: tuple[Portion, ...]
    state: State


def best_steps(plan: Plan, start: State, run: Mapper) -> int:
    """The steps from `start` after which the plan's loss on unseen rows is lowest. Its rate must be constant."""
    folds, losses = _deal(plan, start), dict[int, float]()
    for stage in _STAGES:
        folds, found = map(list, zip(*run("cross-validate", partial(_advance, stage), folds), strict=True))
        losses |= zip(stage, np.sum(found, axis=0).tolist(), strict=True)
        halfway = min(loss for steps, loss in losses.items() if 2 * steps <= stage[-1])
        if not min(losses.values()) < halfway * (1 - _LEAST_GAIN) - _FLOOR:
            break
    return min(losses, key=losses.__getitem__)


def _deal(plan: Plan, start: State) -> list[_Fold]:
    portions = plan.sampling.new
    random = np.random.default_rng(np.random.SeedSequence(plan.sampling.seed, spawn_key=[_DEALING]))
    dealt = random.permutation(count_rows(portions)) % _FOLDS
    numbers = [np.full(each.segment.rows, -1) for each in portions]
    for portion, own in zip(portions, numbers, strict=True):
        own[portion.mask], dealt = np.split(dealt, [portion.rows])

    def rows(fold: int, inside: bool) -> tuple[Portion, ...]:
        parts = (each.where((own == fold) == inside) for each, own in zip(portions, numbers, strict=True))
        return tuple(each for each in parts if each.rows)

    return [
        _Fold(replace(plan, sampling=replace(plan.sampling, new=rows(fold, False))), rows(fold, True), start)
        for fold in range(_FOLDS)
    ]


def _advance(stage: tuple[int, ...], fold: _Fold) -> tuple[_Fold, list[float]]:
    """A fold at the end of a stage, and its part of the loss at each of the stage's steps."""
    plan, state, losses = fold.plan, fold.state, []
    sample, rows = draw(fold.scored, plan.schema, 0), plan.sampling.rows + count_rows(fold.scored)
    trainer = Trainer(plan, range(plan.sampling.shards))
    trainer.load(state)
    for stop in stage:
        trainer.advance(Leg(state.step, stop))
        state = trainer.state(stop)
        # Should the run itself diverge too, it says so.
        with np.errstate(all="ignore"):
            scorer = Scorer(plan.store, plan.schema, plan.network, plan.kept(state), plan.engine)
            scored = scorer.score(sample, serially)
            losses.append(float(np.nan_to_num(scored.losses() @ scored.weights() / rows, nan=np.inf)))
    return replace(fold, state=state), losses
