"""Rows that can't be read: the message that refuses their file, or the list in which they are set aside."""

from __future__ import annotations

import csv
import io
from collections.abc import Sequence

from tidemill.config.data import DataConfig
from tidemill.errors import InputError
from tidemill.readers.blocks import BadRow
from tidemill.readers.spelling import spreadsheet_text
from tidemill.store.names import unique_name
from tidemill.store.objects import Store
from tidemill.store.sealed import checksum


def too_many(rows: Sequence[BadRow], data: DataConfig) -> bool:
    return len(rows) > data.max_bad_rows or any(row.fatal for row in rows)


def refusal(name: str, unit: str, rows: Sequence[BadRow], data: DataConfig) -> InputError:
    """The error for a file with too many bad rows, whose lines count from the start of the file."""
    row = next((each for each in rows[: data.max_bad_rows + 1] if each.fatal), rows[0])
    column = "" if row.column is None else f", column {row.column!r}"
    if row.fatal:
        advice = ""
    elif data.max_bad_rows:
        advice = f" That is the first of over {data.max_bad_rows:,} bad rows, which is data.max_bad_rows."
    else:
        advice = " Correct it, or let such rows be set aside with data.max_bad_rows."
    if row.problem.endswith(("finite number", "not a date")):
        advice += " If the value is right, list it in data.missing, or its column in data.categories."
    return InputError(f"{name}, {unit} {row.line}{column}: {row.problem}.{advice}")


def set_aside(store: Store, name: str, unit: str, rows: Sequence[BadRow]) -> tuple[str, str]:
    """Write the rows to a table in the store, and return its key and its checksum."""
    table = io.StringIO()
    writer = csv.writer(table)
    writer.writerow(["file", unit, "column", "problem", "text"])
    for row in rows:
        texts = (name, str(row.line), row.column or "", row.problem, row.text.rstrip("\r\n"))
        writer.writerow(map(spreadsheet_text, texts))
    key = f"{unique_name('bad-rows')}.csv"
    store.put(key, content := table.getvalue().encode(errors="backslashreplace"))
    return key, checksum(content)
