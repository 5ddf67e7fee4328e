"""A link through shared memory, for two workers on one host, where a socket would cost more than a small step.

The child offers an anonymous file, which vanishes with the processes that hold it. The parent can
open it only from the same host and as the same user; otherwise both stay on their socket. Each side copies
an array in and then raises a counter that the other watches. That needs stores to be seen in order, which
x86 guarantees and Python can't ask of other processors. The socket stays open to tell of a death.
"""

from __future__ import annotations

import mmap
import os
import platform
import secrets
import select
import struct
import sys
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import numpy as np

from tidemill.cluster.transport.sockets import SocketLink
from tidemill.training.rank import Link, LinkError
from tidemill.versions.snapshot import Floats

_OFFER = struct.Struct("<Ii16s")
_AVAILABLE = sys.platform == "linux" and platform.machine() == "x86_64"
# The counters lie on cache lines of their own. Beside each that counts what was sent, one counts what was read.
_HEADER_BYTES, _TO_PARENT, _TO_CHILD, _READ = 256, 0, 16, 8
_MOST_WHOLE_FLOATS, _PIECE_FLOATS, _PIECES = 2**21, 2**18, 4
_SPINS = range(500)
_YIELD_SECONDS = 0.002
_LONGEST_NAP = 0.005


def make_offer(socket: SocketLink, size: int, sums: int) -> Link:
    """The child's link: through shared memory if the parent accepts, and else the socket itself."""
    nonce, accepted = secrets.token_bytes(16), bytearray(1)
    with ExitStack() as stack:
        descriptor = os.memfd_create(nonce.hex()) if _AVAILABLE else -1
        if _AVAILABLE:
            stack.callback(os.close, descriptor)
        socket.send(_OFFER.pack(os.getpid(), descriptor, nonce))
        socket.receive(accepted)
        return _link(descriptor, size, sums, socket, is_parent=False) if accepted[0] else socket


def accept_offer(socket: SocketLink, size: int, sums: int) -> Link:
    """The parent's side of `make_offer`."""
    socket.receive(offer := bytearray(_OFFER.size))
    process, descriptor, nonce = _OFFER.unpack(offer)
    path, link = Path(f"/proc/{process}/fd/{descriptor}"), None
    with suppress(OSError):
        # On another host, these numbers may well name some other file.
        if str(path.readlink()) == f"/memfd:{nonce.hex()} (deleted)":
            with path.open("r+b") as file:
                link = _link(file.fileno(), size, sums, socket, is_parent=True)
    socket.send(bytes([link is not None]))
    return link or socket


class MemoryLink:
    """It has room for `weights` vectors of `size` and for `sums` sums. A round's are read before the next's come."""

    def __init__(
        self, descriptor: int, size: int, sums: int, socket: SocketLink, is_parent: bool, weights: int = 1
    ) -> None:
        length = _HEADER_BYTES + 4 * (weights * size + sums * (size + 1))
        os.ftruncate(descriptor, length)
        memory = mmap.mmap(descriptor, length)
        floats = np.frombuffer(memory, np.float32, offset=_HEADER_BYTES)
        down, up = np.split(floats, [weights * size])
        ways = [
            (_TO_PARENT, list(up.reshape(sums, size + 1))),
            (_TO_CHILD, list(down.reshape(weights, size))),
        ]
        (self._in, self._inbox), (self._out, self._outbox) = ways if is_parent else reversed(ways)
        self._counters, self._watch = memoryview(memory)[:_HEADER_BYTES].cast("q"), socket.watch
        self._sent = self._received = 0
        self._hang_up = select.poll()
        self._hang_up.register(socket.connection, select.POLLIN)

    def send(self, array: Floats) -> None:
        self._outbox[self._sent % len(self._outbox)][: len(array)] = array
        self._sent += 1
        self._counters[self._out] = self._sent

    def receive(self, into: Floats) -> None:
        counters, counter, received = self._counters, self._in, self._received
        for _ in _SPINS:
            if counters[counter] > received:
                break
        else:
            self._wait(counter, received)
        into[:] = self._inbox[received % len(self._inbox)][: len(into)]
        self._received += 1

    def _wait(self, counter: int, beyond: int) -> None:
        started = time.perf_counter()
        while self._counters[counter] <= beyond:
            waited = time.perf_counter() - started
            if waited < _YIELD_SECONDS:
                # The other worker may be waiting for this very core.
                os.sched_yield()
            else:
                time.sleep(min(waited / 50, _LONGEST_NAP))
                self._watch()
            # Polling also lets go of the GIL, for which the thread that reads samples may be waiting.
            if self._hang_up.poll(0) and self._counters[counter] <= beyond:
                raise LinkError("the other end closed the link")


class StreamingLink(MemoryLink):
    """Passes arrays through a ring of pieces, since room for a large net's would cost each end twice its size."""

    def send(self, array: Floats) -> None:
        for start in range(0, len(array), _PIECE_FLOATS):
            self._wait(self._out + _READ, self._sent - _PIECES)
            super().send(array[start : start + _PIECE_FLOATS])

    def receive(self, into: Floats) -> None:
        for start in range(0, len(into), _PIECE_FLOATS):
            super().receive(into[start : start + _PIECE_FLOATS])
            self._counters[self._in + _READ] = self._received


def _link(descriptor: int, size: int, sums: int, socket: SocketLink, is_parent: bool) -> MemoryLink:
    if size <= _MOST_WHOLE_FLOATS:
        return MemoryLink(descriptor, size, sums, socket, is_parent)
    return StreamingLink(descriptor, _PIECE_FLOATS, _PIECES, socket, is_parent, _PIECES)
