"""The Dask clusters behind `up`: one embedded cluster for all configs that name none, and those that are named."""

from __future__ import annotations

import os
import time
from collections.abc import Sequence

from tidemill.cluster.access import Access
from tidemill.cluster.dask.connection import connect
from tidemill.cluster.dask.membership import Membership, demands
from tidemill.config.cluster import ClusterConfig
from tidemill.errors import InputError, PassingError
from tidemill_flows.services.addresses import Cluster
from tidemill_flows.services.home import Home

_RESIZE_SECONDS = 300
# Each worker is a process with its own memory, so a slip of the finger could take the machine down.
_MOST_PER_CORE = 4


def shared_settings(requested: Sequence[ClusterConfig]) -> ClusterConfig:
    """As many workers as any config asks for, and GPUs unless all decline them."""
    devices = {each.device for each in requested}
    return ClusterConfig(
        workers=max(each.workers or 0 for each in requested) or None,
        device="cuda" if "cuda" in devices else "auto" if "auto" in devices else "cpu",
    )


def find(settings: ClusterConfig) -> Cluster:
    """Check that a configured cluster answers, and get the link to its dashboard."""
    with connect(settings) as client:
        return Cluster(None, client.dashboard_link)


def resize(home: Home, count: int) -> str:
    """Give the embedded cluster of a running `up` so many workers. Returns what the command or the flow says."""
    endpoints, cores = home.endpoints(), os.cpu_count() or 1
    if endpoints is None:
        raise InputError(
            f"No `tidemill up` is running in {home.path}. For one run, use `train --workers {count}`."
        )
    if endpoints.cluster.access is None:
        raise InputError(
            "`tidemill up` has no cluster of its own. Add workers to the one at cluster.address."
        )
    if count > _MOST_PER_CORE * cores:
        raise InputError(
            f"{count} workers are too many for {cores} cores. The most is {_MOST_PER_CORE * cores}."
        )
    home.request_workers(count)
    return wait_for_workers(endpoints.cluster.access, count)


def wait_for_workers(access: Access, count: int) -> str:
    """Returns what to tell the user: the count, and how many of those each running job can use."""
    deadline = time.monotonic() + _RESIZE_SECONDS
    with connect(ClusterConfig(), access) as client:
        membership = Membership(client)
        while (alive := len(membership.alive())) != count:
            if time.monotonic() > deadline:
                raise PassingError(
                    f"There are still {alive} workers, not {count}. See what `tidemill up` prints."
                )
            time.sleep(0.2)
        lines = [f"The cluster has {count} worker{'s' * (count != 1)}."]
        for store, most in sorted(demands(client).items()):
            advice = " To use more, raise training.shards for the next run." * (most < count)
            lines.append(f"The running job on {store} can use up to {most}, one for each shard.{advice}")
    return "\n".join(lines)
