"""What both estimators share: their parameters, the checks of X, training, and the net's answers."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from numbers import Integral
from typing import Any, ClassVar, Literal, Self

import numpy as np
import pyarrow as pa
from joblib import effective_n_jobs
from numpy.typing import NDArray
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.utils import check_array, check_consistent_length, check_random_state
from sklearn.utils.validation import check_is_fitted, check_non_negative, validate_data

import tidemill_kernels
from tidemill.config.loading import load_config
from tidemill.config.settings import Config
from tidemill.data.columns import PANDAS_INDEX
from tidemill.errors import InputError
from tidemill.graph.objective import STANDARD_ROWS
from tidemill.interface.arguments import dotted
from tidemill.interface.display import displayed
from tidemill.interface.tables import as_table
from tidemill.models.sizing import MOST_EMBEDDED_COLUMNS
from tidemill.pipeline.scratch import train_once
from tidemill.readers import limits
from tidemill.readers.sources.frames import staged
from tidemill.sklearn.samples import Inputs, Samples, named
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
# The values that `partial_fit` keeps for replay, and those of a sparse matrix that is taken as a plain table.
_MOST_REPLAYED_VALUES, _MOST_DENSE_VALUES = 2_000_000, 50_000_000
_BLOCK_ROWS = STANDARD_ROWS[-1]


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

    def _inputs(self, X: Any, reset: bool) -> Inputs:
        """Frames keep their types. Names and widths are checked by scikit-learn's rules."""
        if isinstance(X, pa.Table) and PANDAS_INDEX in X.column_names:
            X = X.drop_columns(PANDAS_INDEX)
        is_frame = hasattr(X, "columns") and len(getattr(X, "shape", ())) == 2
        if is_frame and min(X.shape):
            with _as_value_errors():
                x = as_table(X)
        else:
            # NumPy would turn the numbers of a mixed list into text.
            is_mixed = isinstance(X, list) and np.asarray(X[:1]).dtype.kind in "SU"
            x = check_array(
                np.asarray(X, object) if is_mixed else X,
                accept_sparse="csr",
                dtype=None,
                ensure_all_finite="allow-nan",
                estimator=self,
                input_name="X",
            )
            for kind in {dict, list, set}.intersection(map(type, x.flat)) if x.dtype == object else ():
                raise TypeError(
                    f"Each value of the argument must be a string, a date or a number, not a {kind.__name__}."
                )
        validate_data(self, X if is_frame else x, reset=reset, skip_check_array=True)
        return sparse.csr_array(x) if sparse.issparse(x) else x

    def _weights(self, sample_weight: Any, rows: int) -> NDArray[np.float64] | None:
        if sample_weight is None:
            return None
        given = np.full(rows, sample_weight) if np.isscalar(sample_weight) else sample_weight
        weights = check_array(given, ensure_2d=False, dtype=np.float64, input_name="sample_weight")
        if weights.shape != (rows,):
            raise ValueError(f"sample_weight has the shape {weights.shape}, but it should be ({rows},).")
        check_non_negative(weights, "sample_weight")
        return np.asarray(weights)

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
            _as_value_errors(),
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
        self._replayed = self._reservoir(earlier, new, seen, config.seed) if is_partial else None
        self._rows_seen = seen + len(new)
        return self

    def _formed(self, x: Inputs, parent: Snapshot | None) -> Inputs:
        """As sparse rows or as a table. The first batch decides, and a narrow matrix is learned better as a table."""
        rows, width = x.shape
        is_wide = width > MOST_EMBEDDED_COLUMNS or rows * width > _MOST_DENSE_VALUES
        if parent.schema.columns.sparse if parent else sparse.issparse(x) and is_wide:
            return sparse.csr_array(np.asarray(x) if isinstance(x, pa.Table) else x)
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
        return load_config(None, {"data.max_unknown": 1} | given | further | dotted(own))

    def _reservoir(self, earlier: Samples | None, new: Samples, seen: int, seed: int) -> Samples | None:
        """A bounded sample, in which each batch has its share of all rows so far."""
        per_row = new.x.nnz / len(new) if sparse.issparse(new.x) else new.x.shape[1]
        room = min(self.replay_rows, int(_MOST_REPLAYED_VALUES / max(per_row, 1)))
        random, old = np.random.default_rng(seed), len(earlier or ())
        due = max(room - old, random.binomial(room, len(new) / (seen + len(new))))
        added = new.take(np.sort(random.permutation(len(new))[:due]))
        if not earlier:
            return added or None
        return earlier.take(np.sort(random.permutation(old)[: room - len(added)])).join(added) or None

    def _answer(self, X: Any, key: str) -> NDArray[Any]:
        check_is_fitted(self)
        x, columns = self._inputs(X, reset=False), self._model.schema.columns
        is_numbers = not isinstance(x, pa.Table) and x.dtype.kind in "biuf"
        if columns.sparse:
            x = sparse.csr_array(np.asarray(x) if isinstance(x, pa.Table) else x)
        elif not is_numbers:
            x = named(x, columns.names[: x.shape[1]])
        elif len(columns.inputs) < x.shape[1]:
            x = x[:, list(columns.inputs)]
        with _as_value_errors():
            if not sparse.issparse(x):
                return self._decoded(x)[key]
            step = limits.block_rows(self._model.schema.features if columns.sparse else x.shape[1])
            return np.concatenate(
                [self._decoded(x[at : at + step])[key] for at in range(0, x.shape[0], step)]
            )

    def _decoded(self, rows: Inputs) -> dict[str, NDArray[Any]]:
        """Kernels differ in their last bits by the size of a block. With one size, a row's answer is its own."""
        model = self._model
        x = model.schema.encode_rows(rows)
        size = len(x) if model.network.mixes_rows else _BLOCK_ROWS
        blocks = (x[start : start + size] for start in range(0, len(x), size))
        outputs = [
            model.outputs(each if len(each) == size else np.resize(each, (size, x.shape[1])))
            for each in blocks
        ]
        return model.task.decode(np.concatenate(outputs)[: len(x)])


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


@contextmanager
def _as_value_errors() -> Iterator[None]:
    """Those are what scikit-learn's tools expect of bad input."""
    try:
        yield
    except InputError as error:
        raise ValueError(str(error)) from None
