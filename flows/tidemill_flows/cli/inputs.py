"""What a command's arguments name: a config with its overrides, or a store."""

from __future__ import annotations

from argparse import Namespace
from pathlib import Path
from typing import Any

from tidemill.config.loading import find_store, parse_setting
from tidemill.errors import InputError
from tidemill.store import open_store
from tidemill.versions.ledger import Ledger


def overrides(arguments: Namespace) -> dict[str, Any]:
    flags = {"data.train": arguments.data, "store": arguments.store, "cluster.workers": arguments.workers}
    return dict(map(parse_setting, arguments.set)) | {
        key: each for key, each in flags.items() if each is not None
    }


def open_ledger(where: str) -> Ledger:
    """The ledger that a config or a store's path names. Only a config's store may not exist yet."""
    ledger = Ledger(open_store(find_store(where)))
    if not ledger.length and not Path(where).is_file():
        raise InputError(f"{where} is neither a config nor a store. Check the path.")
    return ledger
