"""The evaluate stage: the candidate's scores, and the gate's verdict on it beside the live version."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from tidemill.config.data import DataConfig
from tidemill.config.settings import Config
from tidemill.data.features.file_stream import FileStream
from tidemill.errors import InputError
from tidemill.evaluation import gate
from tidemill.evaluation.checks.excerpts import excerpt
from tidemill.evaluation.comparison import Comparison
from tidemill.evaluation.metrics import Scored, summarise
from tidemill.evaluation.mistakes import worst_mistakes
from tidemill.evaluation.scoring import MOST_KEPT_WEIGHTS, Scorer, affordable_rows, draw
from tidemill.pipeline.context import RunContext
from tidemill.pipeline.evaluating.diagnosing import Findings, diagnose
from tidemill.pipeline.evaluating.jobs import Jobs
from tidemill.pipeline.evaluating.sets import evaluation_sets
from tidemill.pipeline.planning import PlannedRun
from tidemill.readers.sources.files import Source, find
from tidemill.tasks import task_of
from tidemill.training.loop import Holdout
from tidemill.versions.ledger import Ledger
from tidemill.versions.snapshot import Floats, Snapshot

_RESIDUALS = 500


@dataclass(frozen=True)
class Evaluation:
    """`before` are the live version's metrics on the new rows, none of which it has seen."""

    verdict: gate.Verdict
    metrics: dict[str, Any]
    before: dict[str, Any] | None
    gate: dict[str, Any]
    findings: Findings
    residuals: list[tuple[float, float]]
    """For a regression, some held-out rows' true and predicted values of the first target."""
    mistakes: list[dict[str, Any]]


class Evaluator:
    def __init__(
        self, config: Config, ledger: Ledger, planned: PlannedRun, context: RunContext, live: Snapshot | None
    ) -> None:
        self._config, self._ledger, self._planned, self._context = config, ledger, planned, context
        _refuse_unfit(config, ledger, planned)
        self._sets = evaluation_sets(ledger, planned, live, config.seed, context.map)

    def holdout(self) -> Holdout:
        """What training checks its weights on: the holdout of all that they learn from."""
        scorer, sample = self._scorer(np.empty(0, np.float32)), self._sets.watched
        if len(sample) == 1 and scorer.network.size <= MOST_KEPT_WEIGHTS:
            return sample[0]
        return partial(scorer.check, sample, self._context.mapper_for(scorer.engine))

    def evaluate(self, weights: Floats, live: Snapshot | None, may_leap: bool = False) -> Evaluation:
        """With `may_leap`, new rows that contradict the recent ones count as a real change."""
        plan, sets, data = self._planned.plan, self._sets, self._config.data
        candidate, jobs = self._scorer(weights), Jobs()
        tested = data.test and jobs.add(candidate, partial(_score_tests, self._context.frames, data))
        diagnosed = diagnose(self._ledger, self._planned, candidate, jobs)
        on_holdout = jobs.score(candidate, sets.holdout)
        if live:
            incumbent = Scorer(plan.store, live.schema, live.network, live.weights, plan.engine)
            pairs = [
                [jobs.score(scorer, each) for scorer in (candidate, incumbent) if each]
                for each in (sets.new, sets.recent, sets.older, sets.delivered)
            ]
        jobs.run(self._context.mapper_for(plan.engine))

        scored, findings, residuals = on_holdout(), diagnosed(), []
        metrics = summarise(plan.schema, [scored])
        metrics["on"] = "holdout" if sets.is_unseen else "training rows"
        if tested:
            metrics["test"] = tested()
        if plan.schema.task == "regression":
            predicted, true = (each[:: len(scored) // _RESIDUALS + 1, 0].tolist() for each in scored.values())
            residuals = list(zip(true, predicted, strict=True))
        mistakes = worst_mistakes(plan.store, sets.holdout, scored)
        if live is None:
            return Evaluation(
                self._judge_first(candidate, scored), metrics, None, {}, findings, residuals, mistakes
            )

        new, recent, older, delivered = (
            Comparison(pair[0](), pair[1](), plan.loss.class_weights) if pair else None for pair in pairs
        )
        verdict = gate.judge(new, recent, self._config.gate.metric)
        is_change = sets.is_released or (may_leap and verdict.is_leap)
        if is_change and delivered and gate.has_followed(delivered):
            verdict = gate.Verdict()
        elif not verdict.reason and not self._planned.parent and older:
            # From scratch, it has no drift to plead.
            verdict = gate.judge_afresh(
                [each for each in (new, recent, older) if each], self._config.gate.metric
            )
        record = gate.record_of({"new": new, "recent": recent, "older": older}, task_of(plan.schema).score)
        before = summarise(live.schema, [delivered.live]) if delivered else None
        return Evaluation(verdict, metrics, before, record, findings, residuals, mistakes)

    def _judge_first(self, candidate: Scorer, on_holdout: Scored) -> gate.Verdict:
        plan = self._planned.plan

        def against_constant(scored: Scored) -> Comparison:
            return Comparison(scored, scored, plan.loss.class_weights).against_constant

        def on_trained() -> Comparison:
            sample = draw(
                self._planned.selection.arrived, plan.schema, self._config.seed, affordable_rows(plan.network)
            )
            return against_constant(candidate.score(sample, self._context.mapper_for(plan.engine)))

        held_out = against_constant(on_holdout) if self._sets.is_unseen else None
        return gate.judge_first(held_out, on_trained, self._config.gate.metric)

    def _scorer(self, weights: Floats) -> Scorer:
        plan = self._planned.plan
        return Scorer(plan.store, plan.schema, plan.network, weights, plan.engine)


def _refuse_unfit(config: Config, ledger: Ledger, planned: PlannedRun) -> None:
    """What would make the verdict meaningless is said before the training, and not after it."""
    schema, metric = planned.plan.schema, config.gate.metric
    if metric and (metric in ("rmse", "mae")) != (schema.task == "regression"):
        fitting = (
            "rmse or mae" if schema.task == "regression" else "log_loss, auc, average_precision or accuracy"
        )
        raise InputError(f"gate.metric is {metric!r}, but the task is a {schema.task}. Use {fitting}.")
    if planned.parent or ledger.is_scratch:
        return
    values: Sequence[object] = [
        name for name, count in zip(schema.classes, schema.class_counts, strict=True) if count
    ]
    if schema.task == "regression":
        batches = excerpt(planned.selection.arrived, schema).read(ledger.store)
        targets = np.concatenate([np.asarray(each.targets) for each in batches])
        values = [", ".join(f"{each:g}" for each in row) for row in np.unique(targets, axis=0)[:2]]
    if len(values) == 1:
        raise InputError(
            f"{', '.join(schema.target_names)} is {values[0]!r} in every row, so there is nothing to learn and no "
            "version was made. The rows are kept for a run with rows that differ. If it is the wrong column, set "
            "data.target and another `store`."
        )


def _score_tests(frames: Mapping[str, Source], data: DataConfig, scorer: Scorer) -> dict[str, Any]:
    """Test files never steer a run, so one that can't be read costs only its score."""
    try:
        sources = [frames[each] for each in data.test if each in frames] or find(data.test)
        batches = FileStream(sources, data, scorer.schema, True) if sources else ()
        return summarise(
            scorer.schema,
            (Scored(scorer.schema, scorer.outputs(each.x), each.y, each.row_weights) for each in batches),
        )
    except InputError as error:
        return {"error": str(error)}
