"""Which of a cluster's workers can be given work now, and how many of them the running jobs can use."""

import time
import uuid

from distributed import Client, Future

from tidemill.cluster.dask.internals import heartbeats

# Dask itself takes five minutes to give up on a worker that has stopped answering.
FROZEN_SECONDS = 15
_AVOID_SECONDS = 300
_DEMAND = "demand-"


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


def announce_demand(client: Client, store: str, workers: int) -> Future[int]:
    """Let other clients know how many workers a run can use. It is an empty task's key, so it dies with the run."""
    demand: Future[int] = client.submit(int, key=(f"{_DEMAND}{uuid.uuid4().hex}", store, workers))
    return demand


def demands(client: Client) -> dict[str, int]:
    """For each store that is being trained on this cluster, how many workers its run can use."""
    keys = (key for key in client.who_has() if isinstance(key, tuple) and str(key[0]).startswith(_DEMAND))
    return {store: workers for _, store, workers in keys}
