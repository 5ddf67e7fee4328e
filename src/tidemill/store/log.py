"""The commit log: numbered entries, each written once, after the data that it names is durable.

Writing entry n + 1 with create-if-absent is the store's only commit point. A writer that loses the race reads
the winner's entry and decides again, so there is no lock to go stale.
"""

from __future__ import annotations

import json
import re
import time
from typing import Any

from tidemill.errors import InputError
from tidemill.store.objects import Store
from tidemill.store.sealed import read_sealed, seal

FORMAT = 1
Entry = dict[str, Any]

_ENTRY = re.compile(r"log/(\d{10})\.json")


def read_entries(store: Store, start: int = 0) -> list[Entry]:
    """The entries from number `start` on. A gap before the last one is damage."""
    numbers = [int(match[1]) for each in store.list("log") if (match := _ENTRY.fullmatch(each.key))]
    wanted = [_key(number) for number in range(start, max(numbers, default=-1) + 1)]
    entries = store.map(lambda key: read_sealed(store, key), wanted)
    for entry in entries:
        if entry["format"] > FORMAT:
            raise InputError(
                f"{store.location} has format {entry['format']}, and this Tidemill reads up to {FORMAT}. "
                "Upgrade Tidemill."
            )
    return entries


def write_entry(store: Store, number: int, entry: Entry) -> Entry | None:
    """The entry as stored, or None if another writer took this number."""
    sealed = seal({"format": FORMAT, "time": time.time(), **entry})
    # A bucket's client may repeat a request whose answer was lost, and then lose the race to itself.
    won = store.create(_key(number), json.dumps(sealed).encode()) or (
        {**read_sealed(store, _key(number)), "checksum": sealed["checksum"]} == sealed
    )
    return sealed if won else None


def _key(number: int) -> str:
    return f"log/{number:010d}.json"
