"""The flows of one config. Their parameters are the fields of the run forms in the Prefect UI.

A config can name code to run, and the cluster's key lets anyone run code, so neither is a parameter: they reach
a run's process through a pipe, with the flow, and Prefect's database never holds them.
"""

import multiprocessing
import os
import re
import signal
import threading
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Annotated, Any, TypeAlias

from prefect import Flow, State
from pydantic import Field
from pydantic.json_schema import SkipJsonSchema

from tidemill.config.loading import load_config
from tidemill.config.locations import absolute, public
from tidemill.config.settings import Config
from tidemill.errors import InputError
from tidemill.progress import Progress
from tidemill_flows.orchestration import operations
from tidemill_flows.orchestration.page import RunPage
from tidemill_flows.services.addresses import Cluster
from tidemill_flows.services.home import Home

RETRY_PAUSES = (5, 30, 120)
_SUFFIXES = re.compile(r"(\.[a-z]+)?(\.gz|\.zst)?$", re.IGNORECASE)

# With a plain `int | None`, the form would ask the user to choose between a number and "null".
Blank: TypeAlias = SkipJsonSchema[None]
Count = Annotated[int, Field(ge=1)]
Rate = Annotated[float, Field(gt=0)]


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
        files: list[str] | Blank = None,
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
        settings = {"training.epochs": epochs, "training.learning_rate": learning_rate}
        return self._perform(
            "train",
            lambda page: operations.train(
                self._config(files, settings), fresh, self.cluster, self.home, page
            ),
        )

    def ingest(self, files: list[str] | Blank = None) -> State[None]:
        """Store what is new, without training.

        Args:
            files: Files, folders, globs or URLs, relative to the config. Left empty, the config's data.train.
        """
        return self._perform(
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
            file: The sample file: a path relative to the config, or a URL.
            output: The name of a .csv file, written in `predictions` beside the config. Left empty, as the file's.
            version: Left empty, the live one.
        """

        def operation(page: RunPage) -> operations.RunResult:
            source = absolute(file, self.path.parent)
            name = output or _SUFFIXES.sub("", PurePosixPath(public(source)).name) + ".csv"
            return operations.predict(self._config(), source, self._place_for(name), version, page)

        return self._perform("predict", operation)

    def rollback(self, version: Count | Blank = None) -> State[None]:
        """Make an earlier version live, and hold aside the files learned since.

        Args:
            version: Left empty, the parent of the live version.
        """
        return self._perform("rollback", lambda page: operations.rollback(self._config(), version, page))

    def _perform(self, kind: str, operation: operations.Operation) -> State[None]:
        _follow_parent()
        state = operations.perform(self.name, operation, Progress(), RETRY_PAUSES).state
        self.tell(f"{kind}/{self.name}: {state.name}: {state.message}")
        return state

    def _config(self, files: list[str] | None = None, settings: dict[str, Any] | None = None) -> Config:
        located = [absolute(file.strip(), self.path.parent) for file in files or () if file.strip()]
        given = {"data.train": located or None, **(settings or {})}
        return load_config(self.path, {key: value for key, value in given.items() if value is not None})

    def _place_for(self, name: str) -> Path:
        """A form that could write anywhere could replace a file of code."""
        folder = self.path.parent / "predictions"
        if Path(name).name != name or not name.lower().endswith(".csv"):
            raise InputError(
                f"The output is {name!r}. Give a name like scores.csv; it is written in {folder}."
            )
        try:
            folder.mkdir(exist_ok=True)
        except OSError as error:
            raise InputError(f"Can't make {folder}: {error.strerror}.") from None
        return folder / name


def flow_of(form: Callable[..., State[None]]) -> Flow[..., Any]:
    summary = (form.__doc__ or "").partition("\n")[0]
    return Flow(form, name=form.__name__, description=summary, persist_result=False, retries=0)


def schema_of(flow: Flow[..., Any]) -> dict[str, Any]:
    """A form's JSON schema. Prefect's has null defaults, with which the server refuses an empty field."""
    schema = flow.parameters.model_dump_for_openapi()
    schema["properties"] = {
        name: {key: value for key, value in field.items() if value is not None}
        | {"title": name.replace("_", " ").capitalize()}
        for name, field in schema["properties"].items()
    }
    return schema


def _follow_parent() -> None:
    """A run is stopped by the `up` that started it, or by that one's death, and not by the terminal's Ctrl-C."""
    if parent := multiprocessing.parent_process():
        signal.signal(signal.SIGINT, signal.SIG_IGN)

        def stop() -> None:
            parent.join()
            os.kill(os.getpid(), signal.SIGKILL)

        threading.Thread(target=stop, daemon=True).start()
