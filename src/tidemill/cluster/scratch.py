"""A process's private temporary folder, and the clearing of those that killed processes have left.

A folder is in use while it is locked, and the system frees a lock however its process ends.
"""

import fcntl
import multiprocessing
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
_SEMAPHORES = Path("/dev/shm")


@cache
def scratch_folder() -> Path:
    """It lasts as long as this process, whose `multiprocessing` names its sockets and semaphores after it."""
    folder = Path(tempfile.mkdtemp(prefix=_PREFIX))
    fcntl.flock(os.open(folder, os.O_RDONLY), fcntl.LOCK_EX)
    (folder / _MARK).touch()
    # Last of all, as `multiprocessing` removes a folder of its own, and never by a forked child.
    Finalize(None, shutil.rmtree, (folder, True), exitpriority=-100)
    settings = multiprocessing.current_process()._config  # type: ignore[attr-defined]
    settings.update(tempdir=str(folder), semprefix=f"/{folder.name}")
    for other in folder.parent.glob(f"{_PREFIX}*"):
        with suppress(OSError):
            _clear_if_abandoned(other)
    return folder


def _clear_if_abandoned(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        if os.fstat(descriptor).st_uid == os.getuid() and (folder / _MARK).exists():
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            for semaphore in _SEMAPHORES.glob(f"sem.{folder.name}-*"):
                semaphore.unlink()
            shutil.rmtree(folder)
    finally:
        os.close(descriptor)
