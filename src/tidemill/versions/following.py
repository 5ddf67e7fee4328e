"""The live version of a store, kept ready to predict while promotions and rollbacks change which it is."""

from tidemill.errors import PassingError
from tidemill.store.log import listed_entries
from tidemill.store.objects import Listed, Store
from tidemill.versions.ledger import Ledger
from tidemill.versions.model import Model
from tidemill.versions.snapshot import read_snapshot


class Follower:
    """One thread calls `refresh`, and any may take `model`. With a `version`, it stays with that one."""

    def __init__(self, store: Store, version: int | None = None) -> None:
        self.store, self.version = store, version
        self.model: Model | None = None
        self._ledger: Ledger | None = None
        self._entries: tuple[Listed, ...] = ()
        self._snapshot = ""

    def refresh(self) -> bool:
        """Whether `model` has changed. The new one is compiled first, and after any failure the old one stays."""
        chosen = self._current_ledger().version(self.version)
        # Not by its number, which starts again in a store that was made anew.
        if chosen.snapshot == self._snapshot:
            return False
        snapshot = read_snapshot(self.store, chosen.snapshot, with_slots=False)
        self.model, self._snapshot = Model(snapshot, None, chosen.number).compile(), chosen.snapshot
        return True

    def _current_ledger(self) -> Ledger:
        entries = listed_entries(self.store)
        if not entries and self.model:
            raise PassingError(f"{self.store.location} is gone, or has lost its log.")
        # A ledger that fails halfway through its new entries is not used again.
        ledger, self._ledger = self._ledger, None
        if ledger is None or entries[: len(self._entries)] != self._entries:
            ledger = Ledger(self.store)
        elif entries != self._entries:
            ledger.refresh()
        self._ledger, self._entries = ledger, entries
        return ledger
