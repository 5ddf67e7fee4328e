"""How a run's end shows in Prefect. An automation can wait for each name, as `prefect.flow-run.<name>`."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import PurePath
from typing import Any

from prefect import State
from prefect.exceptions import Pause, TerminationSignal
from prefect.states import Cancelled, Completed, Failed

from tidemill.errors import TidemillError
from tidemill.pipeline.ingesting.report import IngestReport
from tidemill.pipeline.runs import Outcome
from tidemill.wording import ingest_line, outcome_lines, plain, refusal_lines, score
from tidemill_flows.orchestration.controls import StoppedError
from tidemill_kernels import DeviceError

EXPLAINED = (TidemillError, DeviceError, KeyboardInterrupt, TerminationSignal, Pause)
"""What ends a run with a message and no traceback."""


@dataclass(frozen=True)
class RunResult:
    """`headline` stands in for a state's message that is too long for the run's title."""

    state: State[None]
    result: Any = None
    error: BaseException | None = None
    headline: str = ""
    needs_attention: bool = False


def result_of_outcome(outcome: Outcome, vanished: Sequence[str]) -> RunResult:
    """A refused file or a vanished folder fails every run that has nothing else to do, until somebody sees to it."""
    state, faults = _state(outcome, vanished), _faults(outcome.refused, vanished)
    if outcome.outcome == "promoted":
        verdict = f"Version {outcome.version} is live, {score(outcome.metrics)}."
    elif outcome.outcome == "rejected":
        verdict = f"Version {outcome.version} was rejected." if outcome.version else "Nothing was learned."
    else:
        verdict = "" if faults else state.message or ""
    headline = " ".join(filter(None, [verdict, _named("Held aside", outcome.held), faults]))
    return RunResult(state, outcome, headline=headline, needs_attention=bool(faults))


def result_of_ingest(ingested: IngestReport, vanished: Sequence[str]) -> RunResult:
    line, faults = ingest_line(ingested), _faults(ingested.refused, vanished)
    message = _message([line], ingested.refused, vanished)
    if ingested.refused or (vanished and not ingested.new_rows):
        state: State[None] = Failed(message=message)
    else:
        state = Completed(name="Completed" if ingested.new_rows else "Nothing new", message=message)
    return RunResult(state, ingested, headline=f"{line} {faults}".strip(), needs_attention=bool(faults))


def result_of_error(error: BaseException) -> RunResult:
    if isinstance(error, KeyboardInterrupt | TerminationSignal):
        state: State[None] = Cancelled(message="Stopped. The next run resumes this one.")
        return RunResult(state, error=KeyboardInterrupt(), headline="Stopped.")
    if isinstance(error, Pause):
        error = StoppedError(error.state)
    if isinstance(error, StoppedError):
        return RunResult(
            Cancelled(name=error.name, message=str(error)),
            error=error,
            headline=str(error).partition(". ")[0],
        )
    return RunResult(Failed(message=plain(str(error))), error=error)


def _state(outcome: Outcome, vanished: Sequence[str]) -> State[None]:
    message = _message(outcome_lines(outcome), outcome.refused, vanished)
    if outcome.outcome == "rejected" or outcome.held:
        return Failed(name="Rejected", message=message)
    if outcome.outcome == "promoted":
        return Completed(name="Promoted", message=message)
    if outcome.refused or vanished:
        return Failed(message=message)
    return Completed(name="Nothing new", message=message)


def _message(lines: list[str], refused: dict[str, str], vanished: Sequence[str]) -> str:
    gone = [f"The folder {each} is gone. Mount it, or take it out of data.train." for each in vanished]
    return plain(" ".join([*lines, *refusal_lines(refused), *gone]))


def _faults(refused: Iterable[str], vanished: Iterable[str]) -> str:
    return f"{_named('Refused', refused)} {_named('Lost the folder', vanished)}".strip()


def _named(what: str, locations: Iterable[str]) -> str:
    names = [PurePath(each).name for each in locations]
    more = f" and {len(names) - 1} more" * (len(names) > 1)
    return f"{what} {names[0]}{more}." if names else ""
