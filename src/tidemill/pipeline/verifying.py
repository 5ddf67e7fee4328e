"""`tidemill check`: reading all of a store, naming each fault with what mends it, and mending what needs no file."""

from __future__ import annotations

import os
import shlex
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from tidemill.data.history.deliveries import Delivery
from tidemill.errors import DamageError
from tidemill.progress import Progress
from tidemill.store.integrity import damage_in, damaged_entries, damaged_metadata
from tidemill.store.names import delete_own, own_groups
from tidemill.store.objects import Store
from tidemill.versions.ledger import Ledger, Version

_REPAIR, _DROP = "--repair", "--drop-lost"


@dataclass(frozen=True)
class Damage:
    """`command` mends it, as `advice` explains. `source` is the sample file whose rows it affects."""

    path: str
    problem: str
    advice: str
    command: str | None = None
    source: str | None = None
    version: int | None = None
    mended: bool = False


@dataclass
class CheckReport:
    """What was read, and the faults in it. `rows` and `versions` are None if the log is too damaged to tell."""

    rows: int | None = None
    versions: int | None = None
    faults: list[Damage] = field(default_factory=list)

    @property
    def is_sound(self) -> bool:
        return all(fault.mended for fault in self.faults)


def check(
    store: Store, where: str, progress: Progress, repair: bool = False, drop_lost: bool = False
) -> CheckReport:
    """`where` is the config or the store as the user named it. `drop_lost` gives up the rows that can't be read."""
    return _Check(store, where, progress, repair or drop_lost, drop_lost).run()


@dataclass(frozen=True)
class _Check:
    store: Store
    where: str
    progress: Progress
    repair: bool
    drop_lost: bool

    def run(self) -> CheckReport:
        report = CheckReport(faults=list(self._log()))
        try:
            ledger = Ledger(self.store, trusting=True)
        except DamageError:
            return report
        report.faults += self._lost_versions(ledger)
        if not ledger.length:
            return report
        deliveries = {name: each for each in ledger.active() for name in sorted(each.groups)}
        versions = {
            each.snapshot: each for each in ledger.versions.values() if each.snapshot not in ledger.pruned
        }
        caches = [
            name
            for name, files in own_groups(self.store, "cache").items()
            if files[-1].key == f"{name}/zarr.json"
        ]
        checksums = {each.bad_rows_key: each.bad_rows_checksum for each in ledger.active()}
        names = [*deliveries, *versions, *caches]
        with ThreadPoolExecutor(os.cpu_count()) as threads:
            found = threads.map(
                lambda name: (
                    damage_in(self.store, name, checksums.get(name)),
                    damaged_metadata(self.store, name),
                ),
                names,
            )
            for done, (name, (errors, metadata)) in enumerate(zip(names, found, strict=True), 1):
                self.progress.advance("check", done, len(names))
                if errors and name in deliveries:
                    report.faults += self._rows(ledger, name, deliveries[name], errors)
                elif errors and name in versions:
                    report.faults += self._snapshot(ledger, versions[name], errors)
                elif errors:
                    report.faults += self._cache(name, errors)
                else:
                    report.faults += self._metadata(metadata)
        report.rows = sum(each.rows for each in ledger.active())
        report.versions = sum(name not in ledger.pruned for name in versions)
        return report

    def _log(self) -> Iterator[Damage]:
        for error, sound in damaged_entries(self.store):
            if sound is None:
                yield self._fault(
                    error, "It has no sound copy. Restore it from a backup, or use a new store."
                )
                continue
            if self.repair:
                self.store.put(error.key, self.store.get(sound))
            yield self._repairable(error, f"{sound} has the same content.")

    def _lost_versions(self, ledger: Ledger) -> Iterator[Damage]:
        for name in ledger.unexplained_snapshots():
            error = DamageError("", name, "is in no entry of the log, which seems to have lost its end")
            if not ledger.length:
                yield self._fault(error, "Restore log/ from a backup, or use a new store.")
                continue
            if self.repair:
                # Any entry of the present format says that the log before it is as it should be.
                ledger.commit(lambda: {"prune": []})
            yield self._repairable(error, "Restore log/ from a backup, or go on without that version.")

    def _rows(
        self, ledger: Ledger, name: str, delivery: Delivery, errors: list[DamageError]
    ) -> Iterator[Damage]:
        rows = sum(segment.rows for segment in delivery.segments if segment.name == name)
        drops = self.drop_lost or (self.repair and name in delivery.lists)
        if drops:
            ledger.commit(lambda: {"drop": [name]})
        what = f"{rows:,} rows of" if rows else "the list of rows repeated or corrected by"
        command = self._command("check", self.where, _DROP)
        if ledger.history.is_overwritten(delivery):
            advice = (
                f"It holds {what} an earlier {delivery.location}. "
                "The store can go on without them, and an export that has them brings them back."
            )
        else:
            advice = (
                f"It holds {what} {delivery.location}, which can be read again. "
                f"If that file is gone or has changed, `{command}` goes on without them."
            )
            command = self._command("ingest", self._config, "--replace", delivery.location)
        for error in errors:
            if name in delivery.lists:
                listed = "files" if name == delivery.listing else "bad rows"
                fault = self._repairable(error, f"It only lists {listed}, so the store can do without it.")
            else:
                fault = replace(self._fault(error, advice, command), mended=drops)
            yield replace(fault, source=delivery.location)

    def _snapshot(self, ledger: Ledger, version: Version, errors: list[DamageError]) -> Iterator[Damage]:
        is_live = version.number == ledger.live
        if self.repair and not is_live:
            ledger.commit(lambda: None if version.number == ledger.live else {"prune": [version.snapshot]})
        for error in errors:
            if is_live:
                advice = f"Version {version.number} is live and can't be read. The stored rows can train a new one."
                fault = self._fault(error, advice, self._command("train", self._config, "--fresh"))
            else:
                fault = self._repairable(
                    error, f"Version {version.number} isn't live, so the store can do without it."
                )
            yield replace(fault, version=version.number)

    def _cache(self, name: str, errors: list[DamageError]) -> Iterable[Damage]:
        if self.repair:
            delete_own(self.store, name)
        return [self._repairable(error, "It can be derived again from the stored rows.") for error in errors]

    def _metadata(self, right: dict[str, bytes]) -> Iterator[Damage]:
        for key, content in right.items():
            if self.repair:
                self.store.put(key, content)
            error = DamageError("", key, "is missing or altered")
            yield self._repairable(error, "Only other zarr readers need it, and it can be written again.")

    @property
    def _config(self) -> str:
        with suppress(OSError):
            if Path(self.where).is_file():
                return self.where
        return "CONFIG"

    def _command(self, *words: str) -> str:
        return shlex.join(["tidemill", *words])

    def _fault(self, error: DamageError, advice: str, command: str | None = None) -> Damage:
        return Damage(self.store.path(error.key), error.problem, advice, command)

    def _repairable(self, error: DamageError, advice: str) -> Damage:
        return replace(
            self._fault(error, advice, self._command("check", self.where, _REPAIR)), mended=self.repair
        )
