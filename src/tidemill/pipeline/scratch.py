"""Training without a store to keep: rows in and a snapshot out, as an estimator wants it.

The stages are those of a run. What only guards a live version is left out: the search for repeats, the check of a
delivery and the gate.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from tidemill.cluster.access import InProcess
from tidemill.config.settings import Config
from tidemill.data.columns import Columns
from tidemill.data.history.deliveries import Delivery
from tidemill.data.ingest.files import ingest_file
from tidemill.data.segments.holdout import Split
from tidemill.pipeline.candidates import Contest
from tidemill.pipeline.committing import small, snapshot_of
from tidemill.pipeline.context import RunContext
from tidemill.progress import Progress
from tidemill.readers.sources.frames import Frame
from tidemill.store import open_store
from tidemill.versions.snapshot import Snapshot
from tidemill.versions.trial import TrialLedger

# A net is built anew from the stored rows only while they are nearly all that it has learned.
_MOST_UNSTORED = 0.1


class _ScratchLedger(TrialLedger):
    is_scratch = True


def train_once(
    config: Config,
    new: Frame,
    progress: Progress,
    parent: Snapshot | None = None,
    replayed: Sequence[Frame] = (),
    learned_rows: int = 0,
) -> tuple[Snapshot, dict[str, Any]]:
    """The snapshot and its metrics. A `parent` has `learned_rows` behind it, of which `replayed` holds some."""
    ledger = _ScratchLedger(open_store(config.store))
    with RunContext(config, progress, InProcess()) as context:
        columns = parent.schema.columns if parent else None
        for frame in (*replayed, new):
            read = ingest_file(frame, config.data, columns, ledger.store, context.executor.map)
            for note in read.notes:
                progress.say(note)
            columns = read.columns
            delivery = Delivery(
                ledger.length, frame.name, frame.fingerprint, 0, frame.size, None, read.segments, read.labels
            )
            ledger.commit({"columns": columns.to_json(), "delivery": delivery.to_json()}.copy)
        if parent and columns:
            parent = _make_live(config, ledger, parent, columns, learned_rows)
        candidate = Contest(config, ledger, context, progress, parent, may_leap=True).candidate(fresh=False)
    return snapshot_of(config, candidate), small(candidate.evaluation.metrics)


def _make_live(
    config: Config, ledger: _ScratchLedger, parent: Snapshot, columns: Columns, learned_rows: int
) -> Snapshot:
    *old, new = ledger.usable()
    version = {
        "number": 1,
        "parent": None,
        "outcome": "promoted",
        "snapshot": "",
        "deliveries": [each.number for each in old],
        "split": Split.asked(config.data, columns).to_json(),
        "details": {},
    }
    ledger.commit(lambda: {"version": version, "live": 1})
    kept = sum(each.rows for each in old)
    ledger.unstored_rows = max(learned_rows - kept, 0)
    if ledger.unstored_rows <= _MOST_UNSTORED * (kept + new.rows):
        return parent
    return replace(parent, size=replace(parent.size, rows=max(parent.size.rows, kept + new.rows)))
