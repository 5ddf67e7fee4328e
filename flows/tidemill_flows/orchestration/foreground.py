"""A flow run in this process, for a command whose user is watching."""

from __future__ import annotations

from typing import Any

import httpx
from prefect import State, flow, get_client
from prefect.context import FlowRunContext
from prefect.events.worker import EventsWorker
from prefect.exceptions import Abort, Pause
from prefect.logging.handlers import APILogWorker
from prefect.settings import PREFECT_CLIENT_MAX_RETRIES, get_current_settings, temporary_settings

from tidemill.config.locations import public
from tidemill.errors import TidemillError
from tidemill.progress import Progress
from tidemill_flows.orchestration.performing import Operation, perform
from tidemill_flows.orchestration.states import RunResult

_SENDING_SECONDS = 10


def server_fault() -> str | None:
    """Why the chosen server can't be used, if it can't."""
    where = f"The Prefect server at {public(str(get_current_settings().api.url))}"
    try:
        with temporary_settings({PREFECT_CLIENT_MAX_RETRIES: 0}), get_client(sync_client=True) as client:
            client.read_flows(limit=1)
    except httpx.HTTPStatusError as error:
        if error.response.status_code == httpx.codes.UNAUTHORIZED:
            return f"{where} wants a password that is not in PREFECT_API_AUTH_STRING."
        return f"{where} answers with status {error.response.status_code}. Its address usually ends in /api."
    except (httpx.HTTPError, httpx.InvalidURL, RuntimeError, ValueError):
        return f"{where} doesn't answer."
    return None


def ui_address() -> str:
    return public(str(get_current_settings().ui_url))


def flush_logs() -> None:
    """Send Prefect's last logs and events. They leave in the background, and our server may stop first."""
    for worker in (APILogWorker, EventsWorker):
        worker.drain_all(timeout=_SENDING_SECONDS)


def run_here(kind: str, name: str, operation: Operation, echo: Progress) -> Any:
    """The operation's result, or its error. As in a direct run, a transient fault is not tried again."""
    results: list[RunResult] = []

    @flow(name=kind, persist_result=False, retries=0)
    def run(config: str) -> State[None]:
        context = FlowRunContext.get()
        assert context and context.flow_run
        echo.say(f"Flow run: {ui_address()}/runs/flow-run/{context.flow_run.id}")
        return perform(config, operation, echo, results.append)

    try:
        state = run(name, return_state=True)
        if not results:
            state.result()
    except (Abort, Pause):
        if not results:
            raise TidemillError("The run was stopped in Prefect before it began.") from None
    except httpx.HTTPError:
        if not results:
            raise
        echo.say("The Prefect server has gone, so it doesn't know how this run ended.")
    if results[0].error:
        raise results[0].error
    return results[0].result
