"""`tidemill.train`: a run of the pipeline on a config's files, or on a frame."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, fields
from functools import partial
from pathlib import Path
from typing import Any, Literal, get_args

import pyarrow as pa

from tidemill.cluster.access import InProcess
from tidemill.config.loading import load_config
from tidemill.config.settings import Config
from tidemill.errors import InputError
from tidemill.interface.arguments import dotted, holds_rows, is_data_table
from tidemill.interface.display import displayed
from tidemill.interface.driver import drive
from tidemill.interface.tables import as_table
from tidemill.pipeline import runs
from tidemill.readers.sources.files import find
from tidemill.readers.sources.frames import Frame, staged
from tidemill.store import open_store
from tidemill.store.markers import marked
from tidemill.store.memory import Memory, in_memory
from tidemill.versions.ledger import Ledger
from tidemill.versions.model import Model, load
from tidemill.wording import outcome_lines, refusal_lines, score

Executor = Literal["auto", "threads", "dask"]

# Under this many bytes of new and stored rows, threads are done before worker processes have paid for their start.
_SMALL_BYTES = 64 * 2**20
_KEYS = tuple(each.name for each in fields(runs.Outcome))


@dataclass(frozen=True, repr=False)
class Run(runs.Outcome, Mapping[str, Any]):
    """What a run came to. The keys of `train --json` are both its attributes and its items."""

    _model: Model | None = field(default=None, compare=False)

    @property
    def model(self) -> Model:
        """The version that was live when the run ended, which after a rejection is the earlier one."""
        if self.outcome == "trial":
            raise InputError("A trial keeps no model. Train without trial=True for one.")
        if self._model is None:
            raise InputError(f"No version has gone live, so there is no model. {self}")
        return self._model

    def __getitem__(self, key: str) -> Any:
        if key not in _KEYS:
            raise KeyError(key)
        return getattr(self, key)

    def __iter__(self) -> Iterator[str]:
        return iter(_KEYS)

    def __len__(self) -> int:
        return len(_KEYS)

    def __repr__(self) -> str:
        return f"<Run {self.outcome}: version {self.version}, {score(self.metrics)}>"

    def __str__(self) -> str:
        return "\n".join([*outcome_lines(self), *refusal_lines(self.refused)])


def train(
    config: Any = None,
    *,
    data: Any = None,
    fresh: bool = False,
    trial: bool = False,
    progress: bool = True,
    executor: Executor = "auto",
    **settings: Any,
) -> Run:
    """Store what is new, train on it, and let the result go live unless it is worse.

    `config` is the path of a config. `data` takes the place of its `data.train`: files, or a pandas, Polars or Arrow
    frame. Any other key of the config is an argument, as in `target="y"` or `training={"epochs": 20}`. Without a
    config, a `store` or a `name`, nothing is kept but the run's `model`.

    `fresh` trains from scratch on all stored rows, and `trial` changes nothing in the store. By default, a small job
    runs on threads of this process and a large one on Dask; the weights are the same. Bad input raises InputError.
    """
    path, given = _arguments(config, data, settings)
    tables = {key: as_table(value) for key, value in given.items() if holds_rows(key, value)}
    with ExitStack() as stack:
        if not path and not given.keys() & {"store", "name"}:
            given["store"] = stack.enter_context(in_memory()).location
        job = load_config(path, given | dict.fromkeys(tables, "frame"))
        on_dask = _wants_dask(job, executor, tables.get("data.train"))
        job, frames = _with_frames(job, tables, on_dask, stack)
        workers = None if on_dask else InProcess()
        work = partial(runs.trial if trial else runs.train, job, fresh=fresh, workers=workers, frames=frames)
        shown = stack.enter_context(displayed(progress))
        outcome = drive(work, shown) if on_dask else work(shown)
        live = outcome.version if outcome.outcome == "promoted" else Ledger(open_store(job.store)).live
        run = Run(**vars(outcome), _model=load(job.store, live) if live and not trial else None)
        shown.say(str(run))
    return run


def _arguments(config: Any, data: Any, settings: dict[str, Any]) -> tuple[Path | None, dict[str, Any]]:
    """The config's path, and the keys that override it. The first argument may also be the data, or the tables."""
    if isinstance(config, Mapping) and is_data_table(config.get("data")):
        return None, dotted(config) | _arguments(None, data, settings)[1]
    is_path = isinstance(config, str | os.PathLike)
    if config is not None and not (is_path and Path(config).suffix.lower() in (".toml", ".cfg")):
        if data is None:
            config, data = None, config
        elif (
            isinstance(data, Mapping)
            and "train" not in data
            and is_data_table(table := {**data, "train": config})
        ):
            config, data = None, table
    if config is not None and not is_path:
        raise InputError(
            "The rows are given twice: as the first argument, and as data. Name the target with target=."
        )
    given = dotted({"data" if is_data_table(data) else "data.train": data, **settings})
    return config and Path(config), given


def _wants_dask(config: Config, executor: Executor, table: pa.Table | None) -> bool:
    if executor not in get_args(Executor):
        raise InputError(f'executor is {executor!r}, but it should be "auto", "threads" or "dask".')
    store, address = open_store(config.store), config.cluster.address
    if address and executor == "threads":
        raise InputError('executor is "threads", but cluster.address names a Dask scheduler. Remove one.')
    if address or executor == "dask":
        if isinstance(store, Memory):
            raise InputError("Dask's workers need a store that they all can reach. Name one with store=.")
        return True
    if executor == "threads" or isinstance(store, Memory):
        return False
    size = sum(each.size for each in store.list("segments")) + (0 if table is None else table.nbytes)
    # Whether a missing file matters is for the run to say.
    for pattern in config.data.train if table is None else ():
        with suppress(InputError):
            size += sum(each.size for each in find([pattern]))
    return size > _SMALL_BYTES


def _with_frames(
    config: Config, tables: dict[str, pa.Table], on_dask: bool, stack: ExitStack
) -> tuple[Config, list[Frame]]:
    """The config with the frames' names in the place of files, and the frames."""
    if not tables:
        return config, []
    store = open_store(config.store) if on_dask else stack.enter_context(in_memory())
    # It keeps `prune` from the frames.
    stack.enter_context(marked(store))
    frames = {key: stack.enter_context(staged(tables.pop(key), store)) for key in list(tables)}
    names = {key.removeprefix("data."): (frame.name,) for key, frame in frames.items()}
    return config.model_copy(update={"data": config.data.model_copy(update=names)}), [*frames.values()]
