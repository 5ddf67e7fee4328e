"""The workers of one run: examined before they get work, waited for when there are none, and mapped over."""

from __future__ import annotations

import time
from collections import Counter, deque
from collections.abc import Callable, Iterable
from contextlib import closing
from typing import Any

from distributed import Client

from tidemill.cluster.crew import MOST_ATTEMPTS, DaskCrew, deadly, first_sentence
from tidemill.cluster.errands import Errand
from tidemill.cluster.fitness import Fitness, build, examine, fault
from tidemill.cluster.flight import Flight, Task, TaskGroup, WorkerLostError
from tidemill.cluster.roster import Roster
from tidemill.config.cluster import ClusterConfig
from tidemill.errors import PassingError, TidemillError
from tidemill.executor import Item, Result
from tidemill.progress import Progress
from tidemill.store.objects import Store
from tidemill.training.plan import Plan

_LISTING_SECONDS = 1
_WAITING_SECONDS = 0.2


class Pool:
    def __init__(
        self, client: Client, settings: ClusterConfig, store: Store, marker: str, progress: Progress
    ) -> None:
        self.roster, self.progress = Roster(client), progress
        self.recoveries = 0
        self.fit: dict[str, Fitness] = {}
        self.files: list[str] = []
        """Sample files that a worker who joins must see, to be given tasks that may read any."""
        self._client, self._settings, self._store, self._marker = client, settings, store, marker
        self._groups: dict[str, TaskGroup] = {}
        self._unfit: set[str] = set()
        self._present: set[str] = set()
        self._on_gpus: bool | None = None

    def workers(self) -> list[str]:
        """The workers to use now. It waits for one if need be, and examines any that are new."""
        deadline = None
        while True:
            alive = [worker for worker in self.roster.alive() if worker not in self._unfit]
            for worker in sorted(self._present.difference(alive)):
                self.lose(worker)
            self._examine([worker for worker in alive if worker not in self.fit])
            if workers := [worker for worker in alive if worker in self.fit]:
                self._present = set(workers)
                return self.roster.preferred(workers)
            if deadline is None:
                deadline = time.monotonic() + self._settings.wait_seconds
                self.progress.say(f"No workers. Waiting up to {self._settings.wait_seconds:g} s for one.")
            if time.monotonic() > deadline:
                raise PassingError(
                    f"No worker came in {self._settings.wait_seconds:g} s (cluster.wait_seconds). "
                    "Start some and run again to resume."
                )
            time.sleep(_WAITING_SECONDS)

    def on_gpus(self) -> bool:
        self.workers()
        return bool(self._on_gpus)

    def process_group(self, plan: Plan) -> DaskCrew:
        return DaskCrew(self, plan)

    def lose(self, worker: str) -> None:
        """A loss counts once, however many tasks it took."""
        if worker in self._present:
            self._present.remove(worker)
            self.recover(f"Lost worker {worker}. Its work is done again without it.")

    def recover(self, message: str) -> None:
        self.recoveries += 1
        self.progress.say(message)

    def flight(self, name: str, keep: bool = False) -> Flight:
        if name not in self._groups:
            self._groups[name] = TaskGroup(self._client, name)
        return Flight(self._client, self.roster, self._groups[name], keep)

    def everywhere(self, name: str, function: Callable[..., Any], *arguments: Any) -> dict[str, Any]:
        """A call's outcome on each worker that lives to tell, in the order of `workers`."""
        errand = Errand(function, *arguments)
        for _ in range(MOST_ATTEMPTS):
            if told := self._ask(name, errand, self._readers()):
                return told
        raise deadly(name)

    def map(self, name: str, function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
        inputs = list(items)
        waiting = deque(range(len(inputs)))
        results: dict[int, Result] = {}
        failures = Counter[int]()
        workers: list[str] = []
        listing_due = 0.0
        with closing(self.flight(name)) as flight:
            while len(results) < len(inputs):
                if waiting and time.monotonic() > listing_due:
                    workers, listing_due = self._readers(), time.monotonic() + _LISTING_SECONDS
                places = self._places(workers, flight)[: len(waiting)]
                if indices := [waiting.popleft() for _ in places]:
                    errands = (Errand(function, inputs[index]) for index in indices)
                    flight.send(list(map(Task, places, errands, indices)))
                for (worker, _, index), outcome in flight.landings():
                    if not isinstance(outcome, Exception):
                        results[index] = outcome
                        self.progress.advance(name, len(results), len(inputs))
                        continue
                    failures[index] += 1
                    self._excuse(name, worker, outcome, failures[index])
                    waiting.appendleft(index)
                    listing_due = 0.0
        return [results[index] for index in range(len(inputs))]

    def _readers(self) -> list[str]:
        workers = self.workers()
        return [worker for worker in workers if not self.fit[worker].blind] or workers

    def _places(self, workers: list[str], flight: Flight) -> list[str]:
        """A worker for each free place, emptiest first. One more task waits on each, so that it never idles."""
        busy = Counter(task.worker for task, _ in flight.tasks.values())
        free = [(place, each) for each in workers for place in range(busy[each], self.fit[each].threads + 1)]
        return [worker for _, worker in sorted(free, key=lambda pair: pair[0])]

    def _excuse(self, name: str, worker: str, failure: Exception, count: int) -> None:
        """Raise, unless the task is worth another attempt."""
        if isinstance(failure, WorkerLostError):
            self.lose(worker)
            if count == MOST_ATTEMPTS:
                raise deadly(name)
        elif isinstance(failure, PassingError) and count < MOST_ATTEMPTS:
            self.roster.bench(worker)
            self.recover(f"A task is done again, since worker {worker} says: {first_sentence(failure)}.")
        else:
            raise failure

    def _ask(self, name: str, errand: Errand, workers: list[str]) -> dict[str, Any]:
        outcomes = {}
        with closing(self.flight(name)) as flight:
            flight.send([Task(worker, errand) for worker in workers])
            while flight.tasks:
                outcomes.update({task.worker: outcome for task, outcome in flight.landings()})
        return {each: outcomes[each] for each in workers if not isinstance(outcomes[each], WorkerLostError)}

    def _examine(self, workers: list[str]) -> None:
        """A fault in one of the first workers stops the run. A later worker is only left out."""
        if not workers:
            return
        first, device = self._on_gpus is None, self._settings.device
        errand = Errand(examine, build(), self._store.location, self._marker, self.files, device != "cpu")
        outcomes = self._ask("check", errand, workers)
        if first and outcomes:
            gpus = all(outcome.gpus for outcome in outcomes.values() if isinstance(outcome, Fitness))
            self._on_gpus = device == "cuda" or gpus
        for worker, outcome in outcomes.items():
            reason = fault(outcome, bool(self._on_gpus))
            if reason and first:
                raise TidemillError(f"Worker {worker} {reason}")
            if reason:
                self._unfit.add(worker)
                self.progress.say(f"Worker {worker} is left out. It {reason}")
                continue
            self.fit[worker] = outcome
            if not first:
                limit = (
                    f", for training only. There, {first_sentence(outcome.blind)}" if outcome.blind else ""
                )
                self.progress.say(f"Worker {worker} has joined{limit}.")
