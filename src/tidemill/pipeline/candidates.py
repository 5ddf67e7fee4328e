"""Training a candidate for the live version's place: the plan, fit and evaluate stages."""

from __future__ import annotations

from contextlib import closing
from dataclasses import dataclass, replace
from typing import Any

from tidemill.config.settings import Config
from tidemill.data.columns import Columns
from tidemill.data.history.rows import CountedRows
from tidemill.data.segments.portions import count_rows
from tidemill.pipeline.context import RunContext
from tidemill.pipeline.devices import trains_sooner_on_gpu
from tidemill.pipeline.evaluating.stage import Evaluation, Evaluator
from tidemill.pipeline.nets import is_outgrown, needs_new_net
from tidemill.pipeline.planning import PlannedRun, plan_run
from tidemill.progress import Progress
from tidemill.training.checkpoints import Checkpoints, NoCheckpoints, interrupted
from tidemill.training.folds import best_steps
from tidemill.training.loop import Fit, fit
from tidemill.versions.ledger import Ledger
from tidemill.versions.snapshot import Snapshot


@dataclass(frozen=True)
class Candidate:
    planned: PlannedRun
    fitted: Fit
    evaluation: Evaluation
    effort: dict[str, Any]
    """What the version records of how it was trained."""


@dataclass(frozen=True)
class Contest:
    """The live version, if there is one, and all that it takes to train a candidate against it."""

    config: Config
    ledger: Ledger
    context: RunContext
    progress: Progress
    live: Snapshot | None
    may_leap: bool

    def candidate(self, fresh: bool) -> Candidate:
        """It continues the live version, unless `fresh` is set or a net of the data's new size is better."""
        live = self.live
        if fresh or live is None:
            return self._train(None)
        usable = self.ledger.usable()
        rows = count_rows(CountedRows(self.ledger.store, self.ledger.history, usable).portions(usable))
        retrainings = len(list(self.ledger.lineage(self.ledger.live))) - 1
        assert self.ledger.columns
        columns = Columns.from_json(self.ledger.columns).under(self.config.data)
        if not is_outgrown(self.config, live, columns, rows, retrainings):
            return self._train(live)
        self.progress.say(
            f"The data has outgrown the net of version {self.ledger.live}, so a new one is trained on all rows."
        )
        rebuilt = self._train(None)
        if (reason := rebuilt.evaluation.verdict.reason) and not needs_new_net(self.config, live, columns):
            self.progress.say(f"The old net goes on, since the new one is no better: {reason}.")
            return self._train(replace(live, size=replace(live.size, rows=rows)))
        arrived = sum(each.rows for each in self.ledger.pending())
        return replace(rebuilt, effort={**rebuilt.effort, "new_rows": arrived})

    def _train(self, parent: Snapshot | None) -> Candidate:
        stage = self.progress.stage
        planned, checkpoints = stage("plan", lambda: self._plan(parent))
        evaluator = Evaluator(self.config, self.ledger, planned, self.context, self.live)
        fitted, effort = stage("fit", lambda: self._fit(planned, evaluator, checkpoints))
        weights = planned.plan.kept(fitted.state)
        evaluation = stage("evaluate", lambda: evaluator.evaluate(weights, self.live, self.may_leap))
        return Candidate(
            planned, fitted, evaluation, {**effort, "recoveries": self.context.executor.recoveries}
        )

    def _plan(self, parent: Snapshot | None) -> tuple[PlannedRun, Checkpoints]:
        """An interrupted run is finished first, or files that keep arriving could keep it from ever ending."""
        ledger, context = self.ledger, self.context
        due = {each.number: each for each in (ledger.pending() if parent else ledger.usable())}
        unfinished = [
            numbers for numbers in interrupted(ledger.store, ledger.live) if set(numbers) < due.keys()
        ]
        for numbers in (*unfinished, list(due)):
            deliveries = [due[each] for each in numbers]
            planned = plan_run(self.config, ledger, parent, deliveries, context.engine, context.map)
            if (
                self.config.cluster.device == "auto"
                and trains_sooner_on_gpu(planned.plan, self.config.cluster)
                and context.gpu_engine
            ):
                planned = plan_run(self.config, ledger, parent, deliveries, context.gpu_engine, context.map)
            if planned.cross_validates:
                planned = _cross_validated(planned, context)
            checkpoints = (Checkpoints if ledger.is_durable else NoCheckpoints)(
                planned.plan, planned.start, ledger.live, numbers
            )
            if len(numbers) < len(due) and checkpoints.latest():
                self.progress.say(
                    "Finishing an interrupted run first. The next run takes the files that came since."
                )
                break
        self._announce(planned)
        return planned, checkpoints

    def _announce(self, planned: PlannedRun) -> None:
        sampling = planned.plan.sampling
        replay = f", {sampling.replayed_rows:,} of them replayed" * bool(sampling.replayed_rows)
        origin = f"version {planned.parent}" if planned.parent else "scratch"
        device = "GPU" if planned.plan.engine.device == "cuda" else "CPU"
        self.progress.say(
            f"Training {planned.plan.network.size:,} weights from {origin} on the {device}, "
            f"with {sampling.rows:,} rows an epoch{replay}."
        )
        for note in planned.notes:
            self.progress.say(note)

    def _fit(
        self, planned: PlannedRun, evaluator: Evaluator, checkpoints: Checkpoints
    ) -> tuple[Fit, dict[str, Any]]:
        with closing(self.context.executor.process_group(planned.plan)) as group:
            fitted = fit(planned.plan, planned.start, group, evaluator.holdout(), checkpoints, self.progress)
        return fitted, {"machines": sorted(set(group.machines.values())), "rows_read": group.rows_read}


def _cross_validated(planned: PlannedRun, context: RunContext) -> PlannedRun:
    plan = planned.plan
    if (steps := best_steps(plan, planned.start, context.mapper_for(plan.engine))) is None:
        return planned
    return replace(
        planned,
        plan=replace(plan, schedule=replace(plan.schedule, steps=steps)),
        notes=[*planned.notes, f"With so few rows, cross-validation chose how long: {steps:,} steps."],
    )
