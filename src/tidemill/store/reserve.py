"""Room that a folder keeps for `prune`, which must write its log entry before it may free a full disk."""

import os
from contextlib import suppress
from pathlib import Path

from tidemill.errors import PassingError
from tidemill.store.objects import Store

_KEY = "drafts/room-for-prune"
# Enough for an entry that names five thousand groups.
_BYTES = 256 * 2**10


def keep(store: Store) -> None:
    """Set the room aside, if the disk has it."""
    with suppress(PassingError):
        if store.can_fill_up and not Path(store.path(_KEY)).exists():
            # Random, since a file system may compress.
            store.put(_KEY, os.urandom(_BYTES))


def release(store: Store) -> None:
    store.delete([_KEY])
