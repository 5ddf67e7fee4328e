"""Runs a plan's legs on whichever workers are alive, and a leg again after any failure.

The driver has the state that the last leg ended with. Whenever the workers change or a leg fails, it forms a
new team from that state.
"""

from __future__ import annotations

import pickle
import secrets
import time
from contextlib import ExitStack, closing
from typing import TYPE_CHECKING, Any

from tidemill.cluster import legs
from tidemill.cluster.channel import TOKEN_BYTES, UnreachableError
from tidemill.cluster.errands import Errand
from tidemill.cluster.flight import Flight, Task, WorkerLostError
from tidemill.errors import PassingError, TidemillError
from tidemill.training.loop import LegResult
from tidemill.training.plan import Leg, Plan, State
from tidemill.training.rank import LinkError
from tidemill.training.shards import topology

if TYPE_CHECKING:
    from tidemill.cluster.pool import Pool

MOST_ATTEMPTS = 4
# When one task of a leg fails, the others' links break. This is how long we wait to hear which came first.
_INQUEST_SECONDS = 1.5
_SHORTEST_DEADLINE = 300
_DEADLINE_LEGS = 20


class _SetbackError(Exception):
    """A leg failed in a way that running it again may mend."""

    def __init__(self, reason: str, lost: str | None = None) -> None:
        super().__init__(reason)
        self.lost = lost


class DaskCrew:
    def __init__(self, pool: Pool, plan: Plan) -> None:
        self._pool, self._shards, self._plan = pool, plan.sampling.shards, pickle.dumps(plan)
        self._team = legs.Team(secrets.token_hex(8), b"")
        self._members: list[str] = []
        self._seats = ExitStack()
        # What the coordinator holds, or None if the team can't go on.
        self._state: State | None = None
        self._slowest = 0.0
        self._said: set[str] = set()
        self.machines: dict[str, str] = {}
        self.rows_read: dict[str, int] = {}

    def run_leg(self, leg: Leg, state: State) -> LegResult:
        for attempt in range(1, MOST_ATTEMPTS + 1):
            try:
                return self._attempt(leg, state)
            except _SetbackError as setback:
                if setback.lost:
                    self._pool.lose(setback.lost)
                elif attempt < MOST_ATTEMPTS:
                    self._pool.recover(f"Going on from step {leg.start:,} again: {setback}.")
                else:
                    raise PassingError(
                        f"Step {leg.start:,} failed {attempt} times. The last time: {setback}. A rerun resumes."
                    ) from None
        raise deadly("train")

    def close(self) -> None:
        self._seats.close()

    def _attempt(self, leg: Leg, state: State) -> LegResult:
        started = time.perf_counter()
        workers = self._pool.workers()
        self._report_idle(workers)
        held, self._state = self._state, None
        if state is not held or workers[: self._shards] != self._members:
            self._form(workers[: self._shards], state)
            started = time.perf_counter()
        head = self._members[0]
        done = self._all("train", dict.fromkeys(self._members, Errand(legs.run, self._team, leg)))
        self.rows_read |= {worker: each.rows_read for worker, each in done.items()}
        seconds = time.perf_counter() - started
        self._state, self._slowest = done[head].state, max(self._slowest, seconds)
        # Waiting behind another run's tasks is no cost of this leg. Taken for one, it would change the next
        # leg's length until one run starved the other.
        last = max(done.values(), key=lambda each: each.queued)
        computing = min(each.seconds for each in done.values())
        seconds = max(seconds - last.queued, computing)
        return LegResult(done[head].state, done[head].losses, seconds, len(done), seconds - computing)

    def _form(self, members: list[str], state: State) -> None:
        self._members = members
        self._team = team = legs.Team(self._team.run, secrets.token_bytes(TOKEN_BYTES))
        positions = dict(zip(members, topology(self._shards, len(members)), strict=True))
        errands = {
            worker: Errand(legs.take_seat, team, self._plan, each) for worker, each in positions.items()
        }
        # The old seats are given up only now, so that a worker whose shards stay the same keeps its samples.
        with self._seats.pop_all():
            seats = self._seats.enter_context(closing(self._pool.flight("seat", keep=True)))
            addresses = self._await(seats, errands)
        errands = {
            worker: Errand(legs.join, team, state.step, None, state)
            if each.parent is None
            else Errand(legs.join, team, state.step, addresses[members[each.parent]], None)
            for worker, each in positions.items()
        }
        self.machines |= self._all("compile", errands)
        kinds = {description: worker for worker, description in self.machines.items()}
        if len(kinds) > 1:
            listed = "; ".join(f"{worker} has {description}" for description, worker in kinds.items())
            self._say_once("kinds", f"The workers differ, so a rerun may give other weights: {listed}.")

    def _all(self, name: str, errands: dict[str, Errand]) -> dict[str, Any]:
        with closing(self._pool.flight(name)) as flight:
            return self._await(flight, errands)

    def _await(self, flight: Flight, errands: dict[str, Errand]) -> dict[str, Any]:
        """Every worker's result, or else the cause of the first failure."""
        allowed = max(_SHORTEST_DEADLINE, _DEADLINE_LEGS * self._slowest)
        deadline = time.monotonic() + allowed
        results: dict[str, Any] = {}
        failures: dict[str, Exception] = {}
        flight.send([Task(worker, errand) for worker, errand in errands.items()])
        while flight.tasks and time.monotonic() < deadline:
            for task, outcome in flight.landings():
                (failures if isinstance(outcome, Exception) else results)[task.worker] = outcome
                if isinstance(outcome, Exception):
                    patience = _INQUEST_SECONDS if isinstance(outcome, LinkError) else 0
                    deadline = min(deadline, time.monotonic() + patience)
        if failures:
            raise self._cause(failures)
        if silent := errands.keys() - results.keys():
            self._slowest = 2 * allowed / _DEADLINE_LEGS
            raise _SetbackError(f"no answer in {allowed:.0f} s from {', '.join(sorted(silent))}")
        return results

    def _cause(self, failures: dict[str, Exception]) -> Exception:
        roster, (head, *followers) = self._pool.roster, self._members
        alive = roster.alive()
        for worker in self._members:
            if worker not in alive or isinstance(failures.get(worker), WorkerLostError):
                return _SetbackError(f"worker {worker} was lost", lost=worker)
        for worker, failure in failures.items():
            if isinstance(failure, PassingError):
                roster.bench(worker)
                return _SetbackError(f"worker {worker} says: {first_sentence(failure)}")
            if not isinstance(failure, LinkError):
                return failure
        cut_off = [worker for worker, failure in failures.items() if isinstance(failure, UnreachableError)]
        if not cut_off:
            return _SetbackError(f"a link to the coordinator on {head} broke")
        reason = f"{cut_off[0]} can't reach the coordinator on {head}: {failures[cut_off[0]]}"
        if not self.rows_read:
            return TidemillError(f"Worker {reason}. Let the workers connect to each other on any port.")
        # If nobody reaches the coordinator, the fault is more likely its own.
        for worker in [head] if 1 < len(cut_off) == len(followers) else cut_off:
            roster.bench(worker)
        return _SetbackError(f"worker {reason}")

    def _report_idle(self, workers: list[str]) -> None:
        if len(workers) > self._shards:
            self._say_once(
                "idle",
                f"{len(workers) - self._shards} of {len(workers)} workers stay idle, since a batch has "
                f"{self._shards} shard{'s' * (self._shards > 1)}. To use them, set training.shards = "
                f"{len(workers)}, with a larger batch_size or with local_steps.",
            )
        elif len(workers) < self._shards and any(self._pool.fit[each].threads > 1 for each in workers):
            self._say_once(
                "threads",
                "Training uses one thread of each worker. To use every core, start the workers with "
                "--nworkers -1 --nthreads 1.",
            )

    def _say_once(self, topic: str, message: str) -> None:
        if topic not in self._said:
            self._said.add(topic)
            self._pool.progress.say(message)


def deadly(name: str) -> PassingError:
    return PassingError(
        f"The same {name} task lost its worker {MOST_ATTEMPTS} times in a row, so it is probably what kills "
        "them, most often by running out of memory. See the workers' logs; a rerun resumes."
    )


def first_sentence(message: object) -> str:
    """A failure without its advice, which is for a run that has stopped."""
    return str(message).partition(". ")[0].rstrip(".")
