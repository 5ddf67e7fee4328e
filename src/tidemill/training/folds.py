"""Cross-validation of how long a small table is trained.

A holdout of a few dozen rows stops a run nearly at random, and the loss on the training rows would keep it going
until it had memorised them. Here every row is scored, by a net that was trained on the other folds.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from tidemill.data.segments.portions import Indices, Portion, count_rows
from tidemill.evaluation.copies import share_of_copies
from tidemill.evaluation.scoring import Scorer, draw, read_samples
from tidemill.executor import Mapper, serially
from tidemill.training.plan import Leg, Plan, State
from tidemill.training.trainer import Trainer

_FOLDS, _FEWEST_DISTINCT = 4, 40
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


def best_steps(plan: Plan, start: State, run: Mapper) -> int | None:
    """The steps from `start` after which the plan's loss on unseen rows is lowest. Its rate must be constant.

    None if there are too few distinct rows to tell.
    """
    picks = [pick for task in draw(plan.sampling.new, plan.schema, 0) for pick in task]
    rows = read_samples(plan.store, plan.schema, picks)
    # As in the holdout, equal inputs are never both trained on and scored. They are numbered as they come.
    _, firsts, kinds = np.unique(rows.x, axis=0, return_index=True, return_inverse=True)
    if len(firsts) < _FEWEST_DISTINCT:
        return None
    random = np.random.default_rng(np.random.SeedSequence(plan.sampling.seed, spawn_key=[_DEALING]))
    dealt = (random.permutation(len(firsts)) % _FOLDS)[firsts.argsort().argsort()][kinds.reshape(-1)]
    folds, losses = _folds(plan, start, dealt), dict[int, float]()
    copies = share_of_copies(rows)
    for stage in _STAGES:
        folds, found = map(
            list, zip(*run("cross-validate", partial(_advance, stage, copies), folds), strict=True)
        )
        losses |= zip(stage, np.sum(found, axis=0).tolist(), strict=True)
        halfway = min(loss for steps, loss in losses.items() if 2 * steps <= stage[-1])
        if not min(losses.values()) < halfway * (1 - _LEAST_GAIN) - _FLOOR:
            break
    return min(losses, key=losses.__getitem__)


def _folds(plan: Plan, start: State, dealt: Indices) -> list[_Fold]:
    """`dealt` has each training row's fold."""
    portions = plan.sampling.new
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


def _advance(stage: tuple[int, ...], copies: float, fold: _Fold) -> tuple[_Fold, list[float]]:
    """A fold at the end of a stage, and its part of the loss at each of the stage's steps.

    Its training rows stand for the share of future rows that will be `copies` of them.
    """
    plan, state, losses = fold.plan, fold.state, []
    rows = plan.sampling.rows + count_rows(fold.scored)
    parts = [(fold.scored, (1 - copies) / rows), (plan.sampling.new, copies / rows / (_FOLDS - 1))]
    samples = [(draw(portions, plan.schema, 0), weight) for portions, weight in parts if weight]
    trainer = Trainer(plan, range(plan.sampling.shards))
    trainer.load(state)
    for stop in stage:
        trainer.advance(Leg(state.step, stop))
        state = trainer.state(stop)
        # Should the run itself diverge too, it says so.
        with np.errstate(all="ignore"):
            scorer = Scorer(plan.store, plan.schema, plan.network, plan.kept(state), plan.engine)
            scores = [(scorer.score(sample, serially), weight) for sample, weight in samples]
            loss = sum(weight * each.losses() @ each.weights() for each, weight in scores)
            losses.append(float(np.nan_to_num(loss, nan=np.inf)))
    return replace(fold, state=state), losses
