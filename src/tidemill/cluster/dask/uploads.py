"""Large arrays reach a worker in pieces, since Dask makes about five copies of whatever a task carries."""

from __future__ import annotations

import pickle
import secrets
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
from numpy.typing import NDArray

from tidemill.cluster.dask.internals import CurrentTask
from tidemill.cluster.dask.tasks import RemoteCall
from tidemill.training.rank import LinkError

PIECE_BYTES = 8 << 20
_HOLD_SECONDS = 0.1


@dataclass
class _Arrays:
    buffers: list[NDArray[np.uint8]]
    missing: int


# By worker and upload, since several workers may share a process.
_held: WeakValueDictionary[tuple[str, str], _Arrays] = WeakValueDictionary()


class Upload:
    """A function's large arrays, which a worker keeps for as long as Dask holds the result of `opening`.

    `function` does what the given one does, on a worker that has run `opening` and then all the `pieces`.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self._key = secrets.token_hex(8)
        self.buffers: list[memoryview] = []
        message = pickle.dumps(function, 5, buffer_callback=self._stays_inside)
        self.function = partial(_call, self._key, message) if self.buffers else function

    def opening(self) -> RemoteCall:
        return RemoteCall(_open, self._key, [len(buffer) for buffer in self.buffers])

    def pieces(self) -> Iterator[RemoteCall]:
        for number, buffer in enumerate(self.buffers):
            for start in range(0, len(buffer), PIECE_BYTES):
                yield RemoteCall(_write, self._key, number, start, bytes(buffer[start : start + PIECE_BYTES]))

    def _stays_inside(self, buffer: pickle.PickleBuffer) -> bool:
        if is_large := len(raw := buffer.raw()) > PIECE_BYTES:
            self.buffers.append(raw)
        return not is_large


def _open(key: str, sizes: list[int]) -> None:
    task, arrays = CurrentTask(), _Arrays([np.empty(size, np.uint8) for size in sizes], sum(sizes))
    _held[task.address, key] = arrays
    threading.Thread(target=_hold, args=(task, arrays), daemon=True).start()


def _hold(task: CurrentTask, arrays: _Arrays) -> None:
    while task.is_held():
        time.sleep(_HOLD_SECONDS)


def _write(key: str, number: int, start: int, piece: bytes) -> None:
    arrays = _arrays(key)
    arrays.buffers[number][start : start + len(piece)] = np.frombuffer(piece, np.uint8)
    arrays.missing -= len(piece)


def _call(key: str, message: bytes, *arguments: Any) -> Any:
    if (arrays := _arrays(key)).missing:
        raise LinkError("a piece of the arrays never reached the worker")
    return pickle.loads(message, buffers=arrays.buffers)(*arguments)


def _arrays(key: str) -> _Arrays:
    if (arrays := _held.get((CurrentTask().address, key))) is None:
        raise LinkError("the worker no longer has the arrays that it was sent")
    return arrays
