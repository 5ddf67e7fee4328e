"""The flows of one config. Their parameters are the fields of the run forms in the Prefect UI.

A config can name code to run, and the cluster's key lets anyone run code, so neither is a parameter: they reach
a run's process through a pipe, with the flow, and Prefect's database never holds them.
"""

import multiprocessing
import os
import signal
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, TypeAlias

import httpx
from prefect import State
from prefect.states import Cancelled
from pydantic import Field, WithJsonSchema
from pydantic.json_schema import SkipJsonSchema

from tidemill.config.loading import load_config
from tidemill.config.locations import absolute
from tidemill.config.settings import Config
from tidemill.errors import InputError, TidemillError
from tidemill.pipeline.ingesting.places import require_files
from tidemill.progress import Progress
from tidemill.store import open_store
from tidemill.versions.ledger import Ledger
from tidemill_flows.orchestration import backlog, operations
from tidemill_flows.orchestration.destinations import destination
from tidemill_flows.orchestration.live import LivePage
from tidemill_flows.orchestration.page import RunPage
from tidemill_flows.orchestration.performing import Operation, perform
from tidemill_flows.orchestration.states import RunResult
from tidemill_flows.services.addresses import Cluster
from tidemill_flows.services.home import Home

RETRY_PAUSES = (5, 30, 120)

# With a plain `int | None`, the form would ask the user to choose between a number and "null".
Blank: TypeAlias = SkipJsonSchema[None]
Count = Annotated[int, Field(ge=1)]
Rate = Annotated[float, Field(gt=0)]
# The form sends a row that was left blank as null. Without `items`, it shows each row as a plain text field.
Rows = Annotated[
    list[str | None], WithJsonSchema({"type": "array", "unevaluatedItems": {"type": ["string", "null"]}})
]


@dataclass(frozen=True)
class Forms:
    """Each public method is a flow. The config is read afresh for each run, and `tell` gets a line on its end."""

    name: str
    path: Path
    cluster: Cluster
    home: Home
    tell: Callable[[str], None]

    def train(
        self,
        files: Rows | Blank = None,
        epochs: Count | Blank = None,
        learning_rate: Rate | Blank = None,
        fresh: bool = False,
    ) -> State[None]:
        """Ingest what is new, and train on it from the live version.

        Args:
            files: Files, folders, globs or URLs, relative to the config. Left empty, the config's data.train.
            epochs: Passes over the new rows. Left empty, as in the config.
            learning_rate: The rate at its peak. Left empty, as in the config.
            fresh: Train from scratch on all stored rows, even if nothing is new.
        """

        def operation(page: RunPage) -> RunResult:
            run = page.run
            if (
                run.auto_scheduled
                and run.deployment_id
                and backlog.has_paused_run(page.client, run.deployment_id)
            ):
                # This tick would take up that run's checkpoint, and so undo the pause.
                return RunResult(Cancelled(name="Skipped", message="Another run is paused."))
            config = self._config(files, {"training.epochs": epochs, "training.learning_rate": learning_rate})
            return operations.train(config, fresh, self.cluster, self.home, page)

        return self._change("train", operation)

    def ingest(self, files: Rows | Blank = None) -> State[None]:
        """Store what is new, without training.

        Args:
            files: Files, folders, globs or URLs, relative to the config. Left empty, the config's data.train.
        """
        return self._change(
            "ingest", lambda page: operations.ingest(self._config(files), (), self.cluster, page)
        )

    def predict(
        self,
        file: Annotated[str, Field(min_length=1)],
        output: str | Blank = None,
        version: Count | Blank = None,
    ) -> State[None]:
        """Write a version's predictions for a file.

        Args:
            file: A file, folder, glob or URL, relative to the config.
            output: A name like a.csv or a.parquet, in `predictions` beside the config. Left empty, the file's.
            version: Left empty, the live one.
        """

        def operation(page: RunPage) -> RunResult:
            if not file.strip():
                raise InputError("The field File is blank. Name the file to predict for.")
            source, folder = self._located(file), self.path.parent / "predictions"
            with destination(folder, source, (output or "").strip(), self.home, page) as path:
                return operations.predict(self._config(), source, path, version, self.cluster, page)

        return self._perform("predict", operation)

    def rollback(self, version: Count | Blank = None) -> State[None]:
        """Make an earlier version live, and hold aside the files learned since.

        Args:
            version: Left empty, the one that the live version came after.
        """
        return self._change("rollback", lambda page: operations.rollback(self._config(), version, page))

    def promote(self, version: Count) -> State[None]:
        """Make any version live, also one that the gate has rejected.

        Args:
            version: Its number.
        """
        return self._change("promote", lambda page: operations.promote(self._config(), version, page))

    def retry(self, files: Rows | Blank = None) -> State[None]:
        """Let the next training learn files that are held aside.

        Args:
            files: Their names, or their paths relative to the config. Left empty, all that are held.
        """
        named = [self._located(file) if "/" in file else file for file in _filled(files)]
        return self._change("retry", lambda page: operations.retry(self._config(), named, page))

    def scale(self, workers: Annotated[int, Field(ge=0)]) -> State[None]:
        """Change the number of workers, also in the middle of a run.

        Args:
            workers: How many the cluster is to have, until `tidemill up` stops. All its configs share them.
        """
        return self._perform("scale", lambda page: operations.scale(workers, self.cluster, self.home, page))

    def _change(self, kind: str, operation: Operation) -> State[None]:
        """The page of what is live is up to date by the time that the run ends."""

        def changing(page: RunPage) -> RunResult:
            result = operation(page)
            with suppress(TidemillError, httpx.HTTPError):
                LivePage(self.name).show(Ledger(open_store(self._config().store)))
            return result

        return self._perform(kind, changing)

    def _perform(self, kind: str, operation: Operation) -> State[None]:
        def tell(result: RunResult) -> None:
            self.tell(f"{kind}/{self.name}: {result.state.name}: {result.state.message}")

        _follow_parent()
        return perform(self.name, operation, Progress(), tell, RETRY_PAUSES)

    def _config(self, files: Rows | None = None, settings: dict[str, Any] | None = None) -> Config:
        located = [self._located(file) for file in _filled(files)]
        given = {"data.train": located or None, **(settings or {})}
        config = load_config(self.path, {key: value for key, value in given.items() if value is not None})
        if located:
            require_files(config, self.cluster.access)
        return config

    def _located(self, file: str) -> str:
        return absolute(file.strip(), self.path.parent)


def _filled(rows: Rows | None) -> list[str]:
    """A row may also hold several lines, pasted from a listing."""
    return [line.strip() for row in rows or () for line in (row or "").splitlines() if line.strip()]


def _follow_parent() -> None:
    """A run is stopped by the `up` that started it, or by that one's death, and not by the terminal's Ctrl-C."""
    if parent := multiprocessing.parent_process():
        signal.signal(signal.SIGINT, signal.SIG_IGN)

        def stop() -> None:
            parent.join()
            os.kill(os.getpid(), signal.SIGKILL)

        threading.Thread(target=stop, daemon=True).start()
