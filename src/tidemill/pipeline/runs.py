"""A run's stages in their order: ingest, check, plan, fit, evaluate, commit. Every way in calls this."""

from __future__ import annotations

import time
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from tidemill.cluster.access import Workers
from tidemill.config.settings import Config
from tidemill.data.columns import Columns
from tidemill.errors import DamageError, InputError
from tidemill.evaluation.gate import LEAP
from tidemill.pipeline.candidates import Candidate, Contest
from tidemill.pipeline.checking import Checked, check_deliveries
from tidemill.pipeline.committing import commit_version, details_of, overtaken, small
from tidemill.pipeline.context import RunContext
from tidemill.pipeline.ingesting.report import IngestReport
from tidemill.pipeline.ingesting.stage import Ingester
from tidemill.pipeline.planning import plan_run
from tidemill.progress import Progress
from tidemill.readers.sources.frames import Frame
from tidemill.store import open_store
from tidemill.store.notices import read_notices, write_notices
from tidemill.versions.ledger import Ledger
from tidemill.versions.snapshot import Snapshot, read_snapshot
from tidemill.versions.trial import TrialLedger


@dataclass(frozen=True)
class Outcome:
    """What `train --json` prints.

    With nothing new, `version` is the live one. It is None after a trial, and if all that was new has been held.
    """

    outcome: Literal["promoted", "rejected", "nothing-new", "trial"]
    version: int | None
    parent: int | None = None
    new_rows: int = 0
    replayed_rows: int = 0
    steps: int = 0
    shards: int = 0
    workers: int = 0
    recoveries: int = 0
    train_seconds: float = 0.0
    samples_per_second: float = 0.0
    metrics: dict[str, Any] = field(default_factory=dict)
    weights_sha256: str | None = None
    reason: str | None = None
    device: str | None = None
    rows_read: dict[str, int] = field(default_factory=dict)
    refused: dict[str, str] = field(default_factory=dict)
    held: dict[str, str] = field(default_factory=dict)
    """The files that this run has held aside, each with the reason."""
    before: dict[str, Any] | None = None
    """How the live version did on the new rows before it saw them."""
    gate: dict[str, Any] = field(default_factory=dict)

    @property
    def exit_status(self) -> int:
        if self.outcome == "rejected" or (self.held and self.outcome != "trial"):
            return 3
        return InputError.exit_status if self.refused else 0


def ingest(
    config: Config, progress: Progress, replacing: Sequence[str] = (), workers: Workers = None
) -> IngestReport:
    ledger = Ledger(open_store(config.store))
    with RunContext(config, progress, workers) as context:
        context.only_ingests = True
        return _ingest(config, ledger, context, progress, replacing)


def train(
    config: Config,
    progress: Progress,
    fresh: bool = False,
    workers: Workers = None,
    frames: Sequence[Frame] = (),
) -> Outcome:
    """Ingest what is new, and train on it: from the live version, unless there is none or `fresh` is set."""
    ledger = Ledger(open_store(config.store))
    with RunContext(config, progress, workers, frames) as context:
        ingested = _ingest(config, ledger, context, progress)
        ledger.refresh()
        outcome = replace(_learn(config, ledger, context, progress, fresh), refused=ingested.refused)
    if outcome.exit_status == 0:
        write_notices(ledger.store, replace(read_notices(ledger.store), last_success=time.time()))
    return outcome


def trial(
    config: Config,
    progress: Progress,
    fresh: bool = False,
    workers: Workers = None,
    frames: Sequence[Frame] = (),
) -> Outcome:
    """Train and judge a candidate as `train` would, and leave the store as it was.

    It starts from scratch if there is nothing new, or the live version's weights don't fit the config.
    """
    with (
        RunContext(config, progress, workers, frames) as context,
        closing(TrialLedger(open_store(config.store))) as ledger,
    ):
        ingested = _ingest(config, ledger, context, progress)
        return replace(_learn(config, ledger, context, progress, fresh), refused=ingested.refused)


def _ingest(
    config: Config, ledger: Ledger, context: RunContext, progress: Progress, replacing: Sequence[str] = ()
) -> IngestReport:
    ingested = progress.stage("ingest", lambda: Ingester(config, ledger, context, progress).ingest(replacing))
    places = ", ".join(config.for_the_record()["data"]["train"])
    if not any(delivery.rows for delivery in ledger.deliveries.values()) and not ingested.waiting:
        if ingested.refused:
            raise InputError("\n".join(ingested.refused.values()))
        what = "row with a target" if ingested.files_found else "file"
        raise InputError(f"data.train: there is no {what} in {places}.")
    if not ingested.files_found:
        progress.say(f"There is no file in {places} any more. If there should be, check that it is mounted.")
    return ingested


def _learn(config: Config, ledger: Ledger, context: RunContext, progress: Progress, fresh: bool) -> Outcome:
    is_trial = not ledger.is_durable
    task = Columns.from_json(ledger.columns).under(config.data).task if ledger.columns else None
    has_changed = bool(ledger.live) and ledger.versions[ledger.live or 0].task != task
    # Once a version of the new task has been rejected or rolled back, it takes new rows to try again.
    fresh = fresh or (
        has_changed and bool(ledger.pending() or ledger.versions[len(ledger.versions)].task != task)
    )
    if not any(each.rows for each in (ledger.usable() if fresh or is_trial else ledger.pending())):
        if ledger.held():
            progress.say("Some files are held aside. `tidemill status` lists them.")
        return _nothing_new(ledger)
    if has_changed:
        progress.say(
            f"The task is now a {task}, unlike version {ledger.live}'s, so all stored rows are learned afresh."
        )
    live = None if has_changed else _live_snapshot(ledger, fresh, progress)
    checked, was_live, was_held = Checked(), ledger.live, ledger.held()
    if live and ledger.pending():
        checked = progress.stage("check", lambda: check_deliveries(config, ledger, live, context, progress))
    if ledger.live != was_live:
        raise overtaken(ledger)
    if fresh or is_trial or ledger.pending():
        fresh = fresh or (is_trial and not _can_continue(config, ledger, context, live))
        contest = Contest(config, ledger, context, progress, live, LEAP in checked.real_changes)
        outcome = _conclude(config, ledger, progress, contest.candidate(fresh))
    else:
        reason, before = "; ".join(checked.held.values()), checked.before and small(checked.before)
        outcome = Outcome("rejected", None, ledger.live, reason=reason, before=before)
    held = {
        ledger.deliveries[each].location: why for each, why in ledger.held().items() if each not in was_held
    }
    return replace(outcome, held=held)


def _live_snapshot(ledger: Ledger, fresh: bool, progress: Progress) -> Snapshot | None:
    """A training from scratch is what mends a damaged one, so it goes on without."""
    try:
        return read_snapshot(ledger.store, ledger.version(None).snapshot) if ledger.live else None
    except DamageError as error:
        if not fresh:
            raise
        progress.say(f"Version {ledger.live} can't be compared with, since {error.key} {error.problem}.")
        return None


def _can_continue(config: Config, ledger: Ledger, context: RunContext, live: Snapshot | None) -> bool:
    if not ledger.pending():
        return False
    try:
        plan_run(config, ledger, live, ledger.pending(), context.engine, context.map)
    except InputError:
        # A fault that isn't the live version's comes up again in the plan from scratch.
        return False
    return True


def _conclude(config: Config, ledger: Ledger, progress: Progress, candidate: Candidate) -> Outcome:
    """Commit the candidate, as live or as rejected, unless this is a trial."""
    for warning in candidate.evaluation.findings.warnings():
        progress.say(warning)
    if not ledger.is_durable:
        return Outcome("trial", None, candidate.planned.parent, **_shown(details_of(config, candidate)))
    version = progress.stage("commit", lambda: commit_version(config, ledger, candidate))
    return Outcome(version.outcome, version.number, version.parent, **_shown(version.details))


def _shown(details: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in details.items() if key in Outcome.__dataclass_fields__}


def _nothing_new(ledger: Ledger) -> Outcome:
    if ledger.live is None:
        return Outcome("nothing-new", None)
    live = ledger.versions[ledger.live]
    kept = {key: live.details[key] for key in ("metrics", "weights_sha256")}
    return Outcome("nothing-new", live.number, live.parent, **kept)
