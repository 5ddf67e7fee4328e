"""Which of a cluster's workers can be given work now."""

import time

from distributed import Client

from tidemill.cluster.dask.internals import heartbeats

# Dask itself takes five minutes to give up on a worker that has stopped answering.
FROZEN_SECONDS = 15
_AVOID_SECONDS = 300


class Membership:
    def __init__(self, client: Client) -> None:
        self._client = client
        # Each worker's latest heartbeat, and when by our own clock we first saw it.
        self._beats: dict[str, tuple[float, float]] = {}
        self._avoided: dict[str, float] = {}

    def alive(self) -> list[str]:
        """The workers that answer, longest known first, so that each tends to keep its shards."""
        latest, now = heartbeats(self._client), time.monotonic()
        self._beats = {address: beat for address, beat in self._beats.items() if address in latest}
        for address, heard in latest.items():
            if address not in self._beats or self._beats[address][0] != heard:
                self._beats[address] = heard, now
        return [address for address, (_, seen) in self._beats.items() if now - seen < FROZEN_SECONDS]

    def avoid(self, address: str) -> None:
        """Give a worker no work for a few minutes, unless there is no other."""
        self._avoided[address] = time.monotonic() + _AVOID_SECONDS

    def preferred(self, workers: list[str]) -> list[str]:
        return [address for address in workers if self._avoided.get(address, 0) < time.monotonic()] or workers
