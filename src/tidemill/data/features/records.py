"""A few rows of Python's own values as a net's inputs, one value at a time.

`Schema.encode_rows` spends a millisecond on building columns, however few the rows. This takes only rows that are
plainly sound, and reads them with the same functions. Whatever is unusual or wrong, it leaves to `encode_rows`.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from datetime import date
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tidemill.data.features.inputs import LIMIT, Input, of_date
from tidemill.data.features.schema import Schema
from tidemill.data.features.screening import FEWEST_ROWS
from tidemill.errors import InputError
from tidemill.readers.arrow_columns import cell_text
from tidemill.readers.dates import seconds
from tidemill.readers.spelling import Spelling

# Beyond these, columns are quicker. An array has them already.
_MOST_VALUES, _MOST_IN_ARRAY = 4096, 256
_LAYOUTS_KEPT, _CATEGORIES_KEPT, _LONGEST_TEXT = 32, 4096, 200
_PLAIN = (str, int, float, date, np.integer, np.bool_, type(None))

_Step = Callable[[Any, Any], bool | None]
"""Writes the inputs of one value into a row of zeros. True means that the value is an unknown category."""


class _UnusualError(Exception):
    """The rows are for `encode_rows` to read or to refuse."""


class RecordEncoder:
    """Threads may share it."""

    def __init__(self, schema: Schema) -> None:
        self._schema, self._features = schema, schema.features
        self._width = len(schema.columns.inputs)
        self._has_categories = bool(schema.columns.of_kind("category"))
        self._is_table = not (schema.columns.shape or schema.columns.sparse)
        self._steps: dict[int, _Step] = {}
        self._layout = lru_cache(_LAYOUTS_KEPT)(self._steps_for)

    def __call__(self, rows: Any) -> NDArray[np.float32] | None:
        """What `encode_rows` gives, or None if it has to be asked."""
        rows = _listed(rows, self._width, self._has_categories) if self._is_table else None
        if not rows:
            return None
        x, kind = np.zeros((len(rows), self._features), np.float32), type(rows[0])
        try:
            for place, row in enumerate(rows):
                if type(row) is not kind or len(row) != len(rows[0]):
                    return None
                names, values = (tuple(row), [*row.values()]) if kind is dict else (len(row), row)
                cells = x[place].data
                for position, step in self._layout(names):
                    if step(values[position], cells) and len(rows) >= FEWEST_ROWS:
                        return None
        # The last two are of a value that can't be a cache's key, and of a whole number beyond float64.
        except (_UnusualError, InputError, TypeError, OverflowError):
            return None
        return x

    def _steps_for(self, names: tuple[Any, ...] | int) -> list[tuple[int, _Step]]:
        """For rows with these names, or with that many values and no names."""
        if isinstance(names, tuple) and any(len(str(name)) > _LONGEST_TEXT for name in names):
            raise _UnusualError
        _, found = self._schema.matched([[None] * names if isinstance(names, int) else dict.fromkeys(names)])
        if any(each.column not in found.places for each in self._schema.inputs):
            raise _UnusualError
        self._steps = steps = self._steps or _steps(self._schema)
        return [(found.places[column], steps[column]) for column in (*found.numbers, *found.texts)]


def _listed(rows: Any, width: int, has_categories: bool) -> Sequence[Any] | None:
    """A few dicts, or a few sequences. A flat list is one row, unless a row is one value."""
    kind = type(rows)
    if kind is dict:
        return (rows,) if len(rows) <= _MOST_VALUES else None
    if kind is np.ndarray:
        # As a float64, the float32 category 0.1 would be another.
        is_exact = rows.dtype in (np.float64, np.int64, object) or (
            rows.dtype == np.float32 and not has_categories
        )
        return (
            _listed(rows.tolist(), width, has_categories)
            if is_exact and rows.ndim in (1, 2) and rows.size <= _MOST_IN_ARRAY
            else None
        )
    if kind not in (list, tuple) or not rows:
        return None
    if type(rows[0]) in (dict, list, tuple):
        return rows if len(rows) * len(rows[0]) <= _MOST_VALUES else None
    return (rows,) if width > 1 and len(rows) <= _MOST_VALUES and isinstance(rows[0], _PLAIN) else None


def _steps(schema: Schema) -> dict[int, _Step]:
    inputs: dict[int, dict[int, Input]] = defaultdict(dict)
    for place, each in enumerate(schema.inputs):
        inputs[each.column][place] = each
    steps = {}
    for column in schema.columns.inputs:
        kind, spelling = schema.columns.kinds[column], schema.spelling_of(column)
        if kind in ("number", "date"):
            steps[column] = _number_step(inputs[column], spelling, kind == "date")
        else:
            steps[column] = _category_step(inputs[column], spelling, schema, column)
    return steps


def _number_step(inputs: dict[int, Input], spelling: Spelling, is_date: bool) -> _Step:
    marks = frozenset(() if is_date else spelling.missing_numbers)
    bare_limit = math.inf if is_date else spelling.notation.bare_limit
    gaps = [place for place, each in inputs.items() if each.form == "missing"]
    values = [
        (place, each.mean, each.gain, *(each.window or (-math.inf, math.inf)))
        for place, each in inputs.items()
        if each.form == "value"
    ]
    others = [(place, each) for place, each in inputs.items() if each.form not in ("value", "missing")]

    def step(value: Any, x: Any) -> None:
        if is_date:
            text = _text(value).strip()
            number = math.nan if spelling.is_missing(text) else seconds(text, spelling.date_order)
        else:
            number = float(value) if type(value) in (float, int) else spelling.amount(_text(value))
        if number != number or number in marks:
            for place in gaps:
                x[place] = 1.0
            return
        if math.isinf(number) or (abs(number) > bare_limit and "%" not in str(value)):
            raise _UnusualError
        for place, mean, gain, low, high in values:
            scaled = ((low if number < low else high if number > high else number) - mean) * gain
            # An overflow times a gain of 0 is NaN, which fails all three tests.
            x[place] = scaled if -LIMIT <= scaled <= LIMIT else LIMIT * ((scaled > 0) - (scaled < 0))
        for place, each in others:
            x[place] = of_date(each, number, math)

    return step


def _category_step(inputs: dict[int, Input], spelling: Spelling, schema: Schema, column: int) -> _Step:
    code = next((place for place, each in inputs.items() if each.form == "code"), None)
    is_closed = column in schema.known.closed

    @lru_cache(_CATEGORIES_KEPT, typed=True)
    def looked_up(value: Any) -> tuple[int, bool]:
        if isinstance(
            value, date
        ):  # equal moments in two zones would share an entry, and Arrow spells them otherwise
            raise _UnusualError
        text = spelling.text(_text(value))
        found = int(schema.encoder.lookups({column: [text]}).get(column, [-1])[0])
        return found, is_closed and found < 0 and bool(text)

    def step(value: Any, x: Any) -> bool:
        found, is_unknown = looked_up(value)
        if found >= 0:
            x[found if code is None else code] = 1.0 if code is None else found
        return is_unknown

    return step


def _text(value: Any) -> str:
    if not isinstance(value, _PLAIN) or len(text := cell_text(value) or "") > _LONGEST_TEXT:
        raise _UnusualError
    return text
