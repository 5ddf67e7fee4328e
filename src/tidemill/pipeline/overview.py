"""A store's versions and its present state, as the plain data that `versions` and `status` show."""

from __future__ import annotations

from collections.abc import Iterable
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from tidemill.config.loading import find_store
from tidemill.data.history.deliveries import Delivery
from tidemill.data.history.rows import CountedRows
from tidemill.data.segments.portions import count_rows
from tidemill.errors import InputError
from tidemill.store import open_store
from tidemill.store.markers import is_running
from tidemill.store.names import own_objects
from tidemill.store.notices import read_notices
from tidemill.training.checkpoints import interrupted
from tidemill.versions.ledger import Ledger, Version


def open_ledger(where: str | Path) -> Ledger:
    """The ledger that a config or a store's path names. Only a config's store may not exist yet."""
    ledger = Ledger(open_store(find_store(where)))
    if not ledger.length and not Path(where).is_file():
        raise InputError(f"{where} is neither a config nor a store. Check the path.")
    return ledger


def describe(ledger: Ledger, version: Version) -> dict[str, Any]:
    """`files` are those that this version learned beyond its parent's."""
    return {
        "version": version.number,
        "parent": version.parent,
        "outcome": version.outcome,
        "live": version.number == ledger.live,
        "pruned": version.snapshot in ledger.pruned,
        "time": _iso(version.time),
        "files": _files(ledger.deliveries[number] for number in version.deliveries),
        **version.details,
    }


def versions(ledger: Ledger) -> list[dict[str, Any]]:
    return [describe(ledger, version) for version in ledger.versions.values()]


def counted_rows(ledger: Ledger) -> int:
    """Each row once, in its latest state, whether it is learned, pending or held."""
    return count_rows(CountedRows(ledger.store, ledger.history, ledger.active()).portions(ledger.active()))


def status(ledger: Ledger) -> dict[str, Any]:
    store = ledger.store
    running = sum(is_running(store, marker) for marker in own_objects(store, "runs"))
    return {
        **summary(ledger),
        "rows": counted_rows(ledger),
        "running": running,
        "interrupted": not running and any(interrupted(store, ledger.live)),
    }


def summary(ledger: Ledger) -> dict[str, Any]:
    """The part of the status that the log and the notices decide."""
    notices, held = read_notices(ledger.store), ledger.held()
    return {
        "store": ledger.store.location,
        "live": describe(ledger, ledger.versions[ledger.live]) if ledger.live else None,
        "versions": len(ledger.versions),
        "last_success": notices.last_success and _iso(notices.last_success),
        "pending": _files(ledger.pending()),
        "held": [
            {**file, "reason": reason}
            for file, reason in zip(
                _files(ledger.deliveries[each] for each in held), held.values(), strict=True
            )
        ],
        "refused": [{"file": name, "reason": each["message"]} for name, each in notices.refused.items()],
        "waiting": [{"file": name, "since": _iso(since)} for name, since in notices.waiting.items()],
    }


def _files(deliveries: Iterable[Delivery]) -> list[dict[str, Any]]:
    return [
        {"file": each.location, "rows": each.rows, "bytes": [each.start, each.stop], "digest": each.digest}
        for each in deliveries
    ]


def _iso(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="seconds")
