"""`tidemill up`: run the Prefect server, the cluster and the deployments until interrupted."""

from __future__ import annotations

import os
import sys
import tempfile
import time
from argparse import Namespace
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from datetime import datetime
from pathlib import Path

from tidemill.cluster.dask.embedded import EmbeddedCluster
from tidemill.cluster.scratch import scratch_folder
from tidemill.config.loading import load_config
from tidemill.config.settings import Config
from tidemill.errors import InputError, PassingError
from tidemill.terminal import show_table, tell
from tidemill_flows.services import clusters
from tidemill_flows.services.addresses import Cluster, Server, server_in_environment
from tidemill_flows.services.home import Endpoints, Home
from tidemill_flows.services.ports import listen
from tidemill_flows.services.server import EmbeddedServer

_PASSWORD = "PREFECT_SERVER_API_AUTH_STRING"
_WATCH_SECONDS = 0.25


def up(arguments: Namespace) -> int:
    configs, home = _load(arguments.configs), Home.of_user()
    requested = [config.cluster for config in configs.values() if not config.cluster.address]
    with suppress(KeyboardInterrupt), ExitStack() as stack:
        stack.enter_context(home.locked())
        server, embedded_server = server_in_environment(), None
        # Both ports are tried before anything slow begins.
        with ExitStack() as trial:
            if requested:
                held = trial.enter_context(listen(arguments.dashboard_port, "--dashboard-port"))
                dashboard_port = held.getsockname()[1]
            if server is None:
                password, listener = _password(home), listen(arguments.port, "--port")
                tell("Starting Prefect. Its first start takes about half a minute.")
                embedded_server = stack.enter_context(EmbeddedServer(home, listener, password))
                server = embedded_server.address
        server.choose()
        from tidemill_flows.orchestration.deployments import Deployments
        from tidemill_flows.orchestration.foreground import flush_logs, server_fault, ui_address
        from tidemill_flows.orchestration.forms import Forms
        from tidemill_flows.orchestration.schedules import schedule_of

        schedules = {path: schedule_of(config, path) for path, config in configs.items()}
        if not embedded_server and (fault := server_fault()):
            raise PassingError(f"{fault} Unset PREFECT_API_URL to have `tidemill up` start a server.")
        workers, shared = None, Cluster()
        if requested:
            workers = stack.enter_context(
                EmbeddedCluster(clusters.shared_settings(requested), dashboard_port)
            )
            shared = Cluster(workers.access, workers.dashboard_link)
        used = {
            path: clusters.find(each.cluster) if each.cluster.address else shared
            for path, each in configs.items()
        }
        if embedded_server:
            embedded_server.wait_until_ready()
        served = [
            (Forms(config.name, Path(path).absolute(), used[path], home, _log), schedules[path])
            for path, config in configs.items()
        ]
        # Prefect's runners each make a temporary folder, which a kill would leave for good.
        tempfile.tempdir = str(scratch_folder())
        stack.callback(flush_logs)
        deployments = stack.enter_context(Deployments(served, _log))
        deployments.wait_until_ready()
        stack.enter_context(home.publishing(Endpoints(server, shared)))
        stack.callback(tell, "Stopping.")
        _welcome(ui_address(), server, home, list(used.values()), deployments.overview(ui_address()))
        while True:
            time.sleep(_WATCH_SECONDS)
            if embedded_server:
                embedded_server.check()
            if workers and (count := home.requested_workers()) is not None:
                workers.scale(count)
    return 0


def _load(paths: Sequence[str]) -> dict[str, Config]:
    configs, owners = {path: load_config(path) for path in paths}, dict[str, str]()
    for path, config in configs.items():
        if (first := owners.setdefault(config.name, path)) != path:
            raise InputError(f"{first} and {path} are both named {config.name!r}. Give one another `name`.")
    return configs


def _password(home: Home) -> str:
    password = os.environ.get(_PASSWORD) or home.password()
    if not password.isascii():
        raise InputError(
            f"{_PASSWORD} has characters outside ASCII, which Prefect can't check. Choose another."
        )
    return password


def _welcome(
    ui: str, server: Server, home: Home, used: Sequence[Cluster], served: Sequence[tuple[str, str]]
) -> None:
    rows = [("Prefect UI", ui)]
    if server.password and os.environ.get(_PASSWORD):
        rows.append(("Password", f"as in {_PASSWORD}"))
    elif server.password:
        # Anything but a terminal may be a log that others read.
        rows.append(("Password", server.password if sys.stdout.isatty() else f"in {home.password_file}"))
    rows += [("Dask dashboard", link) for link in dict.fromkeys(each.dashboard for each in used) if link]
    show_table([*rows, *served])
    sys.stdout.flush()
    tell("Ready. Ctrl-C stops it all.")


def _log(line: str) -> None:
    tell(f"{datetime.now():%Y-%m-%d %H:%M:%S} {line}")
