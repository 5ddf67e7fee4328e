"""Predictions for a file, written as a table with one row for each of its rows."""

from __future__ import annotations

import os
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tidemill.errors import InputError
from tidemill.readers.sources import Source
from tidemill.readers.spelling import spreadsheet_text
from tidemill.samples.encoding import Encoded, FileStream

if TYPE_CHECKING:
    from tidemill.versions.model import Model


def write_predictions(model: Model, source: Source, output: Path) -> int:
    """Write CSV: the ignored columns, `prediction`, and `p_<class>` for each class. Returns the number of rows.

    A row that `data.max_bad_rows` lets pass keeps its place, with empty predictions.
    """
    if output.exists() and Path(source.location).exists() and output.samefile(source.location):
        raise InputError(f"{output} is the file to predict for. Give the output another name.")
    schema, rows = model.schema, 0
    stream = FileStream(source, model.data, schema, targets=False)
    if schema.classes:
        predicted = ["prediction", *(f"p_{name}" for name in schema.classes)]
    else:
        predicted = (
            ["prediction"] if schema.outputs == 1 else [f"prediction_{name}" for name in schema.target_names]
        )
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
    outputs = model.outputs(batch.x)
    if len(classes):
        odds = np.exp(outputs - outputs.max(axis=1, keepdims=True))
        columns = [
            classes.take(outputs.argmax(axis=1)),
            *map(pa.array, (odds / odds.sum(axis=1, keepdims=True)).T),
        ]
    else:
        columns = [pa.array(values) for values in model.schema.decode_targets(outputs).T]
    columns = [column.cast(pa.string()) for column in columns]
    if not batch.unreadable:
        return columns
    unreadable = np.isin(np.arange(len(outputs)), batch.unreadable)
    return [pc.if_else(unreadable, "", column) for column in columns]


def _fields(texts: Sequence[str]) -> pa.Array:
    """Quoted wherever some spreadsheet would split the field, since its second half could begin a formula."""
    fields = pa.array([spreadsheet_text(text) for text in texts], pa.string())
    in_quotes = pc.binary_join_element_wise('"', pc.replace_substring(fields, '"', '""'), '"', "")
    return pc.if_else(pc.match_substring_regex(fields, r'[",;\t\r\n]'), in_quotes, fields)


@contextmanager
def whole_or_absent(path: Path) -> Iterator[BinaryIO]:
    """A file to write, which takes its name only once it is complete."""
    try:
        if path.exists() and not path.is_file():  # such as /dev/stdout, which must not be replaced
            with path.open("wb") as file:
                yield file
            return
        path = path.resolve()
        draft = path.with_name(f".{uuid.uuid4().hex}.part")
        try:
            with draft.open("xb") as file:
                if path.exists():
                    draft.chmod(path.stat().st_mode)
                yield file
                file.flush()
                os.fsync(file.fileno())
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
    except BrokenPipeError:
        raise
    except OSError as error:
        raise InputError(f"Could not write {path}: {error.strerror}.") from error
