"""Runs a plan's legs on whichever workers are alive, and a leg again after any failure."""

from __future__ import annotations

import pickle
import secrets
import time
from contextlib import suppress
from typing import Any

from distributed import Lock, fire_and_forget

from tidemill.cluster import legs
from tidemill.cluster.channel import TOKEN_BYTES, LinkError, UnreachableError
from tidemill.cluster.errands import Errand
from tidemill.cluster.flight import is_loss
from tidemill.cluster.pool import MOST_ATTEMPTS, Pool, deadly
from tidemill.errors import PassingError, TidemillError
from tidemill.training.course import LegResult
from tidemill.training.plan import Leg, Plan, State
from tidemill.training.shards import assign

# When one task of a leg fails, the others' links break. This is how long we wait to hear which came first.
_INQUEST_SECONDS = 1.5
_SHORTEST_DEADLINE = 300
_DEADLINE_LEGS = 20


class _SetbackError(Exception):
    """A leg failed in a way that running it again may mend."""

    def __init__(self, reason: str, deadly: bool = False) -> None:
        super().__init__(reason)
        self.deadly = deadly


class DaskCrew:
    def __init__(self, pool: Pool, plan: Plan) -> None:
        self._pool, self._shards = pool, plan.diet.shards
        self._run, self._plan = secrets.token_hex(8), pickle.dumps(plan)
        # Two runs deadlock if each holds a thread that the other's leg needs. A dead holder frees it in 30 s.
        self._turn = Lock("tidemill-leg")
        self._warm: dict[str, range] = {}
        self._slowest = 0.0
        self._reported_idle = 0
        self.machines: dict[str, str] = {}
        """Each worker's processor and libraries."""
        self.rows_read: dict[str, int] = {}
        """For each worker that has finished a leg, the rows that it has read for its present shards."""

    def run_leg(self, leg: Leg, state: State) -> LegResult:
        attempts = 0
        while True:
            try:
                return self._attempt(leg, state)
            except _SetbackError as setback:
                attempts += 1
                if attempts == MOST_ATTEMPTS and setback.deadly:
                    raise deadly("train") from None
                if attempts == MOST_ATTEMPTS:
                    raise PassingError(
                        f"Step {leg.start:,} failed {attempts} times. The last time: {setback}. A rerun resumes."
                    ) from None
                self._pool.recoveries += 1
                self._pool.progress.say(f"Going on from step {leg.start:,} again: {setback}.")

    def close(self) -> None:
        """Free the workers' buffers, without waiting for any."""
        message = Errand(legs.release, self._run).message
        with suppress(PassingError):
            for worker in self._warm.keys() & self._pool.roster.alive():
                key = f"release-{secrets.token_hex(16)}"
                fire_and_forget(
                    self._pool.client.submit(
                        pickle.loads, message, key=key, workers=[worker], allow_other_workers=True
                    )
                )

    def _attempt(self, leg: Leg, state: State) -> LegResult:
        started = time.perf_counter()
        workers = self._pool.workers()
        teams = assign(self._shards, len(workers))
        self._report_idle(len(workers))
        posts = {workers[rank]: legs.Post(self._run, self._plan, teams, rank) for rank in range(len(teams))}
        started += self._warm_up(posts, state)
        (head, post), *others = posts.items()
        token = secrets.token_bytes(TOKEN_BYTES)
        with self._turn:
            errands = {head: Errand(legs.coordinate, post, leg, state, token)}
            if others:
                address = self._all("channel", {head: Errand(legs.listen, self._run)})[head]
                errands |= {worker: Errand(legs.follow, post, leg, address, token) for worker, post in others}
            done = self._all("train", errands)
        self.rows_read |= {worker: each.rows_read for worker, each in done.items()}
        seconds = time.perf_counter() - started
        self._slowest = max(self._slowest, seconds)
        return LegResult(done[head].state, done[head].losses, seconds, len(posts))

    def _warm_up(self, posts: dict[str, legs.Post], state: State) -> float:
        """Have each worker compile for its shards, and say how long that took."""
        started = time.perf_counter()
        cold = {worker: post for worker, post in posts.items() if self._warm.get(worker) != post.shards}
        if not cold:
            return 0.0
        known = set(self.machines.values())
        self.machines |= self._all(
            "compile", {w: Errand(legs.warm_up, post, state) for w, post in cold.items()}
        )
        self._warm |= {worker: post.shards for worker, post in cold.items()}
        kinds = {description: worker for worker, description in self.machines.items()}
        if len(kinds) > max(len(known), 1):
            listed = "; ".join(f"{worker} has {description}" for description, worker in kinds.items())
            self._pool.progress.say(f"The workers differ, so a rerun may give other weights: {listed}.")
        return time.perf_counter() - started

    def _all(self, name: str, errands: dict[str, Errand]) -> dict[str, Any]:
        """Every worker's result. At the first failure, the other tasks are given up."""
        allowed = max(_SHORTEST_DEADLINE, _DEADLINE_LEGS * self._slowest)
        deadline = time.monotonic() + allowed
        results: dict[str, Any] = {}
        failures: dict[str, Exception] = {}
        with self._pool.flight(name) as flight:
            for worker, errand in errands.items():
                flight.send(worker, errand, None)
            while flight.tasks and time.monotonic() < deadline:
                for worker, _, outcome in flight.landings():
                    (failures if isinstance(outcome, Exception) else results)[worker] = outcome
                    if isinstance(outcome, Exception):
                        patience = _INQUEST_SECONDS if isinstance(outcome, LinkError) else 0
                        deadline = min(deadline, time.monotonic() + patience)
        if failures:
            raise self._cause(failures, list(errands))
        if silent := errands.keys() - results.keys():
            self._slowest = 2 * allowed / _DEADLINE_LEGS
            raise _SetbackError(f"no answer in {allowed:.0f} s from {', '.join(sorted(silent))}")
        return results

    def _cause(self, failures: dict[str, Exception], team: list[str]) -> Exception:
        for worker, failure in failures.items():
            if is_loss(failure):
                return _SetbackError(f"worker {worker} was lost", deadly=True)
        for worker, failure in failures.items():
            if isinstance(failure, PassingError):
                self._pool.roster.bench(worker)
                return _SetbackError(f"worker {worker} says: {str(failure).partition('. ')[0]}")
            if not isinstance(failure, LinkError):
                return failure
        cut_off = [worker for worker, failure in failures.items() if isinstance(failure, UnreachableError)]
        if not cut_off:
            return _SetbackError(f"a link to the coordinator on {team[0]} broke")
        reason = f"{cut_off[0]} can't reach the coordinator at {failures[cut_off[0]]}"
        if not self.rows_read and team[0] in self._pool.roster.alive():
            return TidemillError(f"Worker {reason}. Let the workers connect to each other on any port.")
        # If nobody reaches the coordinator, the fault is more likely its own.
        for worker in team[:1] if 1 < len(cut_off) == len(team) - 1 else cut_off:
            self._pool.roster.bench(worker)
        return _SetbackError(f"worker {reason}")

    def _report_idle(self, workers: int) -> None:
        if workers > max(self._shards, self._reported_idle):
            self._reported_idle = workers
            self._pool.progress.say(
                f"{workers - self._shards} of {workers} workers stay idle, since a batch has {self._shards} "
                f"shard{'s' * (self._shards > 1)}. To use them, set training.shards = {workers}, with a "
                "larger batch_size or with local_steps."
            )
