"""Where the Prefect server and the Dask cluster are."""

from __future__ import annotations

import os
import tomllib
from dataclasses import dataclass, field
from pathlib import Path

from tidemill.cluster.access import Access

LOOPBACK = "127.0.0.1"


@dataclass(frozen=True)
class Server:
    """A Prefect server. One without a `password` is somebody else's, and Prefect's settings say how to get in."""

    api_url: str
    password: str | None = field(default=None, repr=False)

    def choose(self) -> None:
        """Point Prefect at this server. It reads its settings once, so this comes before importing it."""
        os.environ |= {"PREFECT_API_URL": self.api_url, "DO_NOT_TRACK": "1"}
        # Tidemill words what happens itself. The run's page still gets Prefect's lines.
        os.environ.setdefault("PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL", "CRITICAL")
        if self.password:
            # A proxy has no business with our password, and couldn't reach loopback anyway.
            exempt = os.environ.get("no_proxy") or os.environ.get("NO_PROXY")
            os.environ |= {
                "PREFECT_API_AUTH_STRING": self.password,
                "PREFECT_UI_URL": self.api_url.removesuffix("/api"),
                "no_proxy": f"{exempt},{LOOPBACK}" if exempt else LOOPBACK,
            }


@dataclass(frozen=True)
class Cluster:
    """The Dask cluster for a run: an embedded one that is already up or, without `access`, its config's."""

    access: Access | None = None
    dashboard: str | None = None


def server_in_environment() -> Server | None:
    url = os.environ.get("PREFECT_API_URL")
    return Server(url.rstrip("/")) if url else None


def server_in_profile() -> Server | None:
    """What `prefect config set` left. Asking Prefect would cost each direct run the seconds of its import."""
    home = Path(os.environ.get("PREFECT_HOME", "~/.prefect")).expanduser()
    try:
        settings = tomllib.loads(
            Path(os.environ.get("PREFECT_PROFILES_PATH", home / "profiles.toml")).read_text()
        )
        return Server(
            settings["profiles"][os.environ.get("PREFECT_PROFILE") or settings["active"]]["PREFECT_API_URL"]
        )
    except (OSError, ValueError, KeyError):
        return None
