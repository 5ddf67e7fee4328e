"""The commit stage: write the snapshot, and then the log entry that makes it a version."""

from __future__ import annotations

import platform
from importlib.metadata import version as installed
from typing import Any

from tidemill.config.settings import Config
from tidemill.errors import PassingError
from tidemill.pipeline.judging import Judgement
from tidemill.pipeline.planning import Job
from tidemill.store import reserve
from tidemill.store.log import Entry
from tidemill.training.checkpoints import folder_of
from tidemill.training.course import Fit
from tidemill.versions.ledger import Ledger, Version
from tidemill.versions.snapshot import Snapshot, write_snapshot

_LIBRARIES = ("tidemill", "numpy", "numba", "pyarrow", "distributed")


def commit_version(
    config: Config, ledger: Ledger, job: Job, fitted: Fit, judgement: Judgement, effort: dict[str, Any]
) -> Version:
    """`ledger` is as the job was planned on. If another run has moved on from there, this one makes no version."""
    store, live, number = ledger.store, ledger.live, len(ledger.versions) + 1
    snapshot = _snapshot(config, job, fitted, judgement)
    name = write_snapshot(store, snapshot)
    learned = [delivery.number for delivery in job.deliveries]
    details = {
        **effort,
        "new_rows": sum(delivery.rows for delivery in job.deliveries),
        "replayed_rows": job.plan.diet.replayed_rows,
        "steps": fitted.standing.state.step,
        "shards": job.plan.diet.shards,
        "workers": fitted.workers,
        "device": job.plan.engine.device,
        "train_seconds": fitted.seconds,
        "samples_per_second": fitted.rows / fitted.seconds if fitted.seconds else 0.0,
        "metrics": _without_confusion(judgement.metrics),
        "gate": judgement.gate,
        "reason": judgement.reason,
        "drift": judgement.drift,
        "weights_sha256": snapshot.weights_sha256(),
        "config": config.for_the_record(),
        "libraries": {"python": platform.python_version(), **{each: installed(each) for each in _LIBRARIES}},
    }
    outcome = "rejected" if judgement.reason else "promoted"
    record = {"number": number, "parent": job.parent, "outcome": outcome, "snapshot": name}
    entry: Entry = {"version": {**record, "deliveries": learned, "details": details}}
    if judgement.reason:
        unproven = sorted(set(learned) - ledger.learned(live))
        entry["hold"] = {"deliveries": unproven, "reason": f"version {number} was rejected"}
    else:
        entry["live"] = number

    def unless_overtaken() -> Entry | None:
        unusable = (ledger.retired | ledger.held().keys()).intersection(learned)
        return None if ledger.live != live or number in ledger.versions or unusable else entry

    if not ledger.commit(unless_overtaken):
        store.delete(each.key for each in store.list(name))
        raise PassingError(
            f"Another run changed the store first (version {ledger.live} is live), so this one made no "
            "version. Run again to train on whatever is still new."
        )
    store.delete(each.key for each in store.list(folder_of(live)))
    reserve.keep(store)
    return ledger.versions[number]


def _snapshot(config: Config, job: Job, fitted: Fit, judgement: Judgement) -> Snapshot:
    plan, state = job.plan, fitted.state
    report = {
        "losses": fitted.standing.losses,
        "checks": fitted.standing.checks,
        "steps_per_epoch": plan.diet.steps_per_epoch,
        "confusion": judgement.metrics.get("confusion"),
        "residuals": judgement.residuals,
    }
    slots = dict(zip(plan.optimiser.slots, state.slots, strict=True)) if plan.local_steps == 1 else {}
    steps = plan.earlier_steps + state.step
    return Snapshot(
        plan.schema, config.data, plan.network, state.weights, slots, steps, job.default_hidden, report
    )


def _without_confusion(metrics: dict[str, Any]) -> dict[str, Any]:
    """Every run reads the whole log, so it holds only what is small."""
    return {
        key: _without_confusion(value) if key == "test" else value
        for key, value in metrics.items()
        if key != "confusion"
    }
