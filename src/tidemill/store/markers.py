"""Markers of the runs in progress, which tell `prune` what to spare. They lock nothing."""

from __future__ import annotations

import json
import os
import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import psutil

from tidemill.errors import PassingError
from tidemill.store.names import unique_name
from tidemill.store.objects import Listed, Store

# Nobody can ask whether a process on another host lives.
_FOREIGN_SECONDS = 7 * 24 * 3600


@contextmanager
def marked(store: Store) -> Iterator[str]:
    key = unique_name("runs")
    # Created, so that a bucket which can't commit is refused before any work is done.
    store.create(key, json.dumps({"host": socket.gethostname(), "process": os.getpid()}).encode())
    try:
        yield key
    finally:
        with suppress(PassingError):
            store.delete([key])


def is_running(store: Store, marker: Listed) -> bool:
    with suppress(FileNotFoundError, ValueError, psutil.NoSuchProcess):
        owner = json.loads(bytes(store.get(marker.key)))
        if owner["host"] != socket.gethostname():
            return time.time() - marker.modified < _FOREIGN_SECONDS
        process = psutil.Process(owner["process"])
        return bool(process.status() != psutil.STATUS_ZOMBIE)
    return False
