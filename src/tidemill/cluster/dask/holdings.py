"""What a worker keeps from one task to the next.

It keeps a thing for as long as Dask holds the result of the task that made it, and so nothing outlives its driver.
"""

import threading
import time
from collections.abc import Callable
from weakref import WeakValueDictionary

from tidemill.cluster.dask.internals import CurrentTask

_LOOK_SECONDS = 0.25

# By worker and key, since several workers may share a process.
_held: WeakValueDictionary[tuple[str, str], object] = WeakValueDictionary()


def hold(key: str, thing: object, release: Callable[[], None] = lambda: None) -> None:
    """Keep a thing in place of any other of that key, and call `release` once Dask has dropped the calling task."""
    task = CurrentTask()
    _held[task.address, key] = thing
    threading.Thread(target=_keep, args=(task, thing, release), daemon=True).start()


def held(key: str) -> object | None:
    return _held.get((CurrentTask().address, key))


def _keep(task: CurrentTask, thing: object, release: Callable[[], None]) -> None:
    while task.is_held():
        time.sleep(_LOOK_SECONDS)
    release()
