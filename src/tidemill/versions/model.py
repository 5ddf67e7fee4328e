"""A trained version, ready to predict."""

import threading
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import tidemill_kernels
from tidemill.config.loading import find_store
from tidemill.errors import InputError
from tidemill.graph.objective import Forward
from tidemill.store import open_store
from tidemill.tasks import task_of
from tidemill.versions.ledger import Ledger
from tidemill.versions.snapshot import Floats, Snapshot, read_snapshot
from tidemill_kernels import Device, Kernels


class Model:
    """Rows are raw values: an array, a list of rows or of dicts, a dict of columns, or a data frame."""

    def __init__(self, snapshot: Snapshot, backend: tidemill_kernels.Backend, version: int) -> None:
        self.version = version
        self.schema, self.data = snapshot.schema, snapshot.data
        self.network, self.weights = snapshot.network, snapshot.weights
        self.task, self._backend = task_of(self.schema), backend
        self._forward = Forward(self.network, backend, backend.upload(self.weights))
        # A session limits BLAS's threads for the whole process, and two that overlap would never undo that.
        self._turn = threading.Lock()

    def __repr__(self) -> str:
        schema = self.schema
        return f"<Model version {self.version}: {schema.task}, {schema.features} -> {schema.outputs}>"

    @property
    def classes(self) -> NDArray[Any]:
        """The classes, in the order of `predict_proba`'s columns."""
        return self.schema.decode_classes(np.arange(len(self.schema.classes)))

    def state_dict(self) -> dict[str, Floats]:
        return self.network.unpack(self.weights)

    def outputs(self, x: Floats) -> Floats:
        """The net's logits or scaled targets, for encoded rows."""
        with self._turn, self._backend.session():
            return self._forward(x)

    def predict(self, rows: Any) -> NDArray[Any]:
        """A class or a value for each row; with several targets, a row of values."""
        prediction = self.task.decode(self.outputs(self.schema.encode_rows(rows)))["prediction"]
        return self.schema.decode_classes(prediction) if self.schema.classes else np.asarray(prediction)

    def predict_proba(self, rows: Any) -> NDArray[np.float64]:
        if not self.schema.classes:
            raise InputError("This model is a regression, so it has no probabilities. Use predict.")
        return np.asarray(self.task.decode(self.outputs(self.schema.encode_rows(rows)))["probabilities"])


def load(
    where: str | Path,
    version: int | None = None,
    *,
    device: Device = "cpu",
    kernels: Kernels = "reference",
) -> Model:
    """A version from a store, or from a config's store; the live one by default.

    The fused kernels are faster on many rows, but take a second to load.
    """
    ledger = Ledger(open_store(find_store(where)))
    chosen = ledger.version(version)
    snapshot = read_snapshot(ledger.store, chosen.snapshot, with_slots=False)
    return Model(snapshot, tidemill_kernels.load(device, kernels), chosen.number)
