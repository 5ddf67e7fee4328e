"""Predictions for a file, written as a table with one row for each of its rows."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tidemill.data.features.file_stream import Encoded, FileStream
from tidemill.errors import InputError
from tidemill.outputs import whole_or_absent
from tidemill.readers.sources.files import Source
from tidemill.readers.spelling import spreadsheet_text
from tidemill.versions.model import Model


def write_predictions(model: Model, source: Source, output: Path) -> int:
    """Write CSV: the ignored columns, `prediction`, and `p_<class>` for each class. Returns the number of rows.

    A row that `data.max_bad_rows` lets pass keeps its place, with empty predictions.
    """
    if output.exists() and Path(source.location).exists() and output.samefile(source.location):
        raise InputError(f"{output} is the file to predict for. Give the output another name.")
    schema, predicted, rows = model.schema, model.task.columns, 0
    stream = FileStream(source, model.data, schema, targets=False)
    copied = [f"{name}_input" if name in predicted else name for name in stream.copied_names]
    classes = _fields(schema.classes)
    with whole_or_absent(output) as file:
        file.write(",".join(_fields(copied + predicted).to_pylist()).encode() + b"\n")
        for batch in stream:
            columns = [*map(_fields, batch.copied), *_predictions(model, classes, batch)]
            lines = pc.binary_join_element_wise(*columns, ",")
            # An empty line would be no row to whoever reads the file.
            file.write("\n".join([line or '""' for line in lines.to_pylist()]).encode() + b"\n")
            rows += len(batch.x)
    return rows


def _predictions(model: Model, classes: pa.Array, batch: Encoded) -> list[pa.Array]:
    decoded = model.task.decode(model.outputs(batch.x))
    if len(classes):
        chances = decoded["probabilities"].astype(np.float32)
        columns = [classes.take(decoded["prediction"]), *map(pa.array, chances.T)]
    else:
        columns = [pa.array(values) for values in np.atleast_2d(decoded["prediction"].T)]
    unreadable = np.isin(np.arange(len(batch.x)), batch.unreadable)
    return [pc.if_else(unreadable, "", column.cast(pa.string())) for column in columns]


def _fields(texts: Sequence[str]) -> pa.Array:
    """Quoted wherever some spreadsheet would split the field, since its second half could begin a formula."""
    fields = pa.array([spreadsheet_text(text) for text in texts], pa.string())
    in_quotes = pc.binary_join_element_wise('"', pc.replace_substring(fields, '"', '""'), '"', "")
    return pc.if_else(pc.match_substring_regex(fields, r'[",;\t\r\n]'), in_quotes, fields)
