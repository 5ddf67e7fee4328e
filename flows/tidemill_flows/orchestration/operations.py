"""The operations that flows run: each calls the pipeline, and gives its result with the Prefect state to show."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from html import escape
from pathlib import Path
from typing import Any

from prefect import State
from prefect.states import Completed

from tidemill.config.settings import Config
from tidemill.errors import InputError, PassingError
from tidemill.pipeline import lifecycle, runs, serving
from tidemill.progress import Progress
from tidemill.store import open_store
from tidemill.versions.ledger import Ledger
from tidemill.wording import plain, prediction_line
from tidemill_flows.orchestration.page import RunPage
from tidemill_flows.orchestration.states import EXPLAINED, state_of_error, state_of_ingest, state_of_outcome
from tidemill_flows.services.addresses import Cluster
from tidemill_flows.services.home import Home, try_lock


@dataclass(frozen=True)
class RunResult:
    state: State[None]
    result: Any = None
    error: BaseException | None = None


Operation = Callable[[RunPage], RunResult]


def perform(name: str, operation: Operation, echo: Progress, pauses: Sequence[float] = ()) -> RunResult:
    """Run an operation as the body of a flow. After each transient fault, wait the next of `pauses` and retry.

    Prefect's own retries would repeat bad input and rejected versions too.
    """
    with RunPage(name, echo) as page:
        try:
            result = _with_retries(operation, page, pauses)
        except EXPLAINED as error:
            result = RunResult(state_of_error(error), error=error)
        page.finish(result.state)
    return result


def train(config: Config, fresh: bool, cluster: Cluster, home: Home, page: RunPage) -> RunResult:
    _link_dashboard(page, cluster)
    with _store_lock(page, home, config.store):
        outcome = runs.train(config, page, fresh, cluster.access)
    if outcome.outcome != "nothing-new" and outcome.version:
        try:
            page.stage("report", lambda: _attach_report(page, config, outcome.version))
        except Exception as error:
            # The version is committed, so the run's state must say so.
            page.say(f"The report is missing: {error}")
    return RunResult(state_of_outcome(outcome), outcome)


def ingest(config: Config, replacing: Sequence[str], cluster: Cluster, page: RunPage) -> RunResult:
    _link_dashboard(page, cluster)
    ingested = runs.ingest(config, page, replacing, cluster.access)
    return RunResult(state_of_ingest(ingested), ingested)


def predict(config: Config, file: str, output: Path, version: int | None, page: RunPage) -> RunResult:
    done = page.stage("predict", lambda: serving.predict(config.store, file, output, version, page))
    return RunResult(Completed(message=plain(prediction_line(done))), done)


def rollback(config: Config, version: int | None, page: RunPage) -> RunResult:
    ledger = Ledger(open_store(config.store))
    number = version or ledger.version(None).parent
    if number is None:
        raise InputError(
            f"Version {ledger.live} was trained from scratch, so it has no parent. Name a version."
        )
    for delivery in page.stage("rollback", lambda: lifecycle.rollback(ledger, number)):
        page.say(f"Held aside until `tidemill retry`: {delivery.location}")
    return RunResult(Completed(message=f"Version {number} is live."))


def _with_retries(operation: Operation, page: RunPage, pauses: Sequence[float]) -> RunResult:
    for seconds in pauses:
        try:
            return operation(page)
        except PassingError as error:
            page.say(f"{error} Trying again in {seconds:g} s.")
        page.pause(seconds)
    return operation(page)


@contextmanager
def _store_lock(page: RunPage, home: Home, store: str) -> Iterator[None]:
    """The store is safe without this, but of two runs at once, the slower would train in vain."""
    with home.store_lock_file(store) as file:
        if not try_lock(file):
            page.say("Waiting for another run of this store to end.")
            while not try_lock(file):
                page.pause(0.5)
        yield


def _link_dashboard(page: RunPage, cluster: Cluster) -> None:
    if cluster.dashboard:
        page.attach(
            "dashboard", f"[Open the Dask dashboard]({escape(cluster.dashboard)})", "The workers, live"
        )


def _attach_report(page: RunPage, config: Config, version: int | None) -> None:
    from tidemill_flows.report.rendering import as_artifact

    page.attach("report", as_artifact(Ledger(open_store(config.store)), version), f"Version {version}")
