"""The workers of one run: examined before they get work, waited for when there are none, and mapped over."""

from __future__ import annotations

import time
from collections import Counter, deque
from collections.abc import Callable, Iterable, Mapping
from contextlib import closing
from typing import Any, TypeVar

from distributed import Client

from tidemill.cluster.errands import Errand
from tidemill.cluster.fitness import Fitness, build, examine
from tidemill.cluster.flight import POLL_SECONDS, Flight, is_loss
from tidemill.cluster.roster import Roster
from tidemill.config.cluster import ClusterConfig
from tidemill.errors import PassingError, TidemillError
from tidemill.progress import Progress
from tidemill.store.objects import Store

Item = TypeVar("Item")
Result = TypeVar("Result")

MOST_ATTEMPTS = 4
# A second task waits on each worker, so that it doesn't idle while the driver hears of the first.
_TASKS_PER_WORKER = 2


class Pool:
    """Called as `pool(name, function, items)`, it maps a function over items and keeps their order."""

    def __init__(
        self, client: Client, settings: ClusterConfig, store: Store, marker: str, progress: Progress
    ) -> None:
        self.client, self.roster, self.progress = client, Roster(client), progress
        self.recoveries = 0
        self._settings = settings
        self._examination = Errand(examine, store, marker, settings.device != "cpu")
        self._fit: dict[str, Fitness] = {}
        self._unfit: set[str] = set()
        self._on_gpus: bool | None = None

    def workers(self) -> list[str]:
        """The workers to use now. It waits for one if need be, and examines any that are new."""
        deadline, said = time.monotonic() + self._settings.wait_seconds, False
        while True:
            usable = [worker for worker in self.roster.usable() if worker not in self._unfit]
            self._examine([worker for worker in usable if worker not in self._fit])
            if workers := [worker for worker in usable if worker in self._fit]:
                return workers
            if time.monotonic() > deadline:
                raise PassingError(
                    f"No worker came in {self._settings.wait_seconds:g} s (cluster.wait_seconds). "
                    "Start some and run again to resume."
                )
            if not said:
                self.progress.say(f"No workers. Waiting up to {self._settings.wait_seconds:g} s for one.")
                said = True
            time.sleep(POLL_SECONDS)

    def on_gpus(self) -> bool:
        self.workers()
        return bool(self._on_gpus)

    def flight(self, name: str) -> closing[Flight]:
        return closing(Flight(self.client, self.roster, name))

    def together(self, name: str, errands: Mapping[str, Errand]) -> dict[str, Any]:
        """The outcome of one errand on each of some workers."""
        outcomes = {}
        with self.flight(name) as flight:
            for worker, errand in errands.items():
                flight.send(worker, errand, None)
            while flight.tasks:
                outcomes.update({worker: outcome for worker, _, outcome in flight.landings()})
        return outcomes

    def everywhere(self, name: str, function: Callable[..., Any], *arguments: Any) -> dict[str, Any]:
        """A call's outcome on each worker that lives to tell."""
        errand = Errand(function, *arguments)
        for _ in range(MOST_ATTEMPTS):
            outcomes = self.together(name, dict.fromkeys(self.workers(), errand))
            if told := {worker: each for worker, each in outcomes.items() if not is_loss(each)}:
                return told
        raise deadly(name)

    def __call__(self, name: str, function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
        waiting = deque(enumerate(items))
        results: dict[int, Result] = {}
        total, losses = len(waiting), Counter[int]()
        workers: list[str] = []
        listed = 0.0
        with self.flight(name) as flight:
            while len(results) < total:
                if waiting and time.monotonic() - listed > 1:
                    workers, listed = self.workers(), time.monotonic()
                busy = Counter(worker for worker, _ in flight.tasks.values())
                while waiting and busy[worker := min(workers, key=busy.__getitem__)] < _TASKS_PER_WORKER:
                    index, item = waiting.popleft()
                    flight.send(worker, Errand(function, item), (index, item))
                    busy[worker] += 1
                for worker, (index, item), outcome in flight.landings():
                    if not isinstance(outcome, Exception):
                        results[index] = outcome
                        self.progress.advance(name, len(results), total)
                    elif is_loss(outcome) or isinstance(outcome, PassingError):
                        losses[index] += 1
                        if losses[index] == MOST_ATTEMPTS:
                            raise deadly(name) if is_loss(outcome) else outcome
                        self.recoveries += worker in workers
                        self.roster.bench(worker)
                        workers, listed = [other for other in workers if other != worker], 0.0
                        waiting.appendleft((index, item))
                    else:
                        raise outcome
        return [results[index] for index in range(total)]

    def _examine(self, workers: list[str]) -> None:
        """A fault in one of the first workers stops the run. A later worker is only left out."""
        first = self._on_gpus is None
        outcomes = self.together("check", dict.fromkeys(workers, self._examination))
        outcomes = {worker: outcome for worker, outcome in outcomes.items() if not is_loss(outcome)}
        if first and outcomes:
            gpus = all(isinstance(outcome, Fitness) and outcome.gpus for outcome in outcomes.values())
            self._on_gpus = self._settings.device == "cuda" or gpus
        for worker, outcome in outcomes.items():
            fault = _fault(outcome, bool(self._on_gpus))
            if fault is None:
                self._fit[worker] = outcome
            elif first:
                raise TidemillError(f"Worker {worker} {fault}")
            else:
                self._unfit.add(worker)
                self.progress.say(f"Worker {worker} is left out. It {fault}")


def deadly(name: str) -> PassingError:
    return PassingError(
        f"The same {name} task lost its worker {MOST_ATTEMPTS} times in a row, so it is probably what kills "
        "them, most often by running out of memory. See the workers' logs; a rerun resumes."
    )


def _fault(outcome: Any, needs_gpu: bool) -> str | None:
    if isinstance(outcome, TidemillError):
        return f"can't reach the store: {str(outcome).rstrip('.')}. Give it the same folder or credentials."
    if not isinstance(outcome, Fitness):
        return f"can't run Tidemill ({outcome!r}). Install Tidemill {build()} there."
    if outcome.build != build():
        return f"has Tidemill {outcome.build}, and this machine {build()}. Install the same on both."
    if needs_gpu and not outcome.gpus:
        return "has no GPU that CuPy can use. Install the cuda12 or cuda13 extra, or set cluster.device."
    return None
