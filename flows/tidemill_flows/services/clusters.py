"""The Dask clusters behind `up`: one embedded cluster for all configs that name none, and those that are named."""

from __future__ import annotations

import time
from collections.abc import Sequence

from tidemill.cluster.access import Access
from tidemill.cluster.dask.connection import connect
from tidemill.cluster.dask.membership import Membership
from tidemill.config.cluster import ClusterConfig
from tidemill.errors import PassingError
from tidemill_flows.services.addresses import Cluster

_RESIZE_SECONDS = 300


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


def wait_for_workers(access: Access, count: int) -> None:
    deadline = time.monotonic() + _RESIZE_SECONDS
    with connect(ClusterConfig(), access) as client:
        membership = Membership(client)
        while (alive := len(membership.alive())) != count:
            if time.monotonic() > deadline:
                raise PassingError(
                    f"There are still {alive} workers, not {count}. See what `tidemill up` prints."
                )
            time.sleep(0.2)
