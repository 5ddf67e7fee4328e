"""How a run's end shows in Prefect. An automation can wait for each name, as `prefect.flow-run.<name>`."""

from __future__ import annotations

from prefect import State
from prefect.states import Cancelled, Completed, Failed

from tidemill.errors import TidemillError
from tidemill.pipeline.ingesting.report import IngestReport
from tidemill.pipeline.runs import Outcome
from tidemill.wording import ingest_line, outcome_lines, plain, refusal_lines
from tidemill_kernels import DeviceError

# What ends a run with a message and no traceback.
EXPLAINED = (TidemillError, DeviceError, KeyboardInterrupt)


class CancelledRunError(TidemillError):
    pass


def state_of_outcome(outcome: Outcome) -> State[None]:
    """A refused file fails every run that has nothing else to do, until somebody sees to it."""
    message = plain(" ".join([*outcome_lines(outcome), *refusal_lines(outcome.refused)]))
    if outcome.outcome == "rejected" or outcome.held:
        return Failed(name="Rejected", message=message)
    if outcome.outcome == "promoted":
        return Completed(name="Promoted", message=message)
    return Failed(message=message) if outcome.refused else Completed(name="Nothing new", message=message)


def state_of_ingest(ingested: IngestReport) -> State[None]:
    message = plain(" ".join([ingest_line(ingested), *refusal_lines(ingested.refused)]))
    if ingested.refused:
        return Failed(message=message)
    return Completed(name="Completed" if ingested.new_rows else "Nothing new", message=message)


def state_of_error(error: BaseException) -> State[None]:
    if isinstance(error, KeyboardInterrupt):
        return Cancelled(message="Interrupted. The next run resumes this one.")
    return (Cancelled if isinstance(error, CancelledRunError) else Failed)(message=plain(str(error)))
