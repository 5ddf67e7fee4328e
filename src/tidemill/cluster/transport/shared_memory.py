"""A link through shared memory, for two workers on one host, where a socket would cost more than a small step.

The child offers an anonymous file, which vanishes with the processes that hold it. The parent can
open it only from the same host and as the same user; otherwise both stay on their socket. Each side copies
a piece in and then raises a counter that the other watches. That needs stores to be seen in order, which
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
from tidemill.training.rank import PIECE_FLOATS, Link, LinkError
from tidemill.versions.snapshot import Floats

_OFFER = struct.Struct("<Ii16s")
_AVAILABLE = sys.platform == "linux" and platform.machine() == "x86_64"
_SLOTS = 6
# Each way has a cache line with the count of pieces sent and then the slots of the last few, and another line
# with the count of pieces read.
_HEADER_BYTES, _TO_PARENT, _TO_CHILD, _READ = 256, 0, 16, 8
_SPINS = range(500)
_YIELD_SECONDS = 0.002
_LONGEST_NAP = 0.005


def make_offer(socket: SocketLink) -> Link:
    """The child's link: through shared memory if the parent accepts, and else the socket itself."""
    nonce, accepted = secrets.token_bytes(16), bytearray(1)
    with ExitStack() as stack:
        descriptor = os.memfd_create(nonce.hex()) if _AVAILABLE else -1
        if _AVAILABLE:
            stack.callback(os.close, descriptor)
        socket.send(_OFFER.pack(os.getpid(), descriptor, nonce))
        socket.receive(accepted)
        return MemoryLink(descriptor, socket, is_parent=False) if accepted[0] else socket


def accept_offer(socket: SocketLink) -> Link:
    """The parent's side of `make_offer`."""
    socket.receive(offer := bytearray(_OFFER.size))
    process, descriptor, nonce = _OFFER.unpack(offer)
    path, link = Path(f"/proc/{process}/fd/{descriptor}"), None
    with suppress(OSError):
        # On another host, these numbers may well name some other file.
        if str(path.readlink()) == f"/memfd:{nonce.hex()} (deleted)":
            with path.open("r+b") as file:
                link = MemoryLink(file.fileno(), socket, is_parent=True)
    socket.send(bytes([link is not None]))
    return link or socket


class MemoryLink:
    """Each way has a ring of slots for pieces. An empty ring starts over, so a small net keeps one slot in cache."""

    def __init__(self, descriptor: int, socket: SocketLink, is_parent: bool) -> None:
        length = _HEADER_BYTES + 4 * 2 * _SLOTS * PIECE_FLOATS
        os.ftruncate(descriptor, length)
        memory = mmap.mmap(descriptor, length)
        up, down = np.frombuffer(memory, np.float32, offset=_HEADER_BYTES).reshape(2, _SLOTS, -1)
        self._in, self._out = (_TO_PARENT, _TO_CHILD) if is_parent else (_TO_CHILD, _TO_PARENT)
        self._inbox: list[Floats] = list(up if is_parent else down)
        self._outbox: list[Floats] = list(down if is_parent else up)
        self._counters, self._watch = memoryview(memory)[:_HEADER_BYTES].cast("q"), socket.watch
        self._sent = self._received = self._slot = 0
        self._hang_up = select.poll()
        self._hang_up.register(socket.connection, select.POLLIN)

    def send(self, piece: Floats) -> None:
        counters, way, sent = self._counters, self._out, self._sent
        if counters[way + _READ] == sent:
            self._slot = 0
        else:
            self._wait(way + _READ, sent - _SLOTS)
            self._slot = (self._slot + 1) % _SLOTS
        self._outbox[self._slot][: len(piece)] = piece
        counters[way + 1 + sent % _SLOTS] = self._slot
        counters[way] = self._sent = sent + 1

    def receive(self, into: Floats) -> None:
        into[:] = self._next(len(into))
        self._counters[self._in + _READ] = self._received

    def add_to(self, total: Floats) -> None:
        np.add(total, self._next(len(total)), total)
        self._counters[self._in + _READ] = self._received

    def _next(self, length: int) -> Floats:
        received = self._received
        self._wait(self._in, received)
        self._received = received + 1
        return self._inbox[self._counters[self._in + 1 + received % _SLOTS]][:length]

    def _wait(self, counter: int, beyond: int) -> None:
        counters = self._counters
        for _ in _SPINS:
            if counters[counter] > beyond:
                return
        started = time.perf_counter()
        while counters[counter] <= beyond:
            waited = time.perf_counter() - started
            if waited < _YIELD_SECONDS:
                # The other worker may be waiting for this very core.
                os.sched_yield()
            else:
                time.sleep(min(waited / 50, _LONGEST_NAP))
                self._watch()
            # Polling also lets go of the GIL, for which the thread that reads samples may be waiting.
            if self._hang_up.poll(0) and counters[counter] <= beyond:
                raise LinkError("the other end closed the link")
