"""What both estimators share: their parameters, their state, and training."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from numbers import Integral
from typing import Any, ClassVar, Literal, Self

import numpy as np
from joblib import effective_n_jobs
from numpy.typing import NDArray
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.utils import check_consistent_length, check_random_state
from sklearn.utils.validation import check_is_fitted

import tidemill_kernels
from tidemill.config.loading import load_config
from tidemill.config.settings import Config
from tidemill.data.columns import MOST_NARROW_COLUMNS
from tidemill.errors import InputError
from tidemill.interface.arguments import dotted
from tidemill.interface.display import displayed
from tidemill.pipeline.scratch import train_once
from tidemill.readers.sources.frames import staged
from tidemill.sklearn.answers import answers
from tidemill.sklearn.samples import Inputs, Samples, as_sparse, named, reservoir
from tidemill.sklearn.validation import as_value_errors, checked_inputs
from tidemill.store.memory import in_memory
from tidemill.versions.model import Model
from tidemill.versions.snapshot import Snapshot

_KEYS = ("hidden", "members", "epochs", "batch_size", "learning_rate", "holdout", "categories", "device")
_OWN_KEYS = {
    **dict.fromkeys(
        ("data.train", "data.test", "data.target", "data.task", "data.key"), "X and y are the rows"
    ),
    **dict.fromkeys(("store", "cluster.address"), "use tidemill.train for that"),
    "data.weight": "pass sample_weight to fit",
    "training.class_weights": "use class_weight",
    "cluster.workers": "use n_jobs",
    "seed": "use random_state",
}
_COLUMN_KEYS = ("data.categories", "data.numbers", "data.dates", "data.ignore")
_MOST_DENSE_VALUES = 50_000_000


class Estimator(BaseEstimator):  # type: ignore[misc]
    _task: ClassVar[Literal["classification", "regression"]]
    _snapshot: Snapshot
    _replayed: Samples | None
    _rows_seen: int

    def __init__(
        self,
        *,
        hidden: Sequence[int] | None = None,
        members: int | None = None,
        width: int | None = None,
        epochs: int | None = None,
        batch_size: int | None = None,
        learning_rate: float | None = None,
        holdout: float | None = None,
        categories: Sequence[int | str] | None = None,
        settings: Mapping[str, Any] | None = None,
        replay_rows: int = 20_000,
        random_state: Any = 0,
        n_jobs: int | None = None,
        device: str = "cpu",
        verbose: bool = False,
    ) -> None:
        self.hidden, self.members, self.width = hidden, members, width
        self.epochs, self.batch_size, self.learning_rate = epochs, batch_size, learning_rate
        self.holdout, self.categories, self.settings = holdout, categories, settings
        self.replay_rows, self.random_state = replay_rows, random_state
        self.n_jobs, self.device, self.verbose = n_jobs, device, verbose

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_snapshot")

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in super().__getstate__().items() if name != "_model"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if self.__sklearn_is_fitted__():
            self._adopt(self._snapshot)

    def _forget(self) -> None:
        for name in [
            name for name in vars(self) if name.endswith("_") or name in ("_snapshot", "_model", "_replayed")
        ]:
            delattr(self, name)

    def _adopt(self, snapshot: Snapshot) -> None:
        # Always the same kernels, or a prediction's last bits would depend on how many came before it.
        backend = tidemill_kernels.load("cpu", "fused")
        self._snapshot, self._model = snapshot, Model(snapshot, backend, version=1)

    def _learn(
        self, x: Inputs, y: NDArray[Any], weights: NDArray[np.float64] | None, is_partial: bool
    ) -> Self:
        check_consistent_length(range(x.shape[0]), y)
        parent = self._snapshot if self.__sklearn_is_fitted__() else None
        earlier, seen = (self._replayed, self._rows_seen) if parent else (None, 0)
        # A later batch may have weights, and the columns can't change then.
        new = Samples(
            self._formed(x, parent), y, np.ones(len(y)) if is_partial and weights is None else weights
        )
        if weights is not None and not weights.all():
            if not weights.any():
                raise ValueError("Every row has a weight of zero. Give at least one a positive weight.")
            new = new.take(np.flatnonzero(weights))
        with (
            as_value_errors(),
            in_memory() as store,
            displayed(self.verbose) as progress,
            ExitStack() as stack,
        ):
            config = self._config(new, store.location, seen)
            frame, *replayed = (
                stack.enter_context(staged(each.content(), store)) for each in (new, earlier) if each
            )
            snapshot, self.metrics_ = train_once(
                config, replace(frame, location="X"), progress, parent and _weighted(parent), replayed, seen
            )
        self._adopt(snapshot)
        self._replayed = reservoir(earlier, new, seen, self.replay_rows, config.seed) if is_partial else None
        self._rows_seen = seen + len(new)
        return self

    def _formed(self, x: Inputs, parent: Snapshot | None) -> Inputs:
        """As the first batch was. A narrow matrix gives the model of its dense form."""
        rows, width = x.shape
        is_wide = width > MOST_NARROW_COLUMNS or rows * width > _MOST_DENSE_VALUES
        if parent.schema.columns.sparse if parent else sparse.issparse(x) and is_wide:
            return as_sparse(x)
        return named(x, getattr(self, "feature_names_in_", [f"x{each}" for each in range(width)]))

    def _config(self, samples: Samples, store: str, rows_seen: int) -> Config:
        given = dotted({"model.width": self.width, **{key: getattr(self, key) for key in _KEYS}})
        further = dotted(self.settings or {})
        for key in further.keys() & _OWN_KEYS.keys():
            raise InputError(f"settings can't have {key}: {_OWN_KEYS[key]}.")
        for key in further.keys() & given.keys():
            raise InputError(f"{key} is both a parameter and in settings. Keep the parameter.")
        if not isinstance(self.replay_rows, Integral) or self.replay_rows < 0:
            raise InputError(
                f"replay_rows is {self.replay_rows!r}, but it should be a whole number of 0 or more."
            )
        state = self.random_state
        seed = int(state if isinstance(state, Integral) else check_random_state(state).randint(2**31 - 1))
        own = {
            "store": store,
            # Or every batch would get the row order and the dropout masks of the first.
            "seed": int(np.random.default_rng([seed, rows_seen]).integers(2**31)) if rows_seen else seed,
            "cluster.workers": effective_n_jobs(self.n_jobs),
            "data": {"train": "X", "task": self._task, **samples.columns()},
        }
        # A fold may well have only categories that the others lack.
        settings = {"data.max_unknown": 1} | given | further
        for key in settings.keys() & _COLUMN_KEYS:
            settings[key] = _columns_of_x(key, settings[key], samples.x.shape[1])
        return load_config(None, settings | dotted(own))

    def _answer(self, X: Any, key: str) -> NDArray[Any]:
        check_is_fitted(self)
        with as_value_errors():
            return answers(self._model, checked_inputs(self, X, reset=False))[key]


def _columns_of_x(key: str, wanted: Any, width: int) -> list[Any]:
    """Indices count among X's columns, and not among the targets and weights that are stored after them."""
    columns = wanted if isinstance(wanted, list) else [wanted]
    for each in columns:
        if type(each) is int and not -width <= each < width:
            raise InputError(f"{key} names the column {each}, but X has the columns 0 to {width - 1}.")
    return [each % width if type(each) is int else each for each in columns]


def _weighted(snapshot: Snapshot) -> Snapshot:
    """With the column of weights that `partial_fit` writes, if `fit` had none."""
    columns = snapshot.schema.columns
    if columns.weight is not None:
        return snapshot
    name = str(int(columns.names[-1]) + 1) if columns.sparse else "sample_weight"
    while name in columns.names:
        name += "'"
    columns = replace(
        columns, names=(*columns.names, name), kinds=(*columns.kinds, "number"), weight=len(columns.names)
    )
    return replace(snapshot, schema=replace(snapshot.schema, columns=columns))
