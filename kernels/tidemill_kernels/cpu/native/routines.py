"""The compiled functions that programs call, and how the workers of a machine share the work of compiling them.

All workers need the same functions at the same moment. Each takes those that no other has claimed, and then finds
the rest in the cache on disk.
"""

import fcntl
import os
import threading
import time
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import numba
from numba.misc.appdirs import user_cache_dir

# Another process may be frozen.
_MOST_WAITING_SECONDS = 5.0
_NAP_SECONDS = 0.002

_loading = threading.Lock()


@dataclass(eq=False)
class Routine:
    """`load` reads it from the cache, or compiles it into there, and returns its address. `name` is its entry's."""

    name: str
    load: Callable[[], int]
    address: int = 0


def cache_folder() -> Path:
    return Path(numba.config.CACHE_DIR or user_cache_dir("numba"), "tidemill")


def load_all(routines: Iterable[Routine]) -> None:
    """Give each its address."""
    waiting, patience = set(routines), _MOST_WAITING_SECONDS
    with _loading:
        while waiting := {each for each in waiting if not each.address}:
            for routine in waiting:
                with _claim(routine.name) as is_ours:
                    if is_ours or patience <= 0:
                        routine.address = routine.load()
            if not all(each.address for each in waiting):
                time.sleep(_NAP_SECONDS)
                patience -= _NAP_SECONDS


@contextmanager
def _claim(name: str) -> Iterator[bool]:
    """False if another process has it. A claim is a lock on one byte of an empty file, so it ends with its process."""
    with ExitStack() as stack:
        is_ours = True
        # Where the cache can't be written or locked, each process compiles for itself.
        with suppress(OSError):
            cache_folder().mkdir(parents=True, exist_ok=True)
            stack.callback(
                os.close, file := os.open(cache_folder() / "claims", os.O_WRONLY | os.O_CREAT, 0o666)
            )
            try:
                fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, zlib.crc32(name.encode()))
            except (BlockingIOError, PermissionError):
                is_ours = False
        yield is_ours
