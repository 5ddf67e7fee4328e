"""Whether a command runs as a Prefect flow run, and on which server and cluster."""

from __future__ import annotations

from tidemill.config.settings import Config
from tidemill_flows.services.addresses import Cluster, Server, server_in_environment, server_in_profile
from tidemill_flows.services.home import Home


def discover(config: Config, own_workers: bool) -> tuple[Server | None, Cluster]:
    """The Prefect server and the cluster to use. No server means a direct run; `own_workers` passes over `up`'s."""
    named, endpoints = server_in_environment(), Home.of_user().endpoints()
    if endpoints is None:
        return named or server_in_profile(), Cluster()
    # `up` knows the password of its own server.
    server = named if named and named.api_url != endpoints.server.api_url else endpoints.server
    return server, Cluster() if own_workers or config.cluster.address else endpoints.cluster
