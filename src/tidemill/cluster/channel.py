"""The channel: a socket from each follower to the coordinator, which carries raw float arrays.

A step can't afford a Dask task, or even a Dask message. The channel admits only holders of the team's random
token, uses the workers' certificates where Dask has TLS, and never parses what a stranger sends.
"""

from __future__ import annotations

import hmac
import selectors
import socket
import ssl
import struct
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any

from tidemill.training.rank import LinkError

TOKEN_BYTES = 32
# The token, the follower's rank, and its offer of shared memory.
_HELLO = struct.Struct(f"<{TOKEN_BYTES}sI24s")
_POLL_SECONDS = 0.25
_CALL_SECONDS = 3
# Longer than it takes to notice a frozen worker, so that a lost coordinator isn't taken for a firewall.
_CALLING_SECONDS = 17
_SILENCE_SECONDS = 20
_MOST_STRANGERS = 128

Address = tuple[str, int]
Watch = Callable[[], None]
"""Called while waiting. It raises if the leg has been given up, since Dask can't stop a running task."""


class UnreachableError(LinkError):
    """A follower could not connect at all."""


class SocketLink:
    def __init__(self, connection: socket.socket, watch: Watch) -> None:
        self.connection, self.watch = connection, watch
        connection.settimeout(_POLL_SECONDS)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        # A link that went down sends nothing, so the kernel has to probe for it.
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        for option, value in {"TCP_KEEPIDLE": _SILENCE_SECONDS, "TCP_KEEPINTVL": 2, "TCP_KEEPCNT": 5}.items():
            if hasattr(socket, option):
                connection.setsockopt(socket.IPPROTO_TCP, getattr(socket, option), value)

    def send(self, array: Any) -> None:
        self._move(self.connection.send, memoryview(array))

    def receive(self, into: Any) -> None:
        self._move(self.connection.recv_into, memoryview(into))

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
                continue
            if not moved:
                raise LinkError("the other end closed the link")
            rest = rest[moved:]


def connect(
    address: Address, token: bytes, rank: int, offer: bytes, tls: ssl.SSLContext | None, watch: Watch
) -> tuple[SocketLink, bytes]:
    """The link and the coordinator's one-byte answer. A follower that strangers have crowded out calls again."""
    deadline = None
    while True:
        with ExitStack() as unless_admitted:
            try:
                connection = unless_admitted.enter_context(socket.create_connection(address, _CALL_SECONDS))
                if tls:
                    # The first send shakes hands, and so waits under the watch until the coordinator's task starts.
                    connection = tls.wrap_socket(connection, do_handshake_on_connect=False)
                link, answer = SocketLink(unless_admitted.enter_context(connection), watch), bytearray(1)
                link.send(_HELLO.pack(token, rank, offer))
                link.receive(answer)
            except (OSError, LinkError) as error:
                watch()
                deadline = deadline or time.monotonic() + _CALLING_SECONDS
                if time.monotonic() > deadline:
                    raise UnreachableError(f"{address[0]} port {address[1]}: {error}") from error
            else:
                unless_admitted.pop_all()
                return link, bytes(answer)
        time.sleep(_POLL_SECONDS)


@dataclass
class Listener:
    """The coordinator's port. It is open only until the followers have joined."""

    host: str
    tls: ssl.SSLContext | None
    _port: socket.socket = field(init=False)

    def __post_init__(self) -> None:
        family = socket.AF_INET6 if ":" in self.host else socket.AF_INET
        self._port = socket.create_server((self.host, 0), family=family, backlog=socket.SOMAXCONN)
        self._port.setblocking(False)

    @property
    def port(self) -> int:
        return int(self._port.getsockname()[1])

    def close(self) -> None:
        self._port.close()

    def admit(self, token: bytes, followers: int, watch: Watch) -> list[tuple[SocketLink, bytes]]:
        """Each follower's link and offer, by rank. Nothing here blocks, so a silent caller delays nobody."""
        joined: dict[int, tuple[SocketLink, bytes]] = {}
        callers: dict[Any, bytes] = {}
        with selectors.DefaultSelector() as ready, self._port:
            ready.register(self._port, selectors.EVENT_READ)

            def dismiss(caller: socket.socket, keep: bool = False) -> None:
                ready.unregister(caller)
                del callers[caller]
                if not keep:
                    caller.close()

            try:
                while len(joined) < followers:
                    watch()
                    for key, _ in ready.select(_POLL_SECONDS):
                        caller: Any = key.fileobj
                        if caller is self._port and (caller := self._accept()):
                            ready.register(caller, selectors.EVENT_READ)
                            callers[caller] = b""
                        if caller not in callers:
                            continue
                        hello = _hear(caller, callers[caller])
                        if hello is None:
                            dismiss(caller)
                        elif len(hello) < _HELLO.size:
                            callers[caller] = hello
                        else:
                            shown, rank, offer = _HELLO.unpack(hello)
                            welcome = hmac.compare_digest(shown, token)
                            dismiss(caller, keep=welcome)
                            if welcome:
                                joined[rank] = SocketLink(caller, watch), offer
                    if len(callers) > followers + _MOST_STRANGERS:
                        dismiss(next(iter(callers)))
            except BaseException:
                for link, _ in joined.values():
                    link.close()
                raise
            finally:
                for caller in list(callers):
                    dismiss(caller)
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
