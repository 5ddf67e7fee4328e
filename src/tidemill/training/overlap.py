"""Reducing a step's gradient on a second thread, piece by piece, while the backward pass is at work on the rest.

It pays where the links are a network, whose time is mostly waiting. Within a host, the exchange needs the very
core that the backward pass has.
"""

from __future__ import annotations

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from queue import SimpleQueue

import numpy as np

from tidemill.training.rank import Rank, Stage
from tidemill_kernels import Array, Backend, Call


class Overlap:
    """Does what `reduce` does for a rank that has links, each stage once the last shard has written its floats."""

    def __init__(self, rank: Rank, backend: Backend) -> None:
        self._rank, self._backend, self._buffer = rank, backend, rank.outputs[-1][1]
        self._starts, self._stops = np.array([(span.start, span.stop) for span, _ in rank.stages]).T
        self._due: SimpleQueue[Stage | None] = SimpleQueue()
        self._start_step()

    def notice(self, result: Array) -> Call:
        """The call which tells that this view of the last shard's buffer has its final values."""
        start = (result.ctypes.data - self._buffer.ctypes.data) // result.itemsize
        shared = np.minimum(self._stops, start + result.size) - np.maximum(self._starts, start)
        return partial(self._written, shared.clip(0))

    @contextmanager
    def session(self) -> Iterator[Call]:
        """Gives the call for the end of each step, which hands over the stages that are left and waits for all."""
        succeeded: SimpleQueue[bool] = SimpleQueue()

        def finish() -> None:
            self._written(self._unwritten)
            self._start_step()
            if not succeeded.get():
                work.result()

        self._due = SimpleQueue()
        self._start_step()
        with ThreadPoolExecutor(1, "tidemill-exchange") as thread:
            work = thread.submit(self._reduce, succeeded)
            try:
                yield finish
            finally:
                self._due.put(None)

    def _start_step(self) -> None:
        self._unwritten, self._handed_over = self._stops - self._starts, 0

    def _written(self, floats: Array) -> None:
        self._unwritten = self._unwritten - floats
        # In their order, which the ranks at the links' other ends keep too.
        while self._handed_over < len(self._starts) and not self._unwritten[self._handed_over]:
            self._due.put(self._rank.stages[self._handed_over])
            self._handed_over += 1

    def _reduce(self, succeeded: SimpleQueue[bool]) -> None:
        try:
            # Its additions must flush denormal numbers, as the computing thread's do.
            with self._backend.session():
                while stage := self._due.get():
                    for call in stage.calls:
                        call()
                    if stage is self._rank.stages[-1]:
                        succeeded.put(True)
        finally:
            succeeded.put(False)
