"""The private folder in which `up` keeps its password, Prefect's history and, while it runs, its addresses.

Whether a process still lives is told by a lock on its file. The system frees that however the process ends,
so nothing here can go stale.
"""

from __future__ import annotations

import fcntl
import hashlib
import json
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import IO

from tidemill.cluster.access import Access
from tidemill.errors import InputError
from tidemill_flows.services.addresses import Cluster, Server


@dataclass(frozen=True)
class Endpoints:
    """Where the Prefect server and the cluster of a running `up` are."""

    server: Server
    cluster: Cluster


@dataclass(frozen=True)
class Home:
    path: Path

    @classmethod
    def of_user(cls) -> Home:
        return cls(Path(os.environ.get("TIDEMILL_HOME") or "~/.tidemill").expanduser().absolute())

    @property
    def password_file(self) -> Path:
        return self.path / "password"

    @property
    def server_log(self) -> Path:
        return self.path / "prefect.log"

    def folder(self, name: str = "") -> Path:
        try:
            self.path.mkdir(0o700, parents=True, exist_ok=True)
            (self.path / name).mkdir(0o700, exist_ok=True)
        except OSError as error:
            raise InputError(
                f"Can't use {error.filename}: {error.strerror}. Set TIDEMILL_HOME elsewhere."
            ) from None
        return self.path / name

    def password(self) -> str:
        """Made once, so that a browser stays logged in from one start to the next."""
        if kept := self.password_file.exists() and self.password_file.read_text().strip():
            return kept
        password = f"tidemill:{secrets.token_urlsafe(18)}"
        self._write(self.password_file.name, password + "\n").close()
        return password

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Two servers must not share one history."""
        with (self.folder() / "up.lock").open("w") as file:
            if not try_lock(file):
                there = f", with Prefect at {found.server.api_url}" if (found := self.endpoints()) else ""
                raise InputError(
                    f"Tidemill is already up in {self.path}{there}. Stop it and name all configs in one "
                    "`tidemill up`, or give this one another TIDEMILL_HOME and other ports."
                )
            self._take_request()
            yield

    @contextmanager
    def publishing(self, endpoints: Endpoints) -> Iterator[None]:
        with self._write("up.json", json.dumps(asdict(endpoints))):
            try:
                yield
            finally:
                (self.path / "up.json").unlink(missing_ok=True)

    def endpoints(self) -> Endpoints | None:
        """None unless `up` is running."""
        try:
            with (self.path / "up.json").open() as file:
                if try_lock(file, fcntl.LOCK_SH):
                    return None
                record = json.load(file)
        except OSError:
            return None
        access = record["cluster"]["access"]
        return Endpoints(
            Server(**record["server"]), Cluster(access and Access(**access), record["cluster"]["dashboard"])
        )

    def request_workers(self, count: int) -> None:
        self._write("workers", str(count)).close()

    def requested_workers(self) -> int | None:
        """The count that `tidemill scale` has asked for since the last call."""
        return int(text) if (text := self._take_request()).isdecimal() else None

    def lock_file(self, location: str) -> IO[str]:
        """Whoever has this file locked is writing to that store or file, and may leave a note in it."""
        name = hashlib.sha256(
            os.fsencode(os.path.realpath(location) if location.startswith("/") else location)
        ).hexdigest()
        return (self.folder("locks") / name[:16]).open("a+", encoding="utf-8")

    def _take_request(self) -> str:
        try:
            return (self.path / "workers").replace(self.path / "workers.taken").read_text()
        except FileNotFoundError:
            return ""

    def _write(self, name: str, text: str) -> IO[str]:
        """A file for its owner alone, which appears whole, and is locked until it is closed."""
        draft = self.folder() / f".{secrets.token_hex(8)}.part"
        file = os.fdopen(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "w")
        try_lock(file)
        file.write(text)
        file.flush()
        draft.replace(self.path / name)
        return file


def try_lock(file: IO[str], kind: int = fcntl.LOCK_EX) -> bool:
    try:
        fcntl.flock(file, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
