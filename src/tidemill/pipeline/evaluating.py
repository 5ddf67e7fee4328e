"""The evaluate stage: the candidate's scores, and the gate's verdict on it beside the live version."""

from __future__ import annotations

from dataclasses import asdict, dataclass
from functools import partial
from typing import Any

from tidemill.config.data import DataConfig
from tidemill.config.settings import Config
from tidemill.data.features.file_stream import FileStream
from tidemill.errors import InputError
from tidemill.evaluation import gate
from tidemill.evaluation.drift import drift
from tidemill.evaluation.metrics import Scored, summarise
from tidemill.evaluation.scoring import Sample, Scorer
from tidemill.pipeline.context import RunContext
from tidemill.pipeline.evaluation_sets import evaluation_sets
from tidemill.pipeline.planning import PlannedRun
from tidemill.progress import Progress
from tidemill.readers.sources.files import find
from tidemill.versions.ledger import Ledger
from tidemill.versions.snapshot import Floats, Snapshot

_RESIDUALS = 500


@dataclass(frozen=True)
class Evaluation:
    """`reason` is None if the candidate may go live."""

    reason: str | None
    metrics: dict[str, Any]
    gate: dict[str, Any]
    drift: list[tuple[str, str]]
    residuals: list[tuple[float, float]]
    """For a regression, some held-out rows' true and predicted values of the first target."""


class Evaluator:
    def __init__(
        self, config: Config, ledger: Ledger, planned: PlannedRun, context: RunContext, progress: Progress
    ) -> None:
        self._config, self._planned, self._context = config, planned, context
        self._sets = evaluation_sets(ledger, planned, config.seed, context.executor.map, progress)

    def check(self, weights: Floats) -> dict[str, Any]:
        """The metrics of some weights on the holdout of all that they learn from."""
        return summarise(self._planned.plan.schema, [self._on_holdout(weights)])

    def evaluate(self, weights: Floats, live: Snapshot | None) -> Evaluation:
        plan, pool, sets = self._planned.plan, self._context.executor.map, self._sets
        scored = self._on_holdout(weights)
        metrics = summarise(plan.schema, [scored])
        metrics["on"] = "holdout" if sets.is_unseen else "training rows"
        if self._config.data.test:
            (metrics["test"],) = pool(
                "evaluate", partial(_score_tests, self._scorer(weights)), [self._config.data]
            )
        residuals = []
        if plan.schema.task == "regression":
            predicted, true = (each[:: len(scored) // _RESIDUALS + 1, 0].tolist() for each in scored.values())
            residuals = list(zip(true, predicted, strict=True))
        if live is None:
            return Evaluation(None, metrics, {}, [], residuals)

        candidate = self._scorer(weights)
        incumbent = Scorer(plan.store, live.schema, live.network, live.weights, plan.engine)

        def pair(sample: Sample) -> gate.Pair | None:
            return gate.Pair(candidate.score(sample, pool), incumbent.score(sample, pool)) if sample else None

        delivered = incumbent.score(sets.delivered, pool) if sets.delivered else None
        verdict = gate.judge(pair(sets.new), pair(sets.recent), pair(sets.older), delivered)
        comparisons = {name: asdict(each) for name, each in verdict.comparisons.items()}
        drifted = (
            drift(live.schema, sets.arrived, plan.store) if sets.arrived and self._planned.parent else []
        )
        return Evaluation(verdict.reason, metrics, comparisons, list(drifted), residuals)

    def _on_holdout(self, weights: Floats) -> Scored:
        return self._scorer(weights).score(self._sets.holdout, self._context.executor.map)

    def _scorer(self, weights: Floats) -> Scorer:
        plan = self._planned.plan
        return Scorer(plan.store, plan.schema, plan.network, weights, plan.engine)


def _score_tests(scorer: Scorer, data: DataConfig) -> dict[str, Any]:
    """Test files never steer a run, so one that can't be read costs only its score."""
    try:
        batches = (
            batch for source in find(data.test) for batch in FileStream(source, data, scorer.schema, True)
        )
        return summarise(
            scorer.schema, (Scored(scorer.schema, scorer.outputs(each.x), each.y) for each in batches)
        )
    except InputError as error:
        return {"error": str(error)}
