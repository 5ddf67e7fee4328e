"""Large arrays travel between the driver and a worker in pieces: Dask makes about five copies of what a task carries.

They are the state of a training run, or the arrays inside a mapped function.
"""

from __future__ import annotations

import pickle
import secrets
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tidemill.cluster.dask.holdings import held, hold
from tidemill.cluster.dask.tasks import RemoteCall
from tidemill.training.rank import LinkError

PIECE_BYTES = 8 << 20

Arrays = Sequence[NDArray[Any]]
Piece = list[tuple[int, slice]]
"""The stretches of some flat arrays that travel in one task, each with its array's number."""


def pieces_of(arrays: Arrays) -> list[Piece]:
    """As few as will do, which for most arrays is one."""
    pieces: list[Piece] = [[]]
    room = PIECE_BYTES
    for number, array in enumerate(arrays):
        start = 0
        while start < len(array):
            if room < array.itemsize:
                pieces.append([])
                room = PIECE_BYTES
            count = min(room // array.itemsize, len(array) - start)
            pieces[-1].append((number, slice(start, start + count)))
            start, room = start + count, room - count * array.itemsize
    return pieces


def cut(arrays: Arrays, piece: Piece) -> Arrays:
    """A piece's values, as views."""
    return [arrays[number][span] for number, span in piece]


def fill(arrays: Arrays, piece: Piece, values: Arrays) -> None:
    for target, each in zip(cut(arrays, piece), values, strict=True):
        target[...] = each


class Upload:
    """A function's large arrays, which a worker keeps for as long as Dask holds the result of `opening`.

    `function` does what the given one does, on a worker that has run `opening` and then all the `pieces`. It needs
    neither unless `is_held`. A worker then unpickles the function only once, which `kept` asks for whatever its size.
    """

    def __init__(self, function: Callable[..., Any], kept: bool = False) -> None:
        self._key = secrets.token_hex(8)
        self.buffers: list[NDArray[np.uint8]] = []
        message = pickle.dumps(function, 5, buffer_callback=self._stays_inside)
        self.is_held = kept or bool(self.buffers)
        self.function = partial(_call, self._key, message) if self.is_held else function

    def opening(self) -> RemoteCall:
        return RemoteCall(_open, self._key, [len(buffer) for buffer in self.buffers])

    def pieces(self) -> Iterator[RemoteCall]:
        for piece in filter(None, pieces_of(self.buffers)):
            yield RemoteCall(_write, self._key, piece, cut(self.buffers, piece))

    def _stays_inside(self, buffer: pickle.PickleBuffer) -> bool:
        if is_large := len(raw := buffer.raw()) > PIECE_BYTES:
            self.buffers.append(np.frombuffer(raw, np.uint8))
        return not is_large


@dataclass
class _Arrived:
    buffers: list[NDArray[np.uint8]]
    missing: int
    function: Callable[..., Any] | None = None


def _open(key: str, sizes: list[int]) -> None:
    hold(key, _Arrived([np.empty(size, np.uint8) for size in sizes], sum(sizes)))


def _write(key: str, piece: Piece, values: Arrays) -> None:
    arrived = _arrived(key)
    fill(arrived.buffers, piece, values)
    arrived.missing -= sum(map(len, values))


def _call(key: str, message: bytes, *arguments: Any) -> Any:
    if (arrived := _arrived(key)).missing:
        raise LinkError("a piece of the arrays never reached the worker")
    arrived.function = arrived.function or pickle.loads(message, buffers=arrived.buffers)
    return arrived.function(*arguments)


def _arrived(key: str) -> _Arrived:
    if not isinstance(arrived := held(key), _Arrived):
        raise LinkError("the worker no longer has the arrays that it was sent")
    return arrived
