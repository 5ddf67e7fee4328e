"""Freeing what no version, delivery or run in progress needs.

The log names the doomed groups before any is deleted. So a run that `prune` took for dead can't commit them,
and a prune that is interrupted is finished by the next.
"""

from __future__ import annotations

import math
from collections.abc import Iterable

from tidemill.data.segments.derived import segment_of
from tidemill.errors import PassingError
from tidemill.store import reserve
from tidemill.store.log import Entry
from tidemill.store.markers import is_running
from tidemill.store.names import own_groups, own_objects, time_in
from tidemill.training.checkpoints import folder_of
from tidemill.versions.ledger import Ledger

_FOLDERS = ("segments", "overlaps", "listings", "cache", "snapshots", "checkpoints", "bad-rows", "drafts")
# Stores give times to the second, and not all from one clock.
_CLOCK_SECONDS = 5


def prune(ledger: Ledger, keep: int, dry_run: bool = False) -> dict[str, int]:
    """Free all but the live version and the `keep` latest others. Returns the bytes freed for each group."""
    store = ledger.store
    groups = {name: objects for folder in _FOLDERS for name, objects in own_groups(store, folder).items()}
    # Listed after the groups, since a run writes its marker first.
    markers = own_objects(store, "runs")
    running = [marker for marker in markers if is_running(store, marker)]
    doomed: list[str] = []

    def entry() -> Entry | None:
        spared = _needed(ledger, keep, bool(running)) | _unaccounted(ledger, groups)
        since = min((marker.modified - _CLOCK_SECONDS for marker in running), default=float("inf"))
        known = {version.snapshot for version in ledger.versions.values()}
        doomed[:] = [
            name
            for name, objects in groups.items()
            if (segment_of(name) if name.startswith("cache/") else name) not in spared
            and not name.startswith(f"{folder_of(ledger.live)}/")
            and (name in known or max(each.modified for each in objects) < since)
        ]
        unannounced = sorted(set(doomed) - ledger.pruned)
        # In a log without copies, a dead run's marker is all that explains its snapshot.
        unmarks = ledger.length and ledger.copied_since == math.inf and len(running) < len(markers)
        return {"prune": unannounced} if (unannounced or unmarks) and not dry_run else None

    ledger.refresh()
    try:
        ledger.commit(entry)
    except PassingError:
        reserve.release(store)
        ledger.commit(entry)
    if not dry_run:
        store.delete(each.key for name in doomed for each in groups[name])
        store.delete(marker.key for marker in markers if marker not in running)
        reserve.keep(store)
    return {name: sum(each.size for each in groups[name]) for name in doomed}


def _needed(ledger: Ledger, keep: int, runs_in_progress: bool) -> set[str]:
    others = [version for version in ledger.versions.values() if version.number != ledger.live]
    # A string of rejected candidates must not push out the versions that one would roll back to.
    kept = [
        version
        for outcome in ("promoted", "rejected")
        for version in [each for each in others if each.outcome == outcome][::-1][:keep]
    ]
    needed = {version.snapshot for version in kept}
    if ledger.live:
        needed.add(ledger.versions[ledger.live].snapshot)
    # A run in progress may have planned on rows that were retired since.
    for delivery in ledger.deliveries.values() if runs_in_progress else ledger.active():
        needed |= delivery.groups
    return needed


def _unaccounted(ledger: Ledger, groups: Iterable[str]) -> set[str]:
    """Rows and weights from before the log had copies, which it doesn't name: their entry may have been lost."""
    named = {version.snapshot for version in ledger.versions.values()} | ledger.pruned
    named.update(name for delivery in ledger.deliveries.values() for name in delivery.groups)
    data = {name for name in groups if name.startswith(("segments/", "snapshots/"))}
    return {name for name in data - named if time_in(name) < ledger.copied_since}
