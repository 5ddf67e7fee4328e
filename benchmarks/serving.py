"""`tidemill serve` beside an empty FastAPI route: `python -m benchmarks.serving`. It needs two cores.

Each server has one core, and this process, on the other, keeps eight connections busy with one record each. Then the
live version changes twenty times under that load, and each answer is compared with the version that it names.
"""

import json
import os
import re
import selectors
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np

import tidemill
from benchmarks.figures import against, print_table
from benchmarks.predictions import table, trained
from benchmarks.project import COMMAND, TWO_CORES
from tidemill.config.loading import find_store
from tidemill.pipeline import lifecycle
from tidemill.store import open_store
from tidemill.versions.ledger import Ledger

CONNECTIONS, TURNS, SECONDS, CHANGES = 8, 5, 1.0, 20
EMPTY = """
import sys
from fastapi import FastAPI
from tidemill_flows.serving.server import open_port, run, url_of

app = FastAPI()

@app.post("/predict")
async def predict():
    return {}

listener = open_port("127.0.0.1", 0, None)
print(f"{url_of(listener)}/predict", file=sys.stderr, flush=True)
run(app, listener)
"""


@contextmanager
def server(*command: object) -> Iterator[int]:
    """Its port."""
    with subprocess.Popen(
        list(map(str, command)),
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: os.sched_setaffinity(0, TWO_CORES[:1]),
    ) as process:
        try:
            yield next(
                int(found[1]) for line in process.stderr if (found := re.search(r":(\d+)/predict", line))
            )
        finally:
            process.terminate()


def load(port: int, body: bytes, answers: Counter[bytes], goes_on: Callable[[], bool]) -> None:
    """Count each distinct answer. Plain sockets, since a library's client would be slower than either server."""
    request = b"POST /predict HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n%s" % (len(body), body)
    with ExitStack() as held, selectors.DefaultSelector() as selector:
        for _ in range(CONNECTIONS):
            connection = held.enter_context(socket.create_connection(("127.0.0.1", port)))
            connection.sendall(request)
            selector.register(connection, selectors.EVENT_READ, bytearray())
        while selector.get_map():
            for key, _ in selector.select():
                if not (received := key.fileobj.recv(65536)):
                    raise SystemExit("The server closed a connection.")
                key.data.extend(received)
                head, _, content = key.data.partition(b"\r\n\r\n")
                if content and len(content) == int(re.search(rb"content-length: (\d+)", head)[1]):
                    answers[bytes(head[9:12] + content)] += 1
                    key.data.clear()
                    if goes_on():
                        key.fileobj.sendall(request)
                    else:
                        selector.unregister(key.fileobj)


def rate(port: int, body: bytes) -> float:
    answers, started = Counter(), time.perf_counter()
    load(port, body, answers, lambda: time.perf_counter() < started + SECONDS)
    return sum(n for answer, n in answers.items() if answer.startswith(b"200")) / (
        time.perf_counter() - started
    )


def under_changes(port: int, config: Path, record: dict, body: bytes) -> tuple[int, int]:
    """The requests, and those that failed or weren't answered as their version does."""
    answers: Counter[bytes] = Counter()

    def served(version: int) -> int:
        return sum(n for answer, n in dict(answers).items() if b'"version":%d' % version in answer)

    def change() -> None:
        for make_live, version in [(lifecycle.rollback, 1), (lifecycle.promote, 2)] * (CHANGES // 2):
            make_live(Ledger(open_store(find_store(config))), version)
            before, deadline = served(version), time.monotonic() + 60
            while served(version) < before + 2 * CONNECTIONS:
                if time.monotonic() > deadline:
                    raise SystemExit(f"Version {version} was never served.")
                time.sleep(0.02)

    with ThreadPoolExecutor(1) as thread:
        changing = thread.submit(change)
        load(port, body, answers, lambda: not changing.done())
        changing.result()

    def is_right(answer: dict) -> bool:
        expected = tidemill.load(config, answer["version"]).predict_proba(record)
        return np.allclose(answer["probabilities"], expected, rtol=0, atol=1e-5)

    right = sum(
        n for each, n in answers.items() if each.startswith(b"200") and is_right(json.loads(each[3:]))
    )
    return answers.total(), answers.total() - right


def main() -> None:
    os.sched_setaffinity(0, TWO_CORES[1:])
    record = table(2, True)[0].to_dict("records")[1]
    body = json.dumps({"rows": [record]}).encode()
    with tempfile.TemporaryDirectory() as folder:
        for epochs in (1, 2):
            config = trained(Path(folder), True, epochs)
        lifecycle.promote(Ledger(open_store(find_store(config))), 2)
        with (
            server(*COMMAND, "serve", config, "--port=0") as ours,
            server(sys.executable, "-c", EMPTY) as empty,
        ):
            turns = [(rate(ours, body), rate(empty, body)) for _ in range(1 + TURNS)][1:]
            requests, failed = under_changes(ours, config, record, body)
    served, bare = map(statistics.median, zip(*turns, strict=True))
    print_table(
        "Serving",
        (
            "Requests a second",
            "An empty route",
            "Ratio",
            f"Requests during {CHANGES} changes",
            "Failed or wrong",
        ),
        [(f"{served:,.0f}", f"{bare:,.0f}", against(served / bare, 0.5), f"{requests:,}", failed)],
    )


if __name__ == "__main__":
    main()
