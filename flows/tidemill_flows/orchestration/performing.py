"""An operation as the body of a flow: its retries, and the state in which it leaves the run."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress

from prefect import State
from prefect.exceptions import Abort, Pause, TerminationSignal

from tidemill.errors import PassingError
from tidemill.progress import Progress
from tidemill_flows.orchestration.controls import StoppedError
from tidemill_flows.orchestration.page import RunPage
from tidemill_flows.orchestration.states import EXPLAINED, RunResult, result_of_error

Operation = Callable[[RunPage], RunResult]


def perform(
    name: str,
    operation: Operation,
    echo: Progress,
    on_result: Callable[[RunResult], None],
    pauses: Sequence[float] = (),
) -> State[None]:
    """The state for the flow to return. If the run has its state already, this raises Pause or Abort instead.

    After each transient fault, it waits the next of `pauses` and retries. Prefect's own retries would repeat bad
    input and rejected versions too.
    """
    with RunPage(name, echo) as page:
        try:
            result = _with_retries(operation, page, pauses)
        except EXPLAINED as error:
            result = result_of_error(error)
        on_result(result)
        with suppress(TerminationSignal):
            page.finish(result)
    stop = result.error if isinstance(result.error, StoppedError) else page.controls.stop
    if stop is None or (stop.is_cancel and result.error):
        return result.state
    if stop.state is None:
        raise Abort
    if result.error:
        raise Pause(state=stop.state)
    # It was stopped too late, and that state would hide that its work is done.
    page.client.set_flow_run_state(page.run.id, result.state, force=True)
    raise Pause(state=result.state)


def _with_retries(operation: Operation, page: RunPage, pauses: Sequence[float]) -> RunResult:
    for seconds in pauses:
        try:
            return operation(page)
        except PassingError as error:
            page.say(message := f"{error} Trying again in {seconds:g} s.")
        page.wait(seconds, message)
    return operation(page)
