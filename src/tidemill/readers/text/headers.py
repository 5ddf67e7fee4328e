"""Finding the header of a delimited file, or seeing that it has none, below whatever title it has."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise

from tidemill.config.data import DataConfig
from tidemill.readers.blocks import Hints
from tidemill.readers.limits import COLUMNS_TO_JUDGE, ROWS_TO_JUDGE
from tidemill.readers.spelling import Spelling, is_number, is_value, name_key
from tidemill.readers.text.records import Record

_MOST_TITLE_ROWS = 50
_ROWS_OF_A_TABLE = 5
_FIRST_YEARS = range(1900, 2100)


def find_header(
    rows: Sequence[Record], comment: Record | None, width: int, data: DataConfig, hints: Hints
) -> Record | None:
    """The header, if any. `comment` is the last one above the rows, where `numpy.savetxt` writes its header."""
    if data.header is False or (data.width and not data.header):
        return None
    if data.header and data.skip_lines is not None:
        return rows[0]
    top = rows[: 1 if data.skip_lines is not None else _MOST_TITLE_ROWS]
    if expected := _with_expected_names([*top, *filter(None, [comment])], width, hints):
        return expected

    def names_columns(row: Record) -> bool:
        below = [each for each in rows if each.line > row.line and each.fields != row.fields]
        fields = [each.fields for each in below if len(each.fields) == width]
        return _names_columns(row.fields, fields, Spelling(missing=data.missing), hints)

    filled = max(row.filled for row in rows[-ROWS_TO_JUDGE:])
    candidates = [row for row in top if 2 * row.filled > filled or any(map(is_number, row.fields))]
    first = next((row for row in candidates if len(row.fields) == width), None)
    if first and not data.header and names_columns(first):
        return first
    # A header may lack a name for the row names, or for the empty field after a closing delimiter.
    above = [row for row in candidates if first is None or row.line < first.line]
    could_be_header = above and len(above[-1].fields) >= width - 1 and _is_words(above[-1])
    if could_be_header and not (first and names_columns(first)):
        return above[-1]
    if data.header:
        return first
    has_delimiter = comment and not set(comment.text).isdisjoint(",;|\t")
    is_terse = comment and has_delimiter and all(len(text.split()) < 3 for text in comment.fields)
    return comment if comment and is_terse and len(comment.fields) == width and _is_words(comment) else None


def title_rows(rows: Sequence[Record], width: int) -> int:
    """How many rows above a table without a header are titles: lone pieces of text. Anything else is a bad row."""
    for count, row in enumerate(rows):
        text = row.fields[0] if row.filled == 1 and not any(map(is_value, row.fields)) else ""
        recurs = any(each.fields[:1] == [text] for each in rows[count + 1 :])
        is_title = text.strip() and not recurs and (len(row.fields) < width or width > 2)
        if not is_title and not row.text.startswith("sep="):
            return count
    return 0


def sample_among(above: Sequence[Record], sample: Sequence[list[str]]) -> Record | None:
    """The first row above a header that is no title. Shuffling, sorting or joining files leaves such rows there."""

    def values(fields: list[str]) -> tuple[bool, ...]:
        return tuple(map(is_value, fields[:COLUMNS_TO_JUDGE]))

    if len(wide := [row for row in above if row.filled > 2]) >= _ROWS_OF_A_TABLE:
        return wide[0]
    usual = set(filter(any, map(values, sample[:ROWS_TO_JUDGE]))) if above else set()
    return next((row for row in above if row.filled > 1 and values(row.fields) in usual), None)


def _is_words(row: Record) -> bool:
    return row.filled > 1 and not any(map(is_value, row.fields))


def _with_expected_names(rows: Sequence[Record], width: int, hints: Hints) -> Record | None:
    numbered = set(filter(is_number, hints.names))
    if len(numbered) > 1 and numbered <= {text.strip() for text in rows[0].fields} <= set(hints.names):
        return rows[0]
    expected = {name_key(name) for name in hints.names if name not in numbered} - {""}

    def hits(row: Record) -> int:
        return len(expected.intersection(map(name_key, row.fields))) if len(row.fields) >= width - 1 else 0

    best = max(rows, key=hits) if expected else None
    return best if best and 2 * hits(best) > min(len(expected), width) else None


def _names_columns(first: list[str], below: list[list[str]], spelling: Spelling, hints: Hints) -> bool:
    """Whether a row is unlike those below it, in the way that a header is.

    Where earlier files had no header, only words above numbers count: a rare category is no proof.
    """
    cells = [text.strip() for text in first[:COLUMNS_TO_JUDGE]]
    if not below:
        return not hints.headerless and not any(is_value(text) or text in spelling.marks for text in cells)
    words, values = 0, []  # above columns of numbers or dates
    strange = familiar = 0  # above columns of text
    for position, text in enumerate(cells):
        if spelling.is_missing(text):
            continue
        column = [fields[position].strip() for fields in below]
        if spelling.kind(column[:ROWS_TO_JUDGE]) not in ("number", "date"):
            familiar += text in column
            strange += text not in column and 2 * len(set(column)) <= len(column)
        elif is_value(text):
            values.append(spelling.number(text))
        else:
            words += 1
    if words > len(values) + familiar:
        return True
    if familiar or (hints.headerless and not words):
        return False
    if strange and words >= len(values):
        return True
    # Years, wavelengths and positions name columns too: `Letter,1,2,3`, or a nameless data frame's `0,1,2`.
    steps = [round(after - before, 6) for before, after in pairwise(values)]
    if len(steps) < 2 or not all(step > 0 for step in steps):
        return False
    if words or strange:
        return len(set(steps)) == 1 or len(steps) >= 8
    start = int(values[0]) if values[0] in _FIRST_YEARS else 0
    counts_up = list(filter(None, cells)) == [str(start + n) for n in range(len(values))]
    return counts_up and (len(steps) >= 5 or any("." in text for text in below[0]))
