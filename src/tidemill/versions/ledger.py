"""What the commit log adds up to: the deliveries, the versions, which is live, and which files wait."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal

from tidemill.config.data import DataConfig, TaskName
from tidemill.data.columns import Columns
from tidemill.data.history.deliveries import Delivery, History
from tidemill.data.segments.holdout import Split
from tidemill.data.segments.identity import stored_basis
from tidemill.errors import InputError, PassingError
from tidemill.store.log import Entry, Log
from tidemill.store.names import own_objects
from tidemill.store.objects import Store
from tidemill.store.sealed import damage


@dataclass(frozen=True)
class Version:
    """`deliveries` are those that it learned beyond its parent's. `details` are its scores and settings."""

    number: int
    parent: int | None
    outcome: Literal["promoted", "rejected"]
    snapshot: str
    deliveries: list[int]
    time: float
    details: dict[str, Any]
    split: Split | None = None
    """Which rows it was scored on and never trained on. Format 1 didn't record that."""

    @property
    def task(self) -> TaskName:
        return "regression" if "r2" in self.details["metrics"] else "classification"

    @classmethod
    def from_json(cls, record: dict[str, Any], time: float) -> Version:
        plain = {
            key: record[key] for key in ("number", "parent", "outcome", "snapshot", "deliveries", "details")
        }
        return cls(**plain, time=time, split=Split.from_json(record["split"]) if "split" in record else None)


class Ledger:
    """The state of a store. Opening one whose log has lost an entry raises DamageError."""

    is_durable = True
    is_scratch = False
    """Whether it serves one training, whose result is wanted whatever it is like."""
    unstored_rows = 0
    """Rows that the live version has learned and that were never in this store."""

    def __init__(self, store: Store, *, trusting: bool = False) -> None:
        """A `trusting` ledger takes a log of format 1 as it finds it, whatever its snapshots suggest."""
        self.store, self._log = store, Log(store)
        self.format_1_shares: set[float] = set()
        """The shares of rows that deliveries of format 1 stored as held out."""
        self.copied_since = math.inf
        """Since when entries have copies. One of format 1 could have been lost without a trace."""
        self.history = History({})
        self.versions: dict[int, Version] = {}
        self.live: int | None = None
        self.columns: dict[str, Any] | None = None
        self.sketches: dict[str, str] = {}
        """Some values of each column that has looked like an identifier so far."""
        self.fingerprints: dict[str, str] = {}
        """Each location as it was when last read."""
        self.pruned: set[str] = set()
        self.holds: list[dict[str, Any]] = []
        """Every hold there has been, oldest first."""
        self.released: set[int] = set()
        """The deliveries that were let in after all, and so are not checked again."""
        self._held: dict[int, str] = {}
        self.refresh()
        if not trusting and (snapshots := self.unexplained_snapshots()):
            raise damage(store, snapshots[-1], "is in no entry of the log, which seems to have lost its end")

    @property
    def length(self) -> int:
        return self._log.length

    @property
    def deliveries(self) -> Mapping[int, Delivery]:
        return self.history.deliveries

    @property
    def retired(self) -> set[int]:
        return self.history.retired

    def unexplained_snapshots(self) -> list[str]:
        """In a log without copies, the one trace of a lost version: a whole snapshot that no killed run left."""
        if self.copied_since < math.inf:
            return []
        roots = (each.key.rpartition("/")[0] for each in own_objects(self.store, "snapshots"))
        whole = {name for name in roots if name.count("/") == 1}
        if not whole or (self.length and own_objects(self.store, "runs")):
            return []
        # A run may have committed and ended since the log was read.
        self.refresh()
        return sorted(whole - self.pruned - {version.snapshot for version in self.versions.values()})

    def refresh(self) -> None:
        for entry in self._log.read_new():
            self._apply(entry)

    def commit(self, decide: Callable[[], Entry | None]) -> bool:
        """Append the entry that `decide` makes of the ledger, asking again whenever another writer was first."""
        while (entry := decide()) is not None:
            if doomed := self.pruned.intersection(_groups(entry)):
                raise PassingError(f"`prune` took {min(doomed)} for a dead run's leavings. Run again.")
            if stored := self._log.append(entry):
                self._apply(stored)
                return True
            self.refresh()
        return False

    def version(self, number: int | None) -> Version:
        """A version whose snapshot is still there; the live one for None."""
        if not self.versions:
            raise InputError(f"{self.store.location} holds no version yet. Run `tidemill train` first.")
        if (number := self.live if number is None else number) is None:
            raise InputError(
                f"No version in {self.store.location} has passed the gate yet. `tidemill versions` lists them."
            )
        version = self.versions.get(number)
        if version is None:
            raise InputError(
                f"{self.store.location} has no version {number}; its versions are 1 to {len(self.versions)}."
            )
        if version.snapshot in self.pruned:
            raise InputError(f"Version {number} was pruned. `tidemill versions` shows which are kept.")
        return version

    def lineage(self, number: int | None) -> Iterator[Version]:
        """A version, its parent, and so on."""
        while number is not None:
            yield self.versions[number]
            number = self.versions[number].parent

    def predecessors(self, number: int | None) -> Iterator[Version]:
        """Like `lineage`, but from a version that was trained from scratch it goes on to the last promoted before."""
        while number is not None:
            yield (version := self.versions[number])
            promoted = (n for n in reversed(range(1, number)) if self.versions[n].outcome == "promoted")
            number = version.parent or next(promoted, None)

    def learned(self, number: int | None) -> set[int]:
        learned = {delivery for version in self.lineage(number) for delivery in version.deliveries}
        for delivery in self.deliveries.values():
            if delivery.restores and learned.issuperset(delivery.restores):
                learned.add(delivery.number)
        return learned

    def active(self) -> list[Delivery]:
        return self.history.active()

    def held(self) -> dict[int, str]:
        """The deliveries that are kept out of training, each with the reason."""
        return {number: reason for number, reason in self._held.items() if number not in self.retired}

    def usable(self) -> list[Delivery]:
        return [delivery for delivery in self.active() if delivery.number not in self._held]

    def pending(self) -> list[Delivery]:
        learned = self.learned(self.live)
        return [delivery for delivery in self.usable() if delivery.rows and delivery.number not in learned]

    def _apply(self, entry: Entry) -> None:
        """An entry's members are independent changes, which take effect together."""
        is_format_1 = entry.get("format") == 1
        if not is_format_1:
            self.copied_since = min(self.copied_since, entry["time"] if self.format_1_shares else 0)
        self.columns = entry.get("columns", self.columns)
        self.sketches = entry.get("sketches", self.sketches)
        if entry.keys() & {"delivery", "retire", "drop"}:
            self._apply_to_history(entry, is_format_1)
        if "version" in entry:
            version = Version.from_json(entry["version"], entry["time"])
            self.versions[version.number] = version
        self.live = entry.get("live", self.live)
        self.fingerprints |= entry.get("fingerprints", {})
        self.pruned.update(entry.get("prune", ()))
        if "hold" in entry:
            self._held |= dict.fromkeys(entry["hold"]["deliveries"], entry["hold"]["reason"])
            self.holds.append(entry["hold"])
            self.released.difference_update(entry["hold"]["deliveries"])
        for number in entry.get("release", ()):
            self._held.pop(number, None)
            self.released.add(number)

    def _apply_to_history(self, entry: Entry, is_format_1: bool) -> None:
        retired = entry.get("retire", ())
        history = self.history.after(retired, entry.get("drop", ()))
        if record := entry.get("delivery"):
            basis = stored_basis(Columns.from_json(self.columns)) if is_format_1 and self.columns else ""
            history = replace(
                history,
                deliveries={**history.deliveries, record["number"]: Delivery.from_json(record, basis)},
            )
            if is_format_1:
                self.format_1_shares.add(record.get("holdout", DataConfig.model_fields["holdout"].default))
        self.history = replace(history, given_up=history.given_up.union(retired)) if is_format_1 else history


def _groups(entry: Entry) -> Iterator[str]:
    """What an entry needs to be there."""
    if "version" in entry:
        yield entry["version"]["snapshot"]
    if "delivery" in entry:
        yield from Delivery.from_json(entry["delivery"]).groups
