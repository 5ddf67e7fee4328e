"""The tasks that a worker runs as a rank of a process group: set up, join, and then run leg after leg.

The worker keeps its trainer, which on the coordinator has the state, and its links, so a leg's tasks carry little.
It keeps them as long as Dask holds the result of `set_up`, and so they never outlive their driver.
"""

from __future__ import annotations

import pickle
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple
from weakref import WeakValueDictionary

from tidemill.cluster.dask.internals import CurrentTask, raise_if_cancelled
from tidemill.cluster.transport.shared_memory import accept_offer, make_offer
from tidemill.cluster.transport.sockets import Address, Listener, connect
from tidemill.graph.network import Floats
from tidemill.training.plan import Leg
from tidemill.training.rank import LinkError
from tidemill.training.shards import Position, subtrees
from tidemill.training.trainer import Trainer

_HOLD_SECONDS = 0.5


Piece = list[tuple[str, slice]]
"""Stretches of the state's vectors that travel in one task."""


class GroupId(NamedTuple):
    """Names the workers that compute a run's legs until one comes or goes. `token` lets them link up."""

    run: str
    token: bytes


class LegReport(NamedTuple):
    """A rank's account of a leg. `queued` is how long the task waited for a thread, and `seconds` how long it ran."""

    losses: Floats | None
    piece: list[Floats]
    rows_read: int
    queued: float
    seconds: float


@dataclass
class _Member:
    """A worker's part in a group. `lock` goes with the trainer, which a cancelled leg's task may still be using."""

    group: GroupId
    position: Position
    trainer: Trainer
    lock: threading.Lock
    sockets: ExitStack = field(default_factory=ExitStack)
    listener: Listener = field(init=False)


# By worker and run, since several workers may share a process.
_members: WeakValueDictionary[tuple[str, str], _Member] = WeakValueDictionary()


def set_up(group: GroupId, plan: bytes, position: Position) -> Address | None:
    """Make the trainer, unless the shards are the same as before. A rank with children says where it listens."""
    task = CurrentTask()
    earlier = _members.get((task.address, group.run))
    if earlier and earlier.trainer.shards == position.shards:
        member = _Member(group, position, earlier.trainer, earlier.lock)
    else:
        member = _Member(group, position, Trainer(pickle.loads(plan), position.shards), threading.Lock())
    _members[task.address, group.run] = member
    threading.Thread(target=_hold, args=(task, member), daemon=True).start()
    if not position.children:
        return None
    member.listener = member.sockets.enter_context(closing(Listener(task.host, task.tls(serving=True))))
    return task.host, member.listener.port


def join(group: GroupId, step: int, parent: Address | None, piece: Piece, values: list[Floats]) -> str:
    """Link up with the parent and the children, compile the kernels, and describe the processor and libraries.

    The coordinator is also given the last piece of the state.
    """
    write(group, piece, values)
    with _member_of(group) as member:
        position, plan, up, down = member.position, member.trainer.plan, None, []

        def room(child: Position) -> tuple[int, int]:
            size = max(plan.network.size, plan.sums.size - 1)
            return size, len(list(subtrees(range(plan.sampling.shards), child.span)))

        if parent:
            link = connect(
                parent, group.token, position.rank, CurrentTask().tls(serving=False), raise_if_cancelled
            )
            up = make_offer(member.sockets.enter_context(closing(link)), *room(position))
        if position.children:
            links = member.listener.admit(group.token, len(position.children), raise_if_cancelled)
            links = [member.sockets.enter_context(closing(link)) for link in links]
            down = [
                accept_offer(link, *room(each)) for link, each in zip(links, position.children, strict=True)
            ]
        member.trainer.rank.connect(position, up, down)
        member.trainer.warm_up(step)
        return member.trainer.backend.description


def run(group: GroupId, leg: Leg, piece: Piece) -> LegReport:
    """Compute a leg. The coordinator also returns a piece of the state after it."""
    queued, started = CurrentTask().seconds_queued(), time.perf_counter()
    with _member_of(group) as member:
        losses = member.trainer.advance(leg)
        values = [] if losses is None else [member.trainer.read(*span) for span in piece]
        return LegReport(losses, values, member.trainer.feed.rows_read, queued, time.perf_counter() - started)


def write(group: GroupId, piece: Piece, values: list[Floats]) -> None:
    with _member_of(group) as member:
        for span, each in zip(piece, values, strict=True):
            member.trainer.write(*span, each)


def read(group: GroupId, piece: Piece) -> list[Floats]:
    with _member_of(group) as member:
        return [member.trainer.read(*span) for span in piece]


def _hold(task: CurrentTask, member: _Member) -> None:
    while task.is_held():
        time.sleep(_HOLD_SECONDS)
    with member.lock:
        member.sockets.close()


@contextmanager
def _member_of(group: GroupId) -> Iterator[_Member]:
    member = _members.get((CurrentTask().address, group.run))
    if member is None or member.group != group:
        raise LinkError("the worker has left the process group")
    with member.lock:
        try:
            yield member
        except BaseException:
            # So that nobody waits for this worker.
            member.sockets.close()
            raise
