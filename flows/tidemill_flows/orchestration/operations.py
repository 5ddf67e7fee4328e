"""The operations that flows run: each calls the pipeline, and gives its result with the Prefect state to show."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from html import escape
from pathlib import Path

import httpx
from prefect.exceptions import Pause, TerminationSignal
from prefect.states import Completed

from tidemill.config.data import READING_KEYS
from tidemill.config.settings import Config
from tidemill.errors import InputError
from tidemill.pipeline import lifecycle, runs, serving
from tidemill.pipeline.ingesting.places import vanished_folders
from tidemill.store import open_store
from tidemill.versions.destinations import check_output
from tidemill.versions.ledger import Ledger
from tidemill.wording import plain, prediction_line
from tidemill_flows.orchestration.controls import StoppedError
from tidemill_flows.orchestration.page import RunPage
from tidemill_flows.orchestration.states import RunResult, result_of_ingest, result_of_outcome
from tidemill_flows.services import clusters
from tidemill_flows.services.addresses import Cluster
from tidemill_flows.services.home import Home, try_lock


def train(config: Config, fresh: bool, cluster: Cluster, home: Home, page: RunPage) -> RunResult:
    _link_dashboard(page, cluster)
    vanished = vanished_folders(config, cluster.access)
    with _store_lock(page, home, config.store):
        outcome = runs.train(config, page, fresh, cluster.access)
    result = result_of_outcome(outcome, vanished)
    is_new = outcome.outcome != "nothing-new"
    return _with_report(result, page, config, outcome.version) if is_new and outcome.version else result


def ingest(config: Config, replacing: Sequence[str], cluster: Cluster, page: RunPage) -> RunResult:
    _link_dashboard(page, cluster)
    vanished = [] if replacing else vanished_folders(config, cluster.access)
    return result_of_ingest(runs.ingest(config, page, replacing, cluster.access), vanished)


def predict(
    config: Config, file: str, output: Path, version: int | None, cluster: Cluster, page: RunPage
) -> RunResult:
    workers = serving.WorkerChoice(settings=config.cluster, running=cluster.access)
    reading = config.data.model_dump(include=set(READING_KEYS), exclude_unset=True)
    settings = {f"data.{key}": value for key, value in reading.items()}
    check_output(output, config.store, (), (*config.data.train, *config.data.test))
    done = page.stage(
        "predict",
        lambda: serving.predict(
            config.store, file, output, version, page, settings=settings, workers=workers
        ),
    )
    headline = f"Wrote {done['rows']:,} rows to {output.name}."
    return RunResult(Completed(message=plain(prediction_line(done))), done, headline=headline)


def rollback(config: Config, version: int | None, page: RunPage) -> RunResult:
    ledger = Ledger(open_store(config.store))
    earlier = [each.number for each in ledger.predecessors(ledger.version(None).number)][1:]
    if not (version or earlier):
        raise InputError(
            f"Version {ledger.live} is the first that was promoted, so there is none to go back to."
        )
    number = version or earlier[0]
    for delivery in page.stage("rollback", lambda: lifecycle.rollback(ledger, number)):
        page.say(f"Held aside until a run of `retry`: {delivery.location}")
    return _with_report(RunResult(Completed(message=f"Version {number} is live.")), page, config, number)


def promote(config: Config, version: int, page: RunPage) -> RunResult:
    ledger = Ledger(open_store(config.store))
    page.stage("promote", lambda: lifecycle.promote(ledger, version))
    for delivery in ledger.pending():
        page.say(f"The next run trains on {delivery.location}.")
    return _with_report(RunResult(Completed(message=f"Version {version} is live.")), page, config, version)


def retry(config: Config, files: Sequence[str], page: RunPage) -> RunResult:
    ledger = Ledger(open_store(config.store))
    released = [each.location for each in page.stage("retry", lambda: lifecycle.retry(ledger, files))]
    if not released:
        return RunResult(Completed(name="Nothing new", message="No file is held."))
    message, headline = (
        f"The next run trains on {', '.join(names)}."
        for names in (released, [Path(each).name for each in released])
    )
    return RunResult(Completed(message=plain(message)), headline=headline)


def scale(workers: int, cluster: Cluster, home: Home, page: RunPage) -> RunResult:
    if cluster.access is None:
        raise InputError("This config has a cluster of its own. Add workers to the one at cluster.address.")
    _link_dashboard(page, cluster)
    return RunResult(Completed(message=plain(page.stage("scale", lambda: clusters.resize(home, workers)))))


@contextmanager
def _store_lock(page: RunPage, home: Home, store: str) -> Iterator[None]:
    """The store is safe without this, but of two runs at once, the slower would train in vain."""
    with home.lock_file(store) as file:
        if not try_lock(file):
            page.say(reason := "Waiting for another run of this store to end.")
            while not try_lock(file):
                page.wait(0.5, reason)
        yield


def _link_dashboard(page: RunPage, cluster: Cluster) -> None:
    if cluster.dashboard:
        with suppress(httpx.HTTPError):
            link = f"[Open the Dask dashboard]({escape(cluster.dashboard)})"
            page.artifacts.create("dashboard", link, "The workers, live")


def _with_report(result: RunResult, page: RunPage, config: Config, version: int) -> RunResult:
    """The store has been changed, so whatever happens here, the run's result must say so."""
    page.announce(result)
    try:
        page.stage("report", lambda: page.artifacts.add_report(Ledger(open_store(config.store)), version))
    except (KeyboardInterrupt, Pause, TerminationSignal, StoppedError):
        page.say(f"The run was stopped too late: only the report of version {version} is missing.")
    except Exception as error:
        page.say(f"The report is missing: {error}")
    return result
