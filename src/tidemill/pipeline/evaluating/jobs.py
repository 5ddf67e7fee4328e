"""The evaluate stage's work for the workers, gathered so that it all goes out at once and keeps them all busy."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

from tidemill.evaluation.metrics import Scored
from tidemill.evaluation.scoring import Sample, Scorer, score_picks
from tidemill.executor import Mapper

Result = TypeVar("Result")
_Job = tuple[int, Callable[[Scorer], Any]]


class Jobs:
    """Adding a job gives a function that returns its result, once `run` has been called."""

    def __init__(self) -> None:
        # Apart from the jobs, so that large weights travel to each worker once.
        self._scorers: dict[int, Scorer] = {}
        self._jobs: list[_Job] = []
        self._results: list[Any] = []

    def add(self, scorer: Scorer, job: Callable[[Scorer], Result]) -> Callable[[], Result]:
        place = len(self._jobs)
        self._scorers[id(scorer)] = scorer
        self._jobs.append((id(scorer), job))
        return lambda: self._results[place]

    def score(self, scorer: Scorer, sample: Sample) -> Callable[[], Scored]:
        parts = [self.add(scorer, partial(score_picks, picks=picks)) for picks in sample]
        return lambda: Scored.joined([Scored(scorer.schema, *part()) for part in parts])

    def run(self, run: Mapper) -> None:
        self._results = run("evaluate", partial(_do, self._scorers), self._jobs)


def _do(scorers: dict[int, Scorer], job: _Job) -> Any:
    key, work = job
    return work(scorers[key])
