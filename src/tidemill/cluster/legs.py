"""What a worker runs for a leg: warm up, open the channel, and coordinate or follow."""

from __future__ import annotations

import pickle
import threading
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass

from distributed import get_worker
from distributed.comm.addressing import get_address_host

from tidemill.cluster.channel import Address, LinkError, Listener, Watch, connect
from tidemill.cluster.shared_memory import MemoryLink, Offer, Region, take_up
from tidemill.training.device_check import compare_with_cpu
from tidemill.training.links import Link
from tidemill.training.plan import Floats, Leg, State
from tidemill.training.shards import subtrees
from tidemill.training.trainer import Trainer

_SOCKET, _MEMORY = b"s", b"m"
# A driver that died never says that it is done, so a worker keeps only the latest runs' buffers.
_KEPT_TRAINERS = 2
_CHECKED_ROWS = 64

_lock = threading.Lock()
_trainers: dict[str, Trainer] = {}
_listeners: dict[str, Listener] = {}


@dataclass(frozen=True)
class Post:
    """A worker's place in a run. The plan is pickled, since a worker that has its trainer needn't open it."""

    run: str
    plan: bytes
    teams: list[range]
    rank: int

    @property
    def shards(self) -> range:
        return self.teams[self.rank]


@dataclass(frozen=True)
class Done:
    rows_read: int
    state: State | None = None
    losses: Floats | None = None


def warm_up(post: Post, state: State) -> str:
    """Compile the kernels, and describe the processor and libraries."""
    with _trainer(post) as trainer:
        plan, backend = trainer.plan, trainer.backend
        trainer.warm_up(state)
        if backend.device != "cpu":
            _, (rows, *_) = next(trainer.feed.batches(state.step, state.step + 1))
            x, y = (backend.download(each[rows[:_CHECKED_ROWS]]) for each in (trainer.feed.x, trainer.feed.y))
            if len(x):
                compare_with_cpu(plan.network, plan.loss, plan.optimiser, backend, state.weights, x, y)
        return backend.description


def listen(run: str) -> Address:
    worker = get_worker()
    listener = Listener(worker.ip, worker.security.get_listen_args("worker")["ssl_context"])
    if abandoned := _listeners.pop(run, None):
        abandoned.close()
    _listeners[run] = listener
    return get_address_host(worker.address), listener.port


def coordinate(post: Post, leg: Leg, state: State, token: bytes) -> Done:
    with _trainer(post) as trainer, ExitStack() as sockets:
        followers: list[tuple[Link, range]] = []
        if others := post.teams[1:]:
            joined = _listeners.pop(post.run).admit(token, len(others), _watch())
            for link, _ in joined:
                sockets.callback(link.close)
            for (link, offer), shards in zip(joined, others, strict=True):
                region = take_up(offer, *_room(trainer, shards))
                link.send(_MEMORY if region else _SOCKET)
                followers.append((MemoryLink(region, link, coordinating=True) if region else link, shards))
        state, losses = trainer.coordinate(leg, state, followers)
        return Done(trainer.feed.rows_read, state, losses)


def follow(post: Post, leg: Leg, address: Address, token: bytes) -> Done:
    tls = get_worker().connection_args["ssl_context"]
    with (
        _trainer(post) as trainer,
        closing(Offer()) as offer,
        closing(connect(address, token, post.rank, offer.message, tls, _watch())) as link,
    ):
        answer = bytearray(1)
        link.receive(answer)
        if answer == _MEMORY:
            region = Region(offer.descriptor, *_room(trainer, trainer.shards))
            trainer.follow(leg, MemoryLink(region, link, coordinating=False))
        else:
            trainer.follow(leg, link)
        return Done(trainer.feed.rows_read)


def release(run: str) -> None:
    if listener := _listeners.pop(run, None):
        listener.close()
    if trainer := _trainers.pop(run, None):
        trainer.feed.close()


@contextmanager
def _trainer(post: Post) -> Iterator[Trainer]:
    """Taken out of the cache while in use: a task of an abandoned leg may still be running in another thread."""
    trainer = _trainers.pop(post.run, None)
    if trainer is None or trainer.shards != post.shards:
        del trainer
        trainer = Trainer(pickle.loads(post.plan), post.shards)
    try:
        yield trainer
    finally:
        with _lock:
            _trainers[post.run] = trainer
            for run in list(_trainers)[:-_KEPT_TRAINERS]:
                release(run)


def _room(trainer: Trainer, shards: range) -> tuple[int, int]:
    return trainer.plan.network.size, len(list(subtrees(range(trainer.plan.diet.shards), shards)))


def _watch() -> Watch:
    worker = get_worker()
    task = worker.state.tasks[worker.get_current_task()]

    def watch() -> None:
        if task.state != "executing" or worker.status.name.startswith("clos"):
            raise LinkError("the leg was given up")

    return watch
