"""Links over TCP, from each rank to its parent, which carry raw float arrays.

A parent admits only holders of the process group's random token, uses the workers' certificates where Dask has
TLS, and never parses what a stranger sends.
"""

from __future__ import annotations

import hmac
import selectors
import socket
import ssl
import struct
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import numpy as np

from tidemill.training.rank import PIECE_FLOATS, LinkError

TOKEN_BYTES = 32
# The token and the child's rank.
_HELLO = struct.Struct(f"<{TOKEN_BYTES}sI")
_WELCOME = b"!"
_POLL_SECONDS = 0.25
_CALL_SECONDS = 3
# Longer than it takes to notice a frozen worker, so that a lost parent isn't taken for a firewall.
_CALLING_SECONDS = 17
# A silent link is probed this often, and given up after this many probes without an answer.
_PROBE_SECONDS, _PROBES = 5, 5
# Of Linux's tcp_info: how often the oldest data has been sent again, and the milliseconds since any answer.
_TCP_INFO = struct.Struct("2xB53xI")
_MOST_STRANGERS = 128

Address = tuple[str, int]
Watch = Callable[[], None]
"""Called while waiting. It raises if the leg has been cancelled, since Dask can't stop a running task."""


class UnreachableError(LinkError):
    """A rank could not connect to its parent."""


class SocketLink:
    def __init__(self, connection: socket.socket, watch: Watch) -> None:
        self.connection, self.watch = connection, watch
        self._room = np.empty(PIECE_FLOATS, np.float32)
        connection.settimeout(_POLL_SECONDS)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        # A link that went down sends nothing, so the kernel has to probe for it.
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        probing = {"TCP_KEEPIDLE": _PROBE_SECONDS, "TCP_KEEPINTVL": _PROBE_SECONDS, "TCP_KEEPCNT": _PROBES}
        for option, value in probing.items():
            if hasattr(socket, option):
                connection.setsockopt(socket.IPPROTO_TCP, getattr(socket, option), value)

    def send(self, array: Any) -> None:
        self._move(self.connection.send, memoryview(array))

    def receive(self, into: Any) -> None:
        self._move(self.connection.recv_into, memoryview(into))

    def add_to(self, total: Any) -> None:
        self.receive(piece := self._room[: len(total)])
        total += piece

    def close(self) -> None:
        self.connection.close()

    def _move(self, transfer: Callable[[memoryview], int], data: memoryview) -> None:
        rest = data.cast("B")
        while rest:
            try:
                moved = transfer(rest)
            except OSError as error:
                # Our own poll has no errno; the kernel's ETIMEDOUT has.
                if not isinstance(error, TimeoutError) or error.errno:
                    raise LinkError(f"the link broke: {error}") from error
                self.watch()
                self._raise_if_unanswered()
                continue
            if not moved:
                raise LinkError("the other end closed the link")
            rest = rest[moved:]

    def _raise_if_unanswered(self) -> None:
        """The kernel sends no probes while data awaits its answer, and would resend that for a quarter of an hour.

        TCP_USER_TIMEOUT would also end the link to a worker that is merely slow to read.
        """
        if sys.platform == "linux":
            info = self.connection.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, _TCP_INFO.size)
            resent, silence = _TCP_INFO.unpack(info)
            if resent > 1 and silence > 1000 * _PROBE_SECONDS * (1 + _PROBES):
                raise LinkError(f"the other end hasn't answered for {silence // 1000} s")


def connect(
    address: Address, token: bytes, rank: int, tls: ssl.SSLContext | None, watch: Watch
) -> SocketLink:
    """The link to a parent. A child that strangers have crowded out calls again."""
    deadline = None
    while True:
        with ExitStack() as unless_admitted:
            try:
                connection = unless_admitted.enter_context(socket.create_connection(address, _CALL_SECONDS))
                if tls:
                    # The first send shakes hands, and so waits under the watch until the parent's task starts.
                    connection = tls.wrap_socket(connection, do_handshake_on_connect=False)
                link = SocketLink(unless_admitted.enter_context(connection), watch)
                link.send(_HELLO.pack(token, rank))
                link.receive(bytearray(len(_WELCOME)))
            except (OSError, LinkError) as error:
                watch()
                deadline = deadline or time.monotonic() + _CALLING_SECONDS
                if time.monotonic() > deadline:
                    raise UnreachableError(f"{address[0]} port {address[1]}: {error}") from error
            else:
                unless_admitted.pop_all()
                return link
        time.sleep(_POLL_SECONDS)


class Listener:
    """A parent's port. It is open only until the children have joined."""

    def __init__(self, host: str, tls: ssl.SSLContext | None) -> None:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        self._port = socket.create_server((host, 0), family=family, backlog=socket.SOMAXCONN)
        self.tls, self.port = tls, int(self._port.getsockname()[1])
        self._port.setblocking(False)

    def close(self) -> None:
        self._port.close()

    def admit(self, token: bytes, children: int, watch: Watch) -> list[SocketLink]:
        """The children's links, by rank. Nothing here blocks, so a silent caller delays nobody."""
        joined: dict[int, SocketLink] = {}
        callers: dict[Any, bytes] = {}
        with selectors.DefaultSelector() as ready, self._port, ExitStack() as unless_complete:
            ready.register(self._port, selectors.EVENT_READ)

            def remove(caller: socket.socket) -> socket.socket:
                ready.unregister(caller)
                del callers[caller]
                return caller

            try:
                while len(joined) < children:
                    watch()
                    for key, _ in ready.select(_POLL_SECONDS):
                        caller: Any = key.fileobj
                        if caller is self._port and (caller := self._accept()):
                            ready.register(caller, selectors.EVENT_READ)
                            callers[caller] = b""
                        if caller not in callers:
                            continue
                        hello = _hear(caller, callers[caller])
                        if hello is not None and len(hello) < _HELLO.size:
                            callers[caller] = hello
                        elif hello and hmac.compare_digest(hello[:TOKEN_BYTES], token):
                            link = SocketLink(unless_complete.enter_context(remove(caller)), watch)
                            joined[_HELLO.unpack(hello)[1]] = link
                            link.send(_WELCOME)
                        else:
                            remove(caller).close()
                    if len(callers) > children + _MOST_STRANGERS:
                        remove(next(iter(callers))).close()
            finally:
                for caller in callers:
                    caller.close()
            unless_complete.pop_all()
        return [joined[rank] for rank in sorted(joined)]

    def _accept(self) -> socket.socket | None:
        try:
            caller, _ = self._port.accept()
            caller.setblocking(False)
            if self.tls:
                return self.tls.wrap_socket(caller, server_side=True, do_handshake_on_connect=False)
        except OSError:
            return None
        return caller


def _hear(caller: socket.socket, heard: bytes) -> bytes | None:
    """The hello so far, or None if the caller hung up or failed the TLS handshake."""
    try:
        more = caller.recv(_HELLO.size - len(heard))
    except (BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError):
        return heard
    except OSError:
        return None
    return heard + more if more else None
