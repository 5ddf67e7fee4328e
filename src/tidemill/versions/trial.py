"""The ledger of a trial, which sees the store's log and adds to it only in memory."""

import time
from collections.abc import Callable

from tidemill.store.log import FORMAT, Entry
from tidemill.store.names import own_groups
from tidemill.store.objects import Store
from tidemill.versions.ledger import Ledger


class TrialLedger(Ledger):
    is_durable = False

    def __init__(self, store: Store) -> None:
        self._own: list[Entry] = []
        super().__init__(store)

    @property
    def length(self) -> int:
        return super().length + len(self._own)

    def refresh(self) -> None:
        if not self._own:
            super().refresh()

    def commit(self, decide: Callable[[], Entry | None]) -> bool:
        if (entry := decide()) is not None:
            self._own.append(entry)
            self._apply({**entry, "format": FORMAT, "time": time.time()})
        return entry is not None

    def close(self) -> None:
        """Delete the rows that were stored for this trial alone. What a killed one leaves, `prune` frees."""
        deliveries = [self.deliveries[each["delivery"]["number"]] for each in self._own if "delivery" in each]
        names = {name for each in deliveries for name in each.groups}
        for folder in {name.partition("/")[0] for name in names}:
            groups = own_groups(self.store, folder)
            self.store.delete(each.key for name in names & groups.keys() for each in groups[name])
