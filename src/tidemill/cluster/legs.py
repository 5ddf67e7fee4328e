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

from distributed import Worker, get_worker, metrics
from distributed.worker_state_machine import ComputeTaskEvent

from tidemill.cluster.channel import Address, Listener, connect
from tidemill.cluster.shared_memory import MemoryLink, Offer, Region, take_up
from tidemill.training.plan import Leg, State
from tidemill.training.rank import Link, LinkError
from tidemill.training.shards import Position, subtrees
from tidemill.training.trainer import Trainer
from tidemill.versions.snapshot import Floats

_SOCKET, _MEMORY = b"s", b"m"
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
    position: Position
    trainer: Trainer
    turn: threading.Lock
    sockets: ExitStack = field(default_factory=ExitStack)
    listener: Listener = field(init=False)
    state: State | None = None


# By worker and run, since several workers may share a process.
_seats: WeakValueDictionary[tuple[str, str], _Seat] = WeakValueDictionary()


def take_seat(team: Team, plan: bytes, position: Position) -> Address | None:
    """A rank with children says where they can join it."""
    worker = get_worker()
    earlier = _seats.get((worker.address, team.run))
    if earlier and earlier.trainer.shards == position.shards:
        seat = _Seat(team, position, earlier.trainer, earlier.turn)
    else:
        seat = _Seat(team, position, Trainer(pickle.loads(plan), position.shards), threading.Lock())
    _seats[worker.address, team.run] = seat
    threading.Thread(target=_hold, args=(worker, worker.get_current_task(), seat), daemon=True).start()
    if not position.children:
        return None
    listener = Listener(worker.ip, worker.security.get_listen_args("worker")["ssl_context"])
    seat.listener = seat.sockets.enter_context(closing(listener))
    return worker.ip, listener.port


def join(team: Team, step: int, parent: Address | None, state: State | None) -> str:
    """Link up with the parent and the children, compile the kernels, and describe the processor and libraries."""
    with _seated(team) as seat:
        seat.state = state
        seat.trainer.rank.connect(seat.position, parent and _call(seat, parent), _admit(seat))
        seat.trainer.warm_up(step, state)
        return seat.trainer.backend.description


def run(team: Team, leg: Leg) -> Done:
    queued, started = _time_queued(), time.perf_counter()
    with _seated(team) as seat:
        seat.state, losses = seat.trainer.run(leg, seat.state) or (None, None)
        return Done(seat.trainer.feed.rows_read, queued, time.perf_counter() - started, seat.state, losses)


def _call(seat: _Seat, parent: Address) -> Link:
    tls = get_worker().connection_args["ssl_context"]
    with closing(Offer()) as offer:
        link, answer = connect(parent, seat.team.token, seat.position.rank, offer.message, tls, _watch)
        seat.sockets.callback(link.close)
        if answer == _SOCKET:
            return link
        region = Region(offer.descriptor, *_room(seat.trainer, seat.position.span))
        return MemoryLink(region, link, coordinating=False)


def _admit(seat: _Seat) -> list[Link]:
    children = seat.position.children
    joined = seat.listener.admit(seat.team.token, len(children), _watch) if children else []
    for link, _ in joined:
        seat.sockets.callback(link.close)
    links: list[Link] = []
    for (link, offer), child in zip(joined, children, strict=True):
        region = take_up(offer, *_room(seat.trainer, child.span))
        link.send(_MEMORY if region else _SOCKET)
        links.append(MemoryLink(region, link, coordinating=True) if region else link)
    return links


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


def _room(trainer: Trainer, shards: range) -> tuple[int, int]:
    return trainer.plan.network.size, len(list(subtrees(range(trainer.plan.sampling.shards), shards)))


def _watch() -> None:
    """A cancelled task keeps its thread until it returns, so a task that waits has to ask."""
    worker = get_worker()
    task = worker.state.tasks.get(worker.get_current_task())
    if task is None or task.state != "executing" or worker.status.name in ("closing", "closed"):
        raise LinkError("the leg was given up")
