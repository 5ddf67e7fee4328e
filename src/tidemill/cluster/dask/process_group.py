"""Runs a plan's legs on whichever Dask workers are alive, and a leg again after any failure.

The driver has the state that the last leg ended with. Whenever the workers change or a leg fails, it forms the
group anew from that state.
"""

from __future__ import annotations

import itertools
import pickle
import secrets
import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
from distributed import Future

from tidemill.cluster.dask.internals import WorkerLostError
from tidemill.cluster.dask.pieces import Arrays, Piece, cut, fill, pieces_of
from tidemill.cluster.dask.tasks import PendingTasks, PinnedTask, RemoteCall
from tidemill.cluster.dask.worker import GroupId, join, read, read_best, run, set_up, write
from tidemill.cluster.transport.sockets import TOKEN_BYTES, UnreachableError
from tidemill.errors import TidemillError
from tidemill.training.checks import Checks
from tidemill.training.loop import LegResult
from tidemill.training.plan import Leg, Plan, State
from tidemill.training.rank import LinkError
from tidemill.training.tree import Position, suspects, topology

if TYPE_CHECKING:
    from tidemill.cluster.dask.executor import DaskExecutor

# When one task of a leg fails, the others' links break. This is how long we wait to hear which came first.
_GRACE_SECONDS = 1.5
# Ranks that call a lost parent give up seconds apart, and it takes them all to tell who is at fault.
_CALLERS_GRACE_SECONDS = 5
_SHORTEST_DEADLINE = 300
_DEADLINE_LEGS = 20
# A shard's step then takes about 10 ms on a core, so more shards would clearly pay.
_LARGE_SHARD_FLOPS = 1e9


class _LegError(Exception):
    """Its arguments are the worker that most likely made a leg fail, and that worker's failure."""


class DaskProcessGroup:
    def __init__(self, executor: DaskExecutor, plan: Plan, demand: Future[int]) -> None:
        self._executor, self._shards, self._plan = executor, plan.sampling.shards, pickle.dumps(plan)
        self._id = GroupId(secrets.token_hex(8), b"")
        self._names, self._size = plan.collections, plan.network.size
        self._on_gpus = plan.engine.device == "cuda"
        self._members: list[str] = []
        self._positions: list[Position] = []
        self._held, self._demand = ExitStack(), demand
        self._is_large = plan.shard_rows * plan.network.flops_per_row > _LARGE_SHARD_FLOPS
        # What the coordinator holds, or None if the group can't go on.
        self._state: State | None = None
        self._slowest = 0.0
        self._said: set[str] = set()
        self.machines: dict[str, str] = {}
        self.rows_read: dict[str, int] = {}

    def run_leg(self, leg: Leg, state: State, checks: Checks | None = None) -> LegResult:
        attempts = itertools.count(1)
        while True:
            try:
                return self._attempt(leg, state, checks)
            except _LegError as error:
                worker, failure = error.args
            self._executor.recovery.allow_retry("train", worker, failure, next(attempts))

    def close(self) -> None:
        self._held.close()
        self._demand.release()

    def _attempt(self, leg: Leg, state: State, checks: Checks | None) -> LegResult:
        started = time.perf_counter()
        workers = self._executor.one_for_each_gpu() if self._on_gpus else self._executor.workers()
        self._report_idle(workers)
        held, self._state = self._state, None
        given: Arrays = []
        first, *others = pieces_of(list(state.collections.values()))
        if held is None or workers[: self._shards] != self._members:
            self._form(workers[: self._shards], state)
            started = time.perf_counter()
        elif state is not held:
            self._send(state, others)
            given = cut([state.collections[name] for name in self._names], first)
        calls = dict.fromkeys(self._members, RemoteCall(run, self._id, leg, checks, first))
        calls[self._members[0]] = RemoteCall(run, self._id, leg, checks, first, given)
        reports = self._all("train", calls)
        arrays = [np.empty(self._size, np.float32) for _ in self._names]
        (stop, losses, checked, waited), best_step, values, best_values, *_ = reports[self._members[0]]
        fill(arrays, first, values)
        state = self._fetch(read, stop, arrays, others)
        if best_step == stop:
            checked = replace(checked, best=state)
        elif best_step is not None:
            room = [np.empty_like(each) for each in arrays]
            fill(room, first, best_values)
            checked = replace(checked, best=self._fetch(read_best, best_step, room, others))
        self.rows_read |= {worker: each.rows_read for worker, each in reports.items()}
        seconds = time.perf_counter() - started
        self._state, self._slowest = state, max(self._slowest, seconds)
        # Waiting behind another run's tasks is no cost of this leg. Taken for one, it would change the next
        # leg's length until one run starved the other.
        computing = min(each.seconds for each in reports.values())
        seconds = max(seconds - waited - max(each.queued for each in reports.values()), computing)
        return LegResult(state, losses, seconds, len(reports), seconds - computing, checked, waited)

    def _fetch(self, reader: Callable[..., Arrays], step: int, arrays: Arrays, pieces: list[Piece]) -> State:
        """The state that the arrays are, once they have these pieces from the coordinator."""
        head = self._members[0]
        for piece in pieces:
            fill(arrays, piece, self._all("fetch", {head: RemoteCall(reader, self._id, piece)})[head])
        return State.of(step, dict(zip(self._names, arrays, strict=True)))

    def _send(self, state: State, pieces: list[Piece]) -> None:
        arrays = [state.collections[name] for name in self._names]
        for piece in pieces:
            self._all("send", {self._members[0]: RemoteCall(write, self._id, piece, cut(arrays, piece))})

    def _form(self, members: list[str], state: State) -> None:
        self._members, self._id = members, GroupId(self._id.run, secrets.token_bytes(TOKEN_BYTES))
        self._positions = topology(self._shards, len(members))
        positions = dict(zip(members, self._positions, strict=True))
        calls = {worker: RemoteCall(set_up, self._id, self._plan, each) for worker, each in positions.items()}
        # The old group is released only now, so that a worker whose shards stay the same keeps its samples.
        with self._held.pop_all():
            pending = self._held.enter_context(closing(self._executor.pending("setup", keep=True)))
            addresses = self._await(pending, calls)
        arrays = [state.collections[name] for name in self._names]
        *others, last = pieces_of(arrays)
        self._send(state, others)
        across_hosts = len({host for host, _ in addresses.values()}) > 1
        for worker, each in positions.items():
            parent = None if each.parent is None else addresses[members[each.parent]]
            given = (None, last, cut(arrays, last)) if each.parent is None else (parent, [], [])
            calls[worker] = RemoteCall(join, self._id, state.step, across_hosts, *given)
        self.machines |= self._all("compile", calls)
        kinds = {description: worker for worker, description in self.machines.items()}
        if len(kinds) > 1:
            listed = "; ".join(f"{worker} has {description}" for description, worker in kinds.items())
            self._say_once("kinds", f"The workers differ, so a rerun may give other weights: {listed}.")

    def _all(self, name: str, calls: dict[str, RemoteCall]) -> dict[str, Any]:
        with closing(self._executor.pending(name)) as pending:
            return self._await(pending, calls)

    def _await(self, pending: PendingTasks, calls: dict[str, RemoteCall]) -> dict[str, Any]:
        """Every worker's result, or else the cause of the first failure."""
        allowed = max(_SHORTEST_DEADLINE, _DEADLINE_LEGS * self._slowest)
        deadline = time.monotonic() + allowed
        results: dict[str, Any] = {}
        failures: dict[str, Exception] = {}
        pending.submit([PinnedTask(worker, call) for worker, call in calls.items()])
        while pending.tasks and time.monotonic() < deadline:
            for task, outcome in pending.completed():
                (failures if isinstance(outcome, Exception) else results)[task.worker] = outcome
                if isinstance(outcome, Exception):
                    grace = (
                        _CALLERS_GRACE_SECONDS if isinstance(outcome, UnreachableError) else _GRACE_SECONDS
                    )
                    deadline = min(deadline, time.monotonic() + grace * isinstance(outcome, LinkError))
        if failures:
            raise _LegError(*self._cause(failures))
        if silent := calls.keys() - results.keys():
            self._slowest = 2 * allowed / _DEADLINE_LEGS
            raise _LegError(
                min(silent), LinkError(f"no answer in {allowed:.0f} s from {', '.join(sorted(silent))}")
            )
        return results

    def _cause(self, failures: dict[str, Exception]) -> tuple[str, Exception]:
        membership, members = self._executor.membership, self._members
        alive = membership.alive()
        for worker in members:
            if worker not in alive or isinstance(failures.get(worker), WorkerLostError):
                return worker, WorkerLostError()
        for worker, failure in failures.items():
            if not isinstance(failure, LinkError):
                return worker, failure
        cut_off = {
            each.rank: each.parent
            for each in self._positions
            if each.parent is not None and isinstance(failures.get(members[each.rank]), UnreachableError)
        }
        if not cut_off:
            worker, failure = next(iter(failures.items()))
            return worker, LinkError(f"worker {worker} lost a link to another: {failure}")
        child, parent = (members[rank] for rank in min(cut_off.items()))
        reason = f"{child} can't reach worker {parent}: {failures[child]}"
        if not self.rows_read:
            raise TidemillError(f"Worker {reason}. Let the workers connect to each other on any port.")
        for rank in suspects(self._positions, cut_off.keys()):
            membership.avoid(members[rank])
        return child, LinkError(f"worker {reason}")

    def _report_idle(self, workers: list[str]) -> None:
        if len(workers) > self._shards and (self._is_large or self._executor.reports_idle):
            self._say_once(
                "idle",
                f"{len(workers) - self._shards} of {len(workers)} workers stay idle, since a batch has "
                f"{self._shards} shard{'s' * (self._shards > 1)}. To use them, set training.shards = "
                f"{len(workers)}, with a larger batch_size or with local_steps.",
            )
        elif len(workers) < self._shards and any(
            self._executor.checked[each].threads > 1 for each in workers
        ):
            self._say_once(
                "threads",
                "Training uses one thread of each worker. To use every core, start the workers with "
                "--nworkers -1 --nthreads 1.",
            )

    def _say_once(self, topic: str, message: str) -> None:
        if topic not in self._said:
            self._said.add(topic)
            self._executor.progress.say(message)
