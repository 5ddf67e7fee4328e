"""The commit log: numbered entries, each written once, after the data that it names is durable.

Writing entry n + 1 with create-if-absent is the store's only commit point. A writer that loses the race reads
the winner's entry and decides again, so there is no lock to go stale.

A log that has lost its last entries looks whole. So each entry is then copied to a second folder, which shows
the loss and mends it.
"""

from __future__ import annotations

import json
import re
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from tidemill.errors import InputError, PassingError
from tidemill.store.objects import Listed, Store
from tidemill.store.sealed import read_sealed, seal

FORMAT = 2
Entry = dict[str, Any]

# The copies sort first, so a tool that copies a store in order of name never takes a copy without its entry.
_COPIES, _ENTRIES = "copy-of-log", "log"


class Log:
    """`length` is the number of entries that this reader has seen."""

    def __init__(self, store: Store) -> None:
        self.store = store
        self.length = 0
        self._uncopied: set[int] = set()

    def read_new(self) -> list[Entry]:
        """The entries since the last call. One that is missing or altered raises DamageError."""
        copies, entries = self._numbers()
        numbers = range(self.length, max(copies | entries, default=-1) + 1)
        found = self.store.map(lambda number: read_sealed(self.store, _key(_ENTRIES, number)), numbers)
        if (newest := max((entry["format"] for entry in found), default=0)) > FORMAT:
            raise InputError(
                f"{self.store.location} has format {newest}, and this Tidemill reads up to {FORMAT}. "
                "Upgrade Tidemill."
            )
        self.length += len(found)
        self._uncopied = entries - copies
        return found

    def append(self, entry: Entry) -> Entry | None:
        """The entry as stored, or None if another writer took its number."""
        store, key = self.store, _key(_ENTRIES, self.length)
        sealed = seal({"format": FORMAT, "time": time.time(), **entry})
        # A bucket's client may repeat a request whose answer was lost, and then lose the race to itself.
        won = store.create(key, json.dumps(sealed).encode())
        if not won and {**read_sealed(store, key), "checksum": sealed["checksum"]} != sealed:
            return None
        self._uncopied.add(self.length)
        self.length += 1
        # The commit stands. What a kill or a full disk leaves uncopied, the next writer copies.
        with suppress(PassingError):
            due = sorted(self._uncopied)
            originals = store.map(lambda number: store.get(_key(_ENTRIES, number)), due)
            store.put_all({_key(_COPIES, number): data for number, data in zip(due, originals, strict=True)})
            self._uncopied.clear()
        return sealed

    def pairs(self) -> Iterator[tuple[str, str | None]]:
        """For each entry that there should be, its key, and its copy's unless that is still to be made."""
        copies, entries = self._numbers()
        copied = max(copies, default=-1)
        for number in range(max(copies | entries, default=-1) + 1):
            yield _key(_ENTRIES, number), _key(_COPIES, number) if number <= copied else None

    def _numbers(self) -> tuple[set[int], set[int]]:
        """Of the copies and of the entries: listed in this order, since they are written in the other."""
        return self._numbers_in(_COPIES), self._numbers_in(_ENTRIES)

    def _numbers_in(self, folder: str) -> set[int]:
        matches = (re.fullmatch(rf"{folder}/(\d{{10}})\.json", each.key) for each in self.store.list(folder))
        return {int(match[1]) for match in matches if match}


def listed_entries(store: Store) -> tuple[Listed, ...]:
    """Without reading them. While the store stays the same one, an earlier listing is the start of each later one."""
    return store.list(_ENTRIES)


def _key(folder: str, number: int) -> str:
    return f"{folder}/{number:010d}.json"
