"""What the flows do: the pipeline's functions, each ending in a result and in the state that stands for it."""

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
from tidemill_flows.orchestration.page import RunPage
from tidemill_flows.orchestration.states import EXPLAINED, state_of_error, state_of_intake, state_of_outcome
from tidemill_flows.services.addresses import Cluster
from tidemill_flows.services.home import Home, try_lock
from tidemill_flows.wording import plain, prediction_line


@dataclass(frozen=True)
class Ending:
    state: State[None]
    result: Any = None
    error: BaseException | None = None


Job = Callable[[RunPage], Ending]


def perform(name: str, job: Job, echo: Progress, pauses: Sequence[float] = ()) -> Ending:
    """The body of every flow. After a passing fault, the job runs again at the end of the next of `pauses`.

    Prefect's own retries would repeat bad input and rejected versions too.
    """
    with RunPage(name, echo) as page:
        try:
            ending = _persistently(job, page, pauses)
        except EXPLAINED as error:
            ending = Ending(state_of_error(error), error=error)
        page.finish(ending.state)
    return ending


def train(config: Config, fresh: bool, cluster: Cluster, home: Home, page: RunPage) -> Ending:
    _link_dashboard(page, cluster)
    with _turn(page, home, config.store):
        outcome = runs.train(config, page, fresh, cluster.access)
    if outcome.outcome != "nothing-new":
        try:
            page.stage("report", lambda: _attach_report(page, config, outcome.version))
        except Exception as error:
            # The version is committed, so the run's state must say so.
            page.say(f"The report is missing: {error}")
    return Ending(state_of_outcome(outcome), outcome)


def ingest(config: Config, replacing: Sequence[str], cluster: Cluster, page: RunPage) -> Ending:
    _link_dashboard(page, cluster)
    intake = runs.ingest(config, page, replacing, cluster.access)
    return Ending(state_of_intake(intake), intake)


def predict(config: Config, file: str, output: Path, version: int | None, page: RunPage) -> Ending:
    done = page.stage("predict", lambda: serving.predict(config.store, file, output, version, page))
    return Ending(Completed(message=plain(prediction_line(done))), done)


def rollback(config: Config, version: int | None, page: RunPage) -> Ending:
    ledger = Ledger(open_store(config.store))
    number = version or ledger.version(None).parent
    if number is None:
        raise InputError(
            f"Version {ledger.live} was trained from scratch, so it has no parent. Name a version."
        )
    for delivery in page.stage("rollback", lambda: lifecycle.rollback(ledger, number)):
        page.say(f"Held aside until `tidemill retry`: {delivery.location}")
    return Ending(Completed(message=f"Version {number} is live."))


def _persistently(job: Job, page: RunPage, pauses: Sequence[float]) -> Ending:
    for seconds in pauses:
        try:
            return job(page)
        except PassingError as error:
            page.say(f"{error} Trying again in {seconds:g} s.")
        page.pause(seconds)
    return job(page)


@contextmanager
def _turn(page: RunPage, home: Home, store: str) -> Iterator[None]:
    """The store is safe without this, but of two runs at once, the slower would train in vain."""
    with home.turn_file(store) as file:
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
