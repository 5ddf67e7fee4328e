"""Which of a cluster's workers can be given work now."""

from __future__ import annotations

import time
from typing import Any

from distributed import Client

from tidemill.errors import PassingError

# Dask itself takes five minutes to give up on a worker that has stopped answering.
FROZEN_SECONDS = 15
_BENCH_SECONDS = 300
_ANSWER_SECONDS = 60
NO_SCHEDULER = OSError, AttributeError, RuntimeError
"""What a call to a lost scheduler raises, by how far the client has got with closing."""


class Roster:
    def __init__(self, client: Client) -> None:
        self._client = client
        # Each worker's latest heartbeat, and when by our own clock we first saw it.
        self._beats: dict[str, tuple[float, float]] = {}
        self._benched: dict[str, float] = {}

    def alive(self) -> list[str]:
        """The workers that answer, longest known first, so that each tends to keep its shards."""
        try:
            # Client.scheduler_info would answer from its cache if the scheduler were gone.
            scheduler: Any = self._client.scheduler
            cluster = self._client.sync(scheduler.identity, n_workers=-1, callback_timeout=_ANSWER_SECONDS)
        except NO_SCHEDULER as error:
            raise PassingError("Lost the Dask scheduler. Run again to resume once it is back.") from error
        now, workers = time.monotonic(), cluster["workers"]
        self._beats = {address: beat for address, beat in self._beats.items() if address in workers}
        for address in sorted(workers):
            # A worker that Dask has paused for lack of memory starts no task, so it is as good as frozen.
            heard = workers[address]["last_seen"] if workers[address]["status"] == "running" else 0.0
            if address not in self._beats or self._beats[address][0] != heard:
                self._beats[address] = heard, now
        return [
            address
            for address, (_, seen) in self._beats.items()
            if now - seen < FROZEN_SECONDS and workers[address]["status"] in ("running", "paused")
        ]

    def preferred(self, workers: list[str]) -> list[str]:
        """Those that are not on the bench; or all, if all are."""
        now = time.monotonic()
        return [address for address in workers if self._benched.get(address, 0) < now] or workers

    def bench(self, address: str) -> None:
        self._benched[address] = time.monotonic() + _BENCH_SECONDS
