"""Predictions for files, as a table with one row for each of their rows."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tidemill.data.features.file_stream import Encoded, FileStream
from tidemill.versions.model import Model
from tidemill.versions.writers import write_table


def write_predictions(model: Model, stream: FileStream, output: Path) -> int:
    """Write the table in the format that the output's ending names, and return the number of rows."""
    rows = 0

    def tables() -> Iterator[pa.Table]:
        nonlocal rows
        for batch in stream:
            rows += len(batch.x)
            yield prediction_table(model, stream.copied_names, batch)
        if not rows:
            yield empty_table(model, stream.copied_names)

    write_table(tables(), output)
    return rows


def prediction_table(model: Model, copied_names: Sequence[str], batch: Encoded) -> pa.Table:
    """The copied columns, `prediction`, and `p_<class>` for each class.

    A row that `data.max_bad_rows` lets pass keeps its place, with empty predictions.
    """
    decoded = model.task.decode(model.outputs(batch.x))
    if model.schema.classes:
        classes = pa.array(model.schema.decode_classes(np.arange(len(model.schema.classes))).tolist())
        chances = decoded["probabilities"].astype(np.float32)
        columns = [classes.take(decoded["prediction"]), *map(pa.array, chances.T)]
    else:
        columns = [pa.array(values) for values in np.atleast_2d(decoded["prediction"].T)]
    if batch.unreadable:
        unreadable = np.isin(np.arange(len(batch.x)), batch.unreadable)
        columns = [pc.if_else(unreadable, None, column) for column in columns]
    predicted = model.task.columns
    names = [f"{name}_input" if name in predicted else name for name in copied_names]
    return pa.table([*batch.copied, *columns], names + predicted)


def empty_table(model: Model, copied_names: Sequence[str]) -> pa.Table:
    """The names and types of predictions, for a file without rows."""
    blank = [pa.chunked_array([[""]])] * len(copied_names)
    row = Encoded(np.zeros((1, model.schema.features), np.float32), None, None, blank, ())
    return prediction_table(model, copied_names, row).slice(0, 0)
