"""Changing which version is live, and letting held files back in."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from tidemill.config.locations import absolute, public
from tidemill.data.history.deliveries import Delivery
from tidemill.errors import InputError
from tidemill.store.log import Entry
from tidemill.versions.ledger import Ledger
from tidemill.versions.snapshot import read_snapshot


def promote(ledger: Ledger, number: int) -> None:
    """Make any version live. Files that only the former live version had learned are pending again."""
    ledger.commit(lambda: _going_live(ledger, number))


def rollback(ledger: Ledger, number: int) -> list[Delivery]:
    """Make an earlier version live, and hold aside the files learned since, which are returned."""
    since: set[int] = set()

    def entry() -> Entry | None:
        change = _going_live(ledger, number)
        is_ancestor = any(each.number == number for each in ledger.lineage(ledger.live))
        if not is_ancestor and (number > (ledger.live or 0) or ledger.versions[number].outcome == "rejected"):
            raise InputError(
                f"Version {number} is not an earlier promoted version. Use `tidemill promote` to make it live."
            )
        since.clear()
        since.update(ledger.learned(ledger.live) - ledger.learned(number) - ledger.retired)
        hold = {"deliveries": sorted(since), "reason": f"rolled back to version {number}"}
        return change and {**change, "hold": hold}

    ledger.commit(entry)
    return [ledger.deliveries[each] for each in sorted(since)]


def retry(ledger: Ledger, files: Sequence[str] = ()) -> list[Delivery]:
    """Let the next run train on these held files again, or on all of them."""
    held = [ledger.deliveries[number] for number in ledger.held()]
    chosen = {} if files else {each.number: each for each in held}
    for file in files:
        names = public(absolute(file, Path.cwd())), file
        found = {
            each.number: each for each in held if each.location in names or Path(each.location).name == file
        }
        if not found:
            raise InputError(f"{public(file)} is not held. `tidemill status` lists the files that are.")
        chosen |= found
    ledger.commit(lambda: {"release": sorted(chosen)} if chosen else None)
    return list(chosen.values())


def _going_live(ledger: Ledger, number: int) -> Entry | None:
    # A damaged snapshot must not go live.
    read_snapshot(ledger.store, ledger.version(number).snapshot)
    if number == ledger.live:
        return None
    return {"live": number, "release": sorted(ledger.learned(number) & ledger.held().keys())}
