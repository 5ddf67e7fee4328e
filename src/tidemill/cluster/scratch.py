"""A process's private temporary folder, and the clearing of those that killed processes have left.

A folder is in use while it is locked, and the system frees a lock however its process ends.
"""

import fcntl
import os
import shutil
import tempfile
from contextlib import suppress
from functools import cache
from multiprocessing.util import Finalize
from pathlib import Path

_PREFIX = "tidemill-"
# A user's own folder may have a name like ours.
_MARK = ".tidemill-scratch"


@cache
def scratch_folder() -> Path:
    """It lasts as long as this process."""
    folder = Path(tempfile.mkdtemp(prefix=_PREFIX))
    fcntl.flock(os.open(folder, os.O_RDONLY), fcntl.LOCK_EX)
    (folder / _MARK).touch()
    # Unlike `atexit`, this doesn't run in a forked child.
    Finalize(None, shutil.rmtree, (folder, True), exitpriority=-100)
    for other in folder.parent.glob(f"{_PREFIX}*"):
        with suppress(OSError):
            _clear_if_abandoned(other)
    return folder


def _clear_if_abandoned(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        if os.fstat(descriptor).st_uid == os.getuid() and (folder / _MARK).exists():
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            shutil.rmtree(folder)
    finally:
        os.close(descriptor)
