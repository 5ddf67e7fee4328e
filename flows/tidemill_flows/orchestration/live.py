"""The one page that says what is live now: an artifact that is rewritten in place, so that its address lasts."""

from __future__ import annotations

import threading
from contextlib import suppress
from pathlib import Path
from uuid import UUID

import httpx
from prefect import get_client

from tidemill.config.loading import load_config
from tidemill.store import open_store
from tidemill.store.notices import read_notices
from tidemill.versions.ledger import Ledger
from tidemill_flows.orchestration.artifacts import Artifacts
from tidemill_flows.report import status

_LOOK_SECONDS = 10


class LivePage:
    def __init__(self, name: str) -> None:
        self._artifacts = Artifacts(get_client(sync_client=True), name)

    def artifact(self) -> UUID:
        found = self._artifacts.newest("live")
        return found.id if found else self._artifacts.create("live", "Reading the store.", None)

    def show(self, ledger: Ledger) -> None:
        self._write(status.as_artifact(ledger))

    def follow(self, config: Path, stop: threading.Event) -> None:
        """Keep up with the store, which commands and other machines change too."""
        shown: object = None
        settled: object = None
        while not stop.is_set():
            with suppress(httpx.HTTPError):
                try:
                    store = open_store(load_config(config).store)
                    seen = store.location, store.list("log"), read_notices(store)
                    if seen != shown:
                        self.show(Ledger(store))
                        shown = seen
                    elif seen != settled:
                        # By now, a run that made the change has added its own report.
                        settled = seen
                        with suppress(Exception):
                            self._renew_report(Ledger(store))
                except Exception as error:
                    # The page must not go on naming a version that it can't vouch for.
                    if str(error) != shown:
                        self._write(status.unreadable(error))
                        shown = str(error)
            stop.wait(_LOOK_SECONDS)

    def _write(self, markdown: str) -> None:
        self._artifacts.update(self.artifact(), markdown, "What is live now")

    def _renew_report(self, ledger: Ledger) -> None:
        reported = ledger.versions.get(self._artifacts.reported_version() or 0)
        if ledger.live and reported and reported.outcome == "promoted" and reported.number != ledger.live:
            self._artifacts.add_report(ledger, ledger.live)
