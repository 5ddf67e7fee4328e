"""What a worker runs for its team: take a seat, join the channel, and then coordinate or follow leg after leg.

A seat holds the trainer, the links and, on the coordinator, the state, so a leg's tasks carry almost nothing.
It lasts as long as Dask holds the result of `take_seat`, and so never outlives its driver.
"""

from __future__ import annotations

import pickle
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field
from weakref import WeakValueDictionary

import numpy as np
from distributed import Worker, get_worker, metrics
from distributed.worker_state_machine import ComputeTaskEvent

from tidemill.cluster.channel import Address, LinkError, Listener, connect
from tidemill.cluster.shared_memory import MemoryLink, Offer, Region, take_up
from tidemill.training.device_check import compare_with_cpu
from tidemill.training.links import Link
from tidemill.training.plan import Leg, State
from tidemill.training.shards import subtrees
from tidemill.training.trainer import Trainer
from tidemill.versions.snapshot import Floats

_SOCKET, _MEMORY = b"s", b"m"
_CHECKED_ROWS = 512
_HOLD_SECONDS = 0.5


@dataclass(frozen=True)
class Team:
    """The workers that compute a run's legs until one comes or goes. `token` admits them to the channel."""

    run: str
    token: bytes


@dataclass(frozen=True)
class Done:
    """`queued` is how long the task waited for a thread, and `seconds` how long it then ran."""

    rows_read: int
    queued: float
    seconds: float
    state: State | None = None
    losses: Floats | None = None


@dataclass
class _Seat:
    """`turn` goes with the trainer: a task of a leg that was given up may still be using it in another thread."""

    team: Team
    shares: list[range]
    trainer: Trainer
    turn: threading.Lock
    sockets: ExitStack = field(default_factory=ExitStack)
    links: list[Link] = field(default_factory=list)
    listener: Listener = field(init=False)
    state: State = field(init=False)


# By worker and run, since several workers may share a process.
_seats: WeakValueDictionary[tuple[str, str], _Seat] = WeakValueDictionary()


def take_seat(team: Team, plan: bytes, shares: list[range], rank: int) -> Address | None:
    """`shares` are each rank's shards. A coordinator with followers says where they can join it."""
    worker = get_worker()
    earlier = _seats.get((worker.address, team.run))
    if earlier and earlier.trainer.shards == shares[rank]:
        seat = _Seat(team, shares, earlier.trainer, earlier.turn)
    else:
        seat = _Seat(team, shares, Trainer(pickle.loads(plan), shares[rank]), threading.Lock())
    _seats[worker.address, team.run] = seat
    threading.Thread(target=_hold, args=(worker, worker.get_current_task(), seat), daemon=True).start()
    if rank or len(shares) == 1:
        return None
    listener = Listener(worker.ip, worker.security.get_listen_args("worker")["ssl_context"])
    seat.listener = seat.sockets.enter_context(closing(listener))
    return worker.ip, listener.port


def admit(team: Team, state: State) -> str:
    """Take in the followers, compile the kernels, and describe the processor and libraries."""
    with _seated(team) as seat:
        seat.state = state
        if others := seat.shares[1:]:
            joined = seat.listener.admit(team.token, len(others), _watch)
            for link, _ in joined:
                seat.sockets.callback(link.close)
            for (link, offer), shards in zip(joined, others, strict=True):
                region = take_up(offer, *_room(seat.trainer, shards))
                link.send(_MEMORY if region else _SOCKET)
                link.send(state.weights)
                seat.links.append(MemoryLink(region, link, coordinating=True) if region else link)
        return _warm_up(seat.trainer, state)


def join(team: Team, address: Address, rank: int, step: int) -> str:
    """A follower's side of `admit`."""
    tls = get_worker().connection_args["ssl_context"]
    with _seated(team) as seat, closing(Offer()) as offer:
        trainer = seat.trainer
        link, answer = connect(address, team.token, rank, offer.message, tls, _watch)
        seat.sockets.callback(link.close)
        region = Region(offer.descriptor, *_room(trainer, trainer.shards)) if answer == _MEMORY else None
        seat.links.append(MemoryLink(region, link, coordinating=False) if region else link)
        weights = np.empty(trainer.plan.network.size, np.float32)
        link.receive(weights)
        return _warm_up(
            trainer, State(step, weights, (np.zeros_like(weights),) * len(trainer.plan.outer_optimiser.slots))
        )


def coordinate(team: Team, leg: Leg) -> Done:
    queued, started = _time_queued(), time.perf_counter()
    with _seated(team) as seat:
        followers = list(zip(seat.links, seat.shares[1:], strict=True))
        seat.state, losses = seat.trainer.coordinate(leg, seat.state, followers)
        return Done(seat.trainer.feed.rows_read, queued, time.perf_counter() - started, seat.state, losses)


def follow(team: Team, leg: Leg) -> Done:
    queued, started = _time_queued(), time.perf_counter()
    with _seated(team) as seat:
        seat.trainer.follow(leg, seat.links[0])
        return Done(seat.trainer.feed.rows_read, queued, time.perf_counter() - started)


def _time_queued() -> float:
    worker, now = get_worker(), metrics.time()
    key = worker.get_current_task()
    # A copy, since the worker's own thread adds to the log.
    for event in reversed(worker.state.stimulus_log.copy()):
        if isinstance(event, ComputeTaskEvent) and event.key == key:
            return max(now - (event.handled or now), 0.0)
    return 0.0


def _hold(worker: Worker, key: object, seat: _Seat) -> None:
    while key in worker.state.tasks:
        time.sleep(_HOLD_SECONDS)
    with seat.turn:
        seat.sockets.close()


@contextmanager
def _seated(team: Team) -> Iterator[_Seat]:
    seat = _seats.get((get_worker().address, team.run))
    if seat is None or seat.team != team:
        raise LinkError("the worker has left the team")
    with seat.turn:
        try:
            yield seat
        except BaseException:
            # So that nobody waits for this worker.
            seat.sockets.close()
            raise


def _warm_up(trainer: Trainer, state: State) -> str:
    plan, backend = trainer.plan, trainer.backend
    trainer.warm_up(state)
    if backend.device != "cpu":
        _, (rows, *_) = next(trainer.feed.batches(state.step, state.step + 1))
        x, y = (backend.download(each[rows[:_CHECKED_ROWS]]) for each in (trainer.feed.x, trainer.feed.y))
        if len(x):
            compare_with_cpu(plan.network, plan.loss, plan.optimiser, backend, state.weights, x, y)
    return backend.description


def _room(trainer: Trainer, shards: range) -> tuple[int, int]:
    return trainer.plan.network.size, len(list(subtrees(range(trainer.plan.sampling.shards), shards)))


def _watch() -> None:
    """A cancelled task keeps its thread until it returns, so a task that waits has to ask."""
    worker = get_worker()
    task = worker.state.tasks.get(worker.get_current_task())
    if task is None or task.state != "executing" or worker.status.name in ("closing", "closed"):
        raise LinkError("the leg was given up")
