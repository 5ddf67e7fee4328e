"""A stranger on the coordinator's port, silent or noisy, can't join, stall or crash a leg."""

import socket
import ssl
import struct
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress

import numpy as np
import pytest
from distributed import Security

from tests.cluster.faults import JOB
from tidemill.cluster.dask import worker
from tidemill.cluster.transport import sockets
from tidemill.cluster.transport.sockets import TOKEN_BYTES, Listener, UnreachableError, connect
from tidemill.training.rank import LinkError

TOKEN = bytes(range(TOKEN_BYTES, 0, -1))
NOISES = [b"", b"x", b"GET / HTTP/1.1\r\n\r\n", bytes(TOKEN_BYTES + 4), bytes(range(250)) * 20, TOKEN[:-1]]


def never_cancelled():
    pass


def contexts(keys):
    if keys is None:
        return None, None
    return keys.get_listen_args("worker")["ssl_context"], keys.get_connection_args("worker")["ssl_context"]


def crowd(address, count):
    """Callers that stay, each after its noise; and one that resets its connection."""
    with socket.create_connection(address) as rude:
        rude.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    callers = [socket.create_connection(address) for _ in range(count)]
    for index, caller in enumerate(callers):
        with suppress(OSError):
            caller.sendall(NOISES[index % len(NOISES)])
    return callers


def hears(caller):
    with caller, suppress(ConnectionResetError):
        return caller.recv(100)
    return b""


@pytest.fixture(scope="module")
def keys():
    return Security.temporary()


@pytest.mark.parametrize("tls", [False, True])
def test_children_get_through_a_crowd_of_strangers_who_learn_nothing(keys, tls):
    serving, calling = contexts(keys if tls else None)
    with closing(Listener("127.0.0.1", serving)) as listener, ThreadPoolExecutor() as threads:
        address = "127.0.0.1", listener.port
        strangers = crowd(address, 300)
        calls = [threads.submit(connect, address, TOKEN, rank, calling, never_cancelled) for rank in (2, 1)]
        with ExitStack() as links:
            for rank, link in enumerate(listener.admit(TOKEN, 2, never_cancelled), 1):
                links.callback(link.close)
                link.send(np.full(1000, rank, np.float32))
            for rank, call in zip((2, 1), calls, strict=True):
                link = call.result()
                links.callback(link.close)
                link.receive(received := np.empty(1000, np.float32))
                assert (received == rank).all()
                assert isinstance(link.connection, ssl.SSLSocket) == tls
        # At most a TLS alert.
        assert max(len(hears(caller)) for caller in strangers) <= 7 * tls
        with pytest.raises(ConnectionRefusedError):
            socket.create_connection(address)


@pytest.mark.parametrize("lacking", ["token", "certificate", "tls"])
def test_it_takes_both_the_token_and_the_clusters_certificate_to_join(keys, lacking, monkeypatch):
    monkeypatch.setattr(sockets, "_CALLING_SECONDS", 0)
    serving, calling = contexts(keys)
    foreign = Security.temporary()
    foreign.tls_ca_file = keys.tls_ca_file
    token, calling = {
        "token": (TOKEN[::-1], calling),
        "certificate": (TOKEN, contexts(foreign)[1]),
        "tls": (TOKEN, None),
    }[lacking]
    with closing(Listener("127.0.0.1", serving)) as listener, ThreadPoolExecutor() as threads:
        call = threads.submit(connect, ("127.0.0.1", listener.port), token, 1, calling, never_cancelled)

        def until_the_caller_gives_up():
            if call.done():
                raise LinkError("nobody joined")

        with pytest.raises(LinkError, match="nobody joined"):
            listener.admit(TOKEN, 1, until_the_caller_gives_up)
        assert isinstance(call.exception(), UnreachableError)


class Besieged(Listener):
    strangers = ()

    def __init__(self, host, tls):
        super().__init__(host, tls)
        Besieged.strangers = crowd((host, self.port), 200)


def besiege():
    worker.Listener = Besieged


def lift_siege():
    worker.Listener = Listener
    return len([hears(caller) for caller in Besieged.strangers])


def test_a_run_among_strangers_needs_no_recovery_and_gives_the_same_weights(job, client, undisturbed):
    client.run(besiege)
    try:
        outcome = job.train(JOB)
    finally:
        strangers = client.run(lift_siege)
    assert sum(strangers.values()) == 200
    assert (outcome.weights_sha256, outcome.recoveries, outcome.workers) == (undisturbed, 0, 3)
