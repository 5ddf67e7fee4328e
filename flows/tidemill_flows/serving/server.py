"""Listening, and running the service until it is told to stop."""

import socket
from contextlib import suppress
from ipaddress import ip_address

import uvicorn
from fastapi import FastAPI

from tidemill.errors import InputError
from tidemill_flows.services.ports import listen

# Longer than load balancers keep a connection idle, or they would send requests down one that is being closed.
_IDLE_SECONDS = 75
_GRACE_SECONDS = 20


def open_port(host: str, port: int, token: str | None) -> socket.socket:
    try:
        addresses = [str(each[4][0]) for each in socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)]
    except (OSError, UnicodeError):
        raise InputError(f"--host is {host!r}, which is no address. Give one of this machine's.") from None
    address = min(map(ip_address, addresses), key=lambda each: each.version)
    if not (address.is_loopback or token):
        raise InputError(
            f"Other machines could reach {host}. Set TIDEMILL_TOKEN to a long random text, "
            "which clients then send as `Authorization: Bearer TOKEN`."
        )
    listener = listen(port, "--port", str(address))
    # Connections inherit this. Without it, each answer's body would wait 40 ms for its head to be acknowledged.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def url_of(listener: socket.socket) -> str:
    host, port, *_ = listener.getsockname()
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def run(app: FastAPI, listener: socket.socket) -> None:
    """Until Ctrl-C or SIGTERM, after which the requests under way are still answered."""
    config = uvicorn.Config(
        app,
        log_level="warning",
        access_log=False,
        proxy_headers=False,
        timeout_keep_alive=_IDLE_SECONDS,
        timeout_graceful_shutdown=_GRACE_SECONDS,
    )
    with suppress(KeyboardInterrupt):
        uvicorn.Server(config).run([listener])
