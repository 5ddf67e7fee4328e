"""The tasks that a worker runs as a rank of a process group: set up, join, and then run leg after leg.

The worker keeps its trainer, which on the coordinator has the state, and its links, so a leg's tasks carry little.
It keeps them as long as Dask holds the result of `set_up`.
"""

from __future__ import annotations

import pickle
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field, replace
from typing import NamedTuple, cast

from tidemill.cluster.dask.holdings import held, hold
from tidemill.cluster.dask.internals import CurrentTask
from tidemill.cluster.dask.pieces import Arrays, Piece, cut
from tidemill.cluster.transport.shared_memory import accept_offer, make_offer
from tidemill.cluster.transport.sockets import Address, Listener, connect
from tidemill.training.checks import Advanced, Checks, advance
from tidemill.training.plan import Leg, State
from tidemill.training.rank import LinkError
from tidemill.training.trainer import Trainer
from tidemill.training.tree import Position


class GroupId(NamedTuple):
    """Names the workers that compute a run's legs until one comes or goes. `token` lets them link up."""

    run: str
    token: bytes


class LegReport(NamedTuple):
    """A rank's account of a leg. `queued` is how long the task waited for a thread, and `seconds` how long it trained.

    The coordinator gives a piece of the state, and the same of the best state of its checks, if that is another.
    """

    advanced: Advanced | None
    best_step: int | None
    piece: Arrays
    best_piece: Arrays
    rows_read: int
    queued: float
    seconds: float


@dataclass
class _Watch:
    """What the links call while they wait, on any thread. `task` is the one that is using them."""

    task: CurrentTask

    def __call__(self) -> None:
        self.task.raise_if_cancelled()


@dataclass
class _Member:
    """A worker's part in a group. `lock` goes with the trainer, which a cancelled leg's task may still be using."""

    group: GroupId
    position: Position
    trainer: Trainer
    lock: threading.Lock
    watch: _Watch
    sockets: ExitStack = field(default_factory=ExitStack)
    listener: Listener = field(init=False)
    best: State | None = None

    def leave(self) -> None:
        with self.lock:
            self.sockets.close()

    def read(self, piece: Piece) -> Arrays:
        return [self.trainer.read(self.trainer.plan.collections[number], span) for number, span in piece]

    def read_best(self, piece: Piece) -> Arrays:
        assert self.best
        return cut([self.best.collections[name] for name in self.trainer.plan.collections], piece)


def set_up(group: GroupId, plan: bytes, position: Position) -> Address:
    """Make the trainer, unless the shards are the same as before. Returns the host, and any port for children."""
    task, earlier = CurrentTask(), held(group.run)
    if isinstance(earlier, _Member) and earlier.trainer.shards == position.shards:
        trainer, lock = earlier.trainer, earlier.lock
    else:
        trainer, lock = Trainer(pickle.loads(plan), position.shards), threading.Lock()
    member = _Member(group, position, trainer, lock, _Watch(task))
    hold(group.run, member, member.leave)
    if not position.children:
        return task.host, 0
    member.listener = member.sockets.enter_context(closing(Listener(task.host, task.tls(serving=True))))
    return task.host, member.listener.port


def join(
    group: GroupId, step: int, across_hosts: bool, parent: Address | None, piece: Piece, values: Arrays
) -> str:
    """Link up with the parent and the children, compile the kernels, and describe the processor and libraries.

    The coordinator is also given the last piece of the state.
    """
    write(group, piece, values)
    with _member_of(group) as member:
        position, watch, up, down = member.position, member.watch, None, []
        if parent:
            link = connect(parent, group.token, position.rank, watch.task.tls(serving=False), watch)
            up = make_offer(member.sockets.enter_context(closing(link)))
        if position.children:
            links = member.listener.admit(group.token, len(position.children), watch)
            links = [member.sockets.enter_context(closing(link)) for link in links]
            down = [accept_offer(link) for link in links]
        member.trainer.connect(position, up, down, across_hosts)
        member.trainer.warm_up(step)
        return member.trainer.backend.description


def run(group: GroupId, leg: Leg, checks: Checks | None, piece: Piece, given: Arrays = ()) -> LegReport:
    """Compute a leg. The coordinator also returns a piece of the state after it, and may be `given` it before."""
    if given:
        write(group, piece, given)
    queued, started = CurrentTask().seconds_queued(), time.perf_counter()
    with _member_of(group) as member:
        best_step, values, best_values = None, cast(Arrays, []), cast(Arrays, [])
        if advanced := advance(member.trainer, leg, checks):
            member.best, values = advanced.checked.best, member.read(piece)
            best_step = member.best.step if member.best else None
            best_values = [] if best_step in (None, advanced.stop) else member.read_best(piece)
            advanced = advanced._replace(checked=replace(advanced.checked, best=None))
        seconds = time.perf_counter() - started - (advanced.waited if advanced else 0)
        return LegReport(
            advanced, best_step, values, best_values, member.trainer.feed.rows_read, queued, seconds
        )


def write(group: GroupId, piece: Piece, values: Arrays) -> None:
    """A piece of the state, whose arrays are the plan's collections."""
    with _member_of(group) as member:
        for (number, span), each in zip(piece, values, strict=True):
            member.trainer.write(member.trainer.plan.collections[number], span, each)


def read(group: GroupId, piece: Piece) -> Arrays:
    with _member_of(group) as member:
        return member.read(piece)


def read_best(group: GroupId, piece: Piece) -> Arrays:
    with _member_of(group) as member:
        return member.read_best(piece)


@contextmanager
def _member_of(group: GroupId) -> Iterator[_Member]:
    member = held(group.run)
    if not isinstance(member, _Member) or member.group != group:
        raise LinkError("the worker has left the process group")
    with member.lock:
        member.watch.task = CurrentTask()
        try:
            yield member
        except BaseException:
            # So that nobody waits for this worker.
            member.sockets.close()
            raise
