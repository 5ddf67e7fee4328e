"""The embedded Prefect server: a process of its own, on loopback, behind a password."""

from __future__ import annotations

import os
import socket
import subprocess
import sys
import time
from contextlib import suppress
from http.client import HTTPConnection, HTTPException
from typing import Self

from tidemill.errors import TidemillError
from tidemill_flows.services.addresses import LOOPBACK, Server
from tidemill_flows.services.home import Home

_START_SECONDS = 600
_STOP_SECONDS = 10
_SETTINGS = {
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "DO_NOT_TRACK": "1",
    "PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT": "false",
    # Relative, so that the UI also works through an SSH tunnel to another port.
    "PREFECT_SERVER_UI_API_URL": "/api",
    # The next three ticks are listed, where Prefect would list an hour's worth.
    "PREFECT_SERVER_SERVICES_SCHEDULER_MIN_SCHEDULED_TIME": "PT1M",
    "PREFECT_SERVER_SERVICES_SCHEDULER_LOOP_SECONDS": "10",
    # It would fail a run whose pause has timed out, though the UI promises to resume it. `up` does that.
    "PREFECT_SERVER_SERVICES_PAUSE_EXPIRATIONS_ENABLED": "false",
}


class EmbeddedServer:
    """Starts the server's process. It boots in the background, so that the cluster can start meanwhile."""

    def __init__(self, home: Home, listener: socket.socket, password: str) -> None:
        self._log, self._port = home.server_log, listener.getsockname()[1]
        origin = f"http://{LOOPBACK}:{self._port}"
        self.address = Server(f"{origin}/api", password)
        folder = home.folder("prefect")
        settings = {
            "PREFECT_HOME": str(folder),
            "PREFECT_API_URL": self.address.api_url,
            "PREFECT_SERVER_API_AUTH_STRING": password,
            "PREFECT_SERVER_API_CORS_ALLOWED_ORIGINS": origin,
            # Prefect would copy its pages into site-packages, which may be read-only.
            "PREFECT_SERVER_UI_STATIC_DIRECTORY": str(folder / "ui"),
        }
        with listener, self._log.open("w") as log:
            self._process = subprocess.Popen(
                [sys.executable, "-m", f"{__name__}_process", str(listener.fileno())],
                cwd=folder,
                env={**os.environ, **_SETTINGS, **settings},
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                pass_fds=[listener.fileno()],
                # Ctrl-C mustn't reach it before the runs have reported how they ended.
                start_new_session=True,
            )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        try:
            with suppress(subprocess.TimeoutExpired):
                self._process.communicate(timeout=_STOP_SECONDS)
        finally:
            self._process.kill()
            self._process.wait()

    def wait_until_ready(self) -> None:
        deadline = time.monotonic() + _START_SECONDS
        while not self._answers():
            self.check()
            if time.monotonic() > deadline:
                raise TidemillError(
                    f"The Prefect server didn't start in {_START_SECONDS} s. See {self._log}."
                )
            time.sleep(0.2)

    def check(self) -> None:
        if self._process.poll() is not None:
            raise TidemillError(f"The Prefect server has stopped. See {self._log}.")

    def _answers(self) -> bool:
        connection = HTTPConnection(LOOPBACK, self._port, timeout=5)
        try:
            connection.request("GET", "/api/health")
            return connection.getresponse().status == 200
        except (OSError, HTTPException):
            return False
        finally:
            connection.close()
