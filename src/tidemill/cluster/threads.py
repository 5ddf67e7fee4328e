"""The executor that needs no Dask: its workers are threads of this process."""

from __future__ import annotations

import os
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from queue import SimpleQueue

import tidemill_kernels
from tidemill.cluster.local import MOST_WORKERS, count_gpus, explained
from tidemill.config.cluster import ClusterConfig
from tidemill.executor import Item, Result, one_by_one, serially
from tidemill.graph.network import Floats
from tidemill.progress import Progress
from tidemill.training.checks import Checks, advance
from tidemill.training.loop import LegResult
from tidemill.training.plan import Leg, Plan, State
from tidemill.training.rank import LinkError
from tidemill.training.trainer import Trainer
from tidemill.training.tree import topology


class ThreadExecutor:
    """Runs tasks on `cluster.workers` threads, and work for a GPU on one."""

    recoveries = 0

    def __init__(self, settings: ClusterConfig, progress: Progress) -> None:
        self._settings, self._progress = settings, progress
        self._workers = settings.workers or min(os.cpu_count() or 1, MOST_WORKERS)
        if settings.device == "cuda":
            self.take_gpus()

    def map(self, name: str, function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
        results = []
        with _threads(self._workers) as threads:
            for result in threads.map(function, items):
                results.append(result)
                self._progress.advance(name, len(results), len(items))
        return results

    def stream(
        self, name: str, function: Callable[[Item], Result], items: Iterable[Item]
    ) -> Iterator[Result]:
        if self._workers == 1:
            yield from one_by_one(name, function, items)
            return
        ahead: deque[Future[Result]] = deque()
        with _threads(self._workers) as threads:
            try:
                for item in items:
                    ahead.append(threads.submit(function, item))
                    if len(ahead) > 2 * self._workers:
                        yield ahead.popleft().result()
                while ahead:
                    yield ahead.popleft().result()
            finally:
                threads.shutdown(cancel_futures=True)

    def map_on_gpus(
        self, name: str, function: Callable[[Item], Result], items: Sequence[Item]
    ) -> list[Result]:
        with explained():
            return serially(name, function, items)

    def take_gpus(self) -> bool:
        return bool(count_gpus(self._settings))

    def process_group(self, plan: Plan) -> ThreadProcessGroup:
        return ThreadProcessGroup(plan, self._workers if plan.engine.device == "cpu" else 1)


class ThreadProcessGroup:
    """A trainer for each thread, linked by queues. The calling thread is the coordinator, so Ctrl-C reaches it."""

    def __init__(self, plan: Plan, workers: int) -> None:
        positions = topology(plan.sampling.shards, workers)
        with explained():
            self._trainers = [Trainer(plan, position.shards) for position in positions]
        self._queues: list[SimpleQueue[Floats | None]] = [SimpleQueue() for _ in range(2 * len(positions))]
        up, down = self._queues[::2], self._queues[1::2]
        for rank, (position, trainer) in enumerate(zip(positions, self._trainers, strict=True)):
            children = [_QueueLink(up[child.rank], down[child.rank]) for child in position.children]
            trainer.connect(position, _QueueLink(down[rank], up[rank]) if rank else None, children)
        self.machines: dict[str, str] = {}
        self.rows_read: dict[str, int] = {}

    def run_leg(self, leg: Leg, state: State, checks: Checks | None = None) -> LegResult:
        named = {f"thread {rank}": trainer for rank, trainer in enumerate(self._trainers)}
        self._trainers[0].load(state)
        if not self.machines:
            self._on_all(lambda trainer: trainer.warm_up(leg.start))
            self.machines = {name: trainer.backend.description for name, trainer in named.items()}
        started = time.perf_counter()
        advanced = self._on_all(lambda trainer: advance(trainer, leg, checks))
        assert advanced
        stop, losses, checked, waited = advanced
        state = self._trainers[0].state(stop)
        self.rows_read = {name: trainer.feed.rows_read for name, trainer in named.items()}
        seconds = time.perf_counter() - started - waited
        return LegResult(state, losses, seconds, len(named), 0.0, checked, waited)

    def close(self) -> None:
        for queue in self._queues:
            queue.put(None)

    def _on_all(self, work: Callable[[Trainer], Result]) -> Result:
        """The coordinator's result, or the failure of whichever rank failed first."""

        def run(trainer: Trainer) -> Result:
            try:
                return work(trainer)
            except BaseException:
                # So that nobody waits for this rank.
                self.close()
                raise

        with _threads(len(self._trainers)) as threads:
            others = [threads.submit(run, trainer) for trainer in self._trainers[1:]]
            try:
                return run(self._trainers[0])
            finally:
                for other in others:
                    if (error := other.exception()) and not isinstance(error, LinkError):
                        raise error


@dataclass(frozen=True)
class _QueueLink:
    inbox: SimpleQueue[Floats | None]
    outbox: SimpleQueue[Floats | None]

    def send(self, piece: Floats) -> None:
        self.outbox.put(piece.copy())

    def receive(self, into: Floats) -> None:
        into[:] = self._next()

    def add_to(self, total: Floats) -> None:
        total += self._next()

    def _next(self) -> Floats:
        if (piece := self.inbox.get()) is None:
            raise LinkError("the process group was closed")
        return piece


@contextmanager
def _threads(count: int) -> Iterator[ThreadPoolExecutor]:
    # BLAS's thread count is the process's. Without this outer session, the first thread to finish would restore
    # it under the others, and the last would leave it at one.
    outer = tidemill_kernels.load("cpu", "reference").session()
    with explained(), outer, ThreadPoolExecutor(count, "tidemill-worker") as threads:
        yield threads
