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
        except (OSError, AttributeError, RuntimeError) as error:
            raise PassingError("Lost the Dask scheduler. Run again to resume once it is back.") from error
        now, workers = time.monotonic(), cluster["workers"]
        self._beats = {address: beat for address, beat in self._beats.items() if address in workers}
        for address in sorted(workers):
            heard = workers[address]["last_seen"]
            if address not in self._beats or self._beats[address][0] != heard:
                self._beats[address] = heard, now
        return [
            address
            for address, (_, seen) in self._beats.items()
            if now - seen < FROZEN_SECONDS and workers[address]["status"] in ("running", "paused")
        ]

    def usable(self) -> list[str]:
        """The living workers that are not on the bench; or all of them, if all are."""
        alive, now = self.alive(), time.monotonic()
        return [address for address in alive if self._benched.get(address, 0) < now] or alive

    def bench(self, address: str) -> None:
        self._benched[address] = time.monotonic() + _BENCH_SECONDS
