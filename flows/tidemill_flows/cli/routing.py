"""The choice between a flow run and a direct run, for the commands that can be either."""

from __future__ import annotations

from argparse import Namespace

from tidemill.config.settings import Config
from tidemill_flows.cli.inputs import overrides
from tidemill_flows.cli.terminal import tell
from tidemill_flows.services.addresses import Cluster
from tidemill_flows.services.discovery import discover


def route(config: Config, arguments: Namespace) -> tuple[bool, Cluster]:
    """Whether Prefect is ready for a flow run, and the cluster to use. A server that is down stops no training."""
    own_workers = bool({"cluster.workers", "cluster.device"} & overrides(arguments).keys())
    server, cluster = discover(config, own_workers)
    if server is None:
        return False, cluster
    server.choose()
    from tidemill_flows.orchestration.foreground import server_fault

    if fault := server_fault():
        tell(f"{fault} Going on without it.")
    return not fault, cluster
