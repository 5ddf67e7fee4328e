"""Telling a column of very many categories from one of identifiers, which a file's first rows can't.

Such a column starts out ignored, and is a category from the file in which its values are seen to come again. A
sketch keeps the values with the lowest hashes. That is a fair sample of all distinct values, and every file that has
one of them finds it there.
"""

from __future__ import annotations

import base64
from collections.abc import Iterable, Mapping

import numpy as np
from numpy.typing import NDArray

from tidemill.data.batches import Batch
from tidemill.data.columns import Columns
from tidemill.data.segments.identity import RowHashes
from tidemill.readers.hashes import mixed

_SAMPLED = 200
# The share of the values that must have come again. Some identifiers do too, where a record was edited.
_RECURRING = 0.05
_ENTRY = np.dtype([("value", "<u8"), ("row", "<u4"), ("recurs", "?")])

Sketches = Mapping[int, NDArray[np.void]]
"""For each column: some values' hashes, each with a row that has it, and whether another row has it too."""


def watched(columns: Columns) -> list[int]:
    """The columns that are ignored only because they have looked like identifiers so far."""
    ignored = dict(columns.resting)
    return [each for each in columns.identifiers if columns.kinds[each] == "ignored" and each not in ignored]


def sketches_of(batch: Batch, rows: RowHashes, columns: Columns) -> Sketches:
    sketches = {}
    for column in batch.unstored.keys() & watched(columns):
        present = np.flatnonzero(batch.unstored[column])
        values = mixed(batch.unstored[column][present])
        # Enough rows for the sample, unless the values recur so often that fewer of them tell.
        lowest = np.argpartition(values, min(4 * _SAMPLED, len(values)) - 1)[: 4 * _SAMPLED]
        entries = np.zeros(len(lowest), _ENTRY)
        entries["value"], entries["row"] = values[lowest], rows.identities[present[lowest]].astype(np.uint32)
        # Within a file, equal inputs with another target are another row. In a later one they are a correction.
        sketches[column] = _reduced(entries, entries["row"] ^ rows.contents[present[lowest]])
    return sketches


def merged(parts: Iterable[Sketches]) -> Sketches:
    """A row that is exported again is no recurrence."""
    total: dict[int, NDArray[np.void]] = {}
    for column, entries in (each for part in parts for each in part.items()):
        both = np.concatenate([total.get(column, entries[:0]), entries])
        total[column] = _reduced(both, both["row"])
    return total


def recurring(sketches: Sketches, columns: Columns) -> list[int]:
    return [
        column
        for column in watched(columns)
        if column in sketches and sketches[column]["recurs"].sum() > _RECURRING * len(sketches[column])
    ]


def to_json(sketches: Sketches) -> dict[str, str]:
    return {str(column): base64.b64encode(each.tobytes()).decode() for column, each in sketches.items()}


def from_json(record: Mapping[str, str]) -> Sketches:
    return {int(column): np.frombuffer(base64.b64decode(text), _ENTRY) for column, text in record.items()}


def _reduced(entries: NDArray[np.void], rows: NDArray[np.uint32]) -> NDArray[np.void]:
    _, first, places = np.unique(entries["value"], return_index=True, return_inverse=True)
    reduced = entries[first]
    reduced["recurs"][places[entries["recurs"] | (rows != rows[first][places])]] = True
    return reduced[:_SAMPLED]
