"""Whether the places in `data.train` are what the user takes them for. An ingest itself finds nothing new in either."""

from __future__ import annotations

import glob
import os
from itertools import takewhile
from pathlib import PurePath

from tidemill.cluster.access import Workers
from tidemill.config.locations import is_url, public
from tidemill.config.settings import Config
from tidemill.errors import InputError
from tidemill.pipeline.context import RunContext
from tidemill.progress import Progress
from tidemill.store import open_store
from tidemill.versions.ledger import Ledger


def require_files(config: Config, workers: Workers) -> None:
    """Refuse a place without a file. That is usual for a config's inbox, but not for a place typed for one run."""
    with RunContext(config, Progress(), workers) as context:
        for pattern in config.data.train:
            if not context.sources([pattern]):
                raise InputError(f"No file to train on matches {public(pattern)}. Check the spelling.")


def vanished_folders(config: Config, workers: Workers) -> list[str]:
    """The folders that don't exist, though files are expected in them. A single file may go once it is stored."""
    stored = Ledger(open_store(config.store)).fingerprints
    folders = sorted(
        {
            str(PurePath(pattern).parent) if pattern in stored else _fixed_part(pattern)
            for pattern in config.data.train
            if not is_url(pattern)
        }
    )
    if not config.cluster.address:
        return [folder for folder in folders if not os.path.exists(folder)]  # noqa: PTH110
    with RunContext(config, Progress(), workers) as context:
        found = context.near_files("find", os.path.exists, folders) if folders else []
    return [folder for folder, exists in zip(folders, found, strict=True) if not exists]


def _fixed_part(pattern: str) -> str:
    return str(PurePath(*takewhile(lambda part: not glob.has_magic(part), PurePath(pattern).parts)))
