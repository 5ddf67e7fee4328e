"""The commit stage: write the snapshot, and then the log entry that makes it a version."""

from __future__ import annotations

import platform
from dataclasses import replace
from importlib.metadata import version as installed
from typing import Any

from tidemill.config.settings import Config
from tidemill.errors import PassingError
from tidemill.evaluation.gate import LEAP
from tidemill.pipeline.candidates import Candidate
from tidemill.store import reserve
from tidemill.store.integrity import damage_in
from tidemill.store.log import Entry
from tidemill.store.names import delete_own
from tidemill.training.checkpoints import folder_of
from tidemill.versions.ledger import Ledger, Version
from tidemill.versions.snapshot import Snapshot, write_snapshot

_LIBRARIES = ("tidemill", "numpy", "numba", "pyarrow", "distributed")


def commit_version(config: Config, ledger: Ledger, candidate: Candidate) -> Version:
    """`ledger` is as the run was planned on. If another run has moved on from there, this one makes no version."""
    planned, evaluation = candidate.planned, candidate.evaluation
    store, live, number = ledger.store, ledger.live, len(ledger.versions) + 1
    name = write_snapshot(store, snapshot_of(config, candidate))
    learned = [delivery.number for delivery in planned.deliveries]
    details, reason = details_of(config, candidate), evaluation.verdict.reason
    outcome = "rejected" if reason else "promoted"
    record = {"number": number, "parent": planned.parent, "outcome": outcome, "snapshot": name}
    entry: Entry = {
        "version": {
            **record,
            "deliveries": learned,
            "split": planned.selection.stored.split.to_json(),
            "details": details,
        }
    }
    if not reason:
        entry["live"] = number
        # Or the store would still be damaged after the training that mends it.
        if live and not evaluation.gate and damage_in(store, former := ledger.versions[live].snapshot):
            entry["prune"] = [former]
    # With no version to compare with, nothing speaks against the files, and later ones may make up for what they lack.
    elif evaluation.gate:
        entry["hold"] = {
            "deliveries": sorted(set(learned) - ledger.learned(live)),
            "reason": f"version {number} was rejected: {reason}",
            "run": ledger.length,
            "changes": [LEAP] * evaluation.verdict.is_leap,
        }

    def unless_overtaken() -> Entry | None:
        unusable = (ledger.retired | ledger.held().keys()).intersection(learned)
        if ledger.live != live or number in ledger.versions or unusable:
            return None
        # A task that the config has asked for outlasts that setting.
        columns = {**(ledger.columns or {}), "task": planned.plan.schema.task}
        return entry if reason or columns == ledger.columns else {**entry, "columns": columns}

    if not ledger.commit(unless_overtaken):
        delete_own(store, name)
        raise overtaken(ledger)
    delete_own(store, folder_of(live))
    reserve.keep(store)
    return ledger.versions[number]


def overtaken(ledger: Ledger) -> PassingError:
    return PassingError(
        f"Another run changed the store first (version {ledger.live} is live), so this one made no "
        "version. Run again to train on whatever is still new."
    )


def details_of(config: Config, candidate: Candidate) -> dict[str, Any]:
    planned, fitted, evaluation = candidate.planned, candidate.fitted, candidate.evaluation
    return {
        "new_rows": sum(delivery.rows for delivery in planned.deliveries),
        **candidate.effort,
        "replayed_rows": planned.plan.sampling.replayed_rows,
        "steps": fitted.checkpoint.state.step,
        "shards": planned.plan.sampling.shards,
        "workers": fitted.workers,
        "device": planned.plan.engine.device,
        "train_seconds": fitted.seconds,
        "samples_per_second": fitted.rows / fitted.seconds if fitted.seconds else 0.0,
        "metrics": small(evaluation.metrics),
        "before": evaluation.before and small(evaluation.before),
        "gate": evaluation.gate,
        "reason": evaluation.verdict.reason,
        "drift": evaluation.findings.drift,
        "giveaways": evaluation.findings.giveaways,
        "weights_sha256": snapshot_of(config, candidate).weights_sha256(),
        "config": config.for_the_record(),
        "libraries": {"python": platform.python_version(), **{each: installed(each) for each in _LIBRARIES}},
    }


def snapshot_of(config: Config, candidate: Candidate) -> Snapshot:
    planned, fitted, evaluation = candidate.planned, candidate.fitted, candidate.evaluation
    plan, state = planned.plan, fitted.state
    report = {
        "losses": fitted.checkpoint.losses,
        "checks": fitted.checkpoint.checks,
        "steps_per_epoch": plan.sampling.steps_per_epoch,
        "confusion": evaluation.metrics.get("confusion"),
        "calibration": evaluation.metrics.get("calibration"),
        "residuals": evaluation.residuals,
        "mistakes": evaluation.mistakes,
        "importance": evaluation.findings.importance,
    }
    slots = {} if plan.strategy.replicas else state.slots
    steps = plan.earlier_steps + state.step
    size = planned.size
    if planned.parent is None:
        size = replace(size, epochs=state.step / plan.sampling.steps_per_epoch)
    return Snapshot(plan.schema, config.data, plan.network, plan.kept(state), slots, steps, size, report)


def small(metrics: dict[str, Any]) -> dict[str, Any]:
    """Every run reads the whole log, so it holds only what is small."""
    return {
        key: small(value) if key == "test" else value
        for key, value in metrics.items()
        if key not in ("confusion", "calibration")
    }
