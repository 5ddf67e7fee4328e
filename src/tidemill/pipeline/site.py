"""Where a run's work is done. The cluster is started, and Dask imported, only once there is work for it."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeVar

from tidemill.cluster.access import Access
from tidemill.config.settings import Config
from tidemill.errors import InputError, TidemillError
from tidemill.progress import Progress
from tidemill.readers.sources import Source
from tidemill.samples.arrivals import survey
from tidemill.store.markers import marked
from tidemill.store.objects import Store
from tidemill.training.plan import Engine

if TYPE_CHECKING:
    from tidemill.cluster.pool import Pool

Item = TypeVar("Item")
Result = TypeVar("Result")

_CACHE_MB = {"cpu": 256, "cuda": 2048}
_MOST_THREADS = 8


class Site(ExitStack):
    def __init__(self, config: Config, progress: Progress, standing: Access | None = None) -> None:
        super().__init__()
        self._config, self._progress, self._standing = config, progress, standing

    @cached_property
    def pool(self) -> Pool:
        from tidemill.cluster.connection import connect
        from tidemill.cluster.pool import Pool

        self._progress.advance("start workers", 0, None)
        store = Store(self._config.store)
        marker = self.enter_context(marked(store))
        client = self.enter_context(connect(self._config.cluster, self._standing))
        pool = Pool(client, self._config.cluster, store, marker, self._progress)
        workers = len(pool.workers())
        self._progress.advance("start workers", workers, workers)
        return pool

    @cached_property
    def engine(self) -> Engine:
        settings = self._config.cluster
        device: Any = "cuda" if self.pool.on_gpus() else "cpu"
        megabytes = _CACHE_MB[device] if settings.cache_mb is None else settings.cache_mb
        return Engine(device, settings.kernels, settings.tf32, megabytes * 2**20)

    def near_files(
        self, name: str, function: Callable[[Item], Result], items: Iterable[Item]
    ) -> list[Result]:
        """Map light work where the sample files can be read: here, unless the cluster is somebody else's."""
        if self._config.cluster.address:
            return self.pool(name, function, items)
        with ThreadPoolExecutor(min(os.cpu_count() or 1, _MOST_THREADS)) as threads:
            return list(threads.map(function, items))

    def sources(self, patterns: Iterable[str], known: Iterable[str] = ()) -> list[Source]:
        """The training files among `patterns`. On a configured cluster, every worker must find them all."""
        arguments = list(patterns), self._config.data.test, set(known), self._config.store
        if not self._config.cluster.address:
            return survey(*arguments)
        earlier = self.pool.everywhere("find", survey, *arguments)
        if all(isinstance(each, InputError) for each in earlier.values()):
            raise next(iter(earlier.values()))
        found = {each.name: each for seen in earlier.values() if isinstance(seen, list) for each in seen}
        if all(isinstance(seen, list) and len(seen) == len(found) for seen in earlier.values()):
            return [found[name] for name in sorted(found)]
        # A file may have arrived between two workers' looks, so those who missed one look again.
        for worker, seen in self.pool.everywhere("find", survey, *arguments).items():
            if isinstance(seen, Exception):
                raise TidemillError(f"Worker {worker} can't reach the sample files: {seen}")
            if missing := found.keys() - {each.name for each in seen}:
                raise TidemillError(
                    f"Worker {worker} can't see {min(missing)}. Mount it on every worker, or use a bucket."
                )
        return [found[name] for name in sorted(found)]
