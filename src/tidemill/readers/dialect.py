"""Guessing how a delimited file is written: its delimiter, title, header and decimal mark."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import islice, pairwise

from tidemill.config.data import DataConfig
from tidemill.errors import InputError
from tidemill.readers.blocks import Hints, quoted
from tidemill.readers.dates import looks_like_date, shown_order
from tidemill.readers.limits import check_columns
from tidemill.readers.lines import Head
from tidemill.readers.records import SPACES, Record, records
from tidemill.readers.spelling import Spelling, decimal_marks, is_number, name_key

_DELIMITERS = ("\t", ";", "|", ",", SPACES)  # the rarer inside a field, the earlier
_MOST_TITLE_ROWS = 50
_ROWS_TO_JUDGE = 120
_COLUMNS_TO_JUDGE = 200


@dataclass(frozen=True)
class Dialect:
    delimiter: str
    comment: str | None
    spelling: Spelling
    width: int = 0
    spare: int = 0  # empty fields after the last column, left by a delimiter at the end of each line
    header: tuple[str, ...] | None = None
    skip_lines: int = 0
    body_line: int = 0
    begins_with_text: bool = True

    def is_comment(self, line: str) -> bool:
        """Unless the config says what a comment is, `#FF0000,3,red` and `#N/A,3,red` are rows."""
        if self.comment is not None:
            return bool(self.comment) and line.lstrip().startswith(self.comment)
        if not line.lstrip().startswith("#"):
            return False
        fields = next(records([line], self.delimiter, lambda _: False)).fields
        first = fields[0].strip() if fields else "#"
        if len(fields) < max(self.width, 2) or first == "#" or first.startswith(("# ", "##")):
            return True
        return not (self.begins_with_text or first in self.spelling.marks or first.endswith(("!", "?")))


def guess_dialect(name: str, head: Head, data: DataConfig, hints: Hints) -> tuple[Dialect, list[list[str]]]:
    """The dialect, and a sample of the rows."""
    skipped = data.skip_lines or 0
    lines = [""] * skipped + head.lines[skipped:]
    dialect = Dialect(",", data.comment, Spelling(data.decimal, data.date_order, data.missing))
    delimiter = data.delimiter or max(
        _DELIMITERS, key=lambda each: _fit(lines, replace(dialect, delimiter=each))
    )
    dialect = replace(dialect, delimiter=delimiter)
    rows = [row for row in records(lines, delimiter, dialect.is_comment) if _filled(row) or not row.fields]
    if not rows:
        raise InputError(f"{name} has no rows.")
    width = _usual_width(rows)
    check_columns(name, width)
    header = _header(rows, _commented_rows(lines, rows[0], delimiter), width, dialect, data, hints)
    if header:
        first, body_line = header.line, header.line + max(1, header.text.count("\n"))
    else:
        titles = _title_rows(rows, width) if data.skip_lines is None else 0
        first = body_line = rows[titles - 1].line + 1 if titles else skipped
    rows = [row for row in rows if row.line >= body_line]
    if not any("\n" in row.text[:-1] for row in rows):
        rows += records(head.probes, delimiter, dialect.is_comment)
    width = _usual_width(rows) if rows else width
    sample = [row.fields for row in rows if len(row.fields) == width]
    names = _names(header, sample, width) if header else None
    columns = data.width or _columns_in_use(names, sample, width, hints)
    sample = [fields for fields in sample if len(fields) >= columns]
    dialect = replace(
        dialect,
        spelling=settled(name, dialect, {text for fields in sample for text in fields}, hints),
        width=columns,
        spare=max(0, width - columns),
        header=names and names[:columns],
        skip_lines=first,
        body_line=body_line,
        begins_with_text=2 * sum(_is_value(fields[0]) for fields in sample) < len(sample),
    )
    return dialect, sample


def settled(name: str, dialect: Dialect, values: set[str], hints: Hints) -> Spelling:
    """The dialect's spelling, with what these values show of the decimal mark and the order of dates."""
    decimal = dialect.spelling.decimal
    if decimal is None:
        decimal, doubtful = decimal_marks(sorted(values))
        if decimal is None and doubtful:
            if dialect.delimiter not in ",;":
                raise InputError(
                    f'{name}: the comma in {quoted(doubtful)} could mark decimals or thousands. Set data.decimal to "," or ".".'
                )
            decimal = "," if dialect.delimiter == ";" else "."
    order = dialect.spelling.date_order or shown_order(sorted(values)) or hints.date_order
    return replace(dialect.spelling, decimal=decimal, date_order=order)


def _fit(lines: list[str], dialect: Dialect) -> float:
    """How evenly a delimiter splits the lines, and how many numbers come of it."""
    rows = list(islice(records(lines, dialect.delimiter, dialect.is_comment), _ROWS_TO_JUDGE))
    width = _usual_width(rows) if rows else 1
    if width < 2:
        return 0.5 * (dialect.delimiter == ",")
    even = [row for row in rows if len(row.fields) == width]
    cells = [text for row in even[-20:] for text in row.fields[:_COLUMNS_TO_JUDGE]]
    numbers = sum(map(_is_value, cells)) / len(cells)
    return len(even) / len(rows) + numbers / 2 - 0.2 * (dialect.delimiter == SPACES)


def _usual_width(rows: Sequence[Record]) -> int:
    counts = Counter(len(row.fields) for row in rows)
    return max(counts, key=lambda width: (counts[width], width))


def _filled(row: Record) -> int:
    return sum(bool(text.strip()) for text in row.fields)


def _is_value(text: str) -> bool:
    return is_number(text) or looks_like_date(text)


def _title_rows(rows: list[Record], width: int) -> int:
    """Above a table without a header, only a lone piece of text is a title. Anything else is a bad row."""
    for count, row in enumerate(rows):
        lone_text = _filled(row) == 1 and not any(map(_is_value, row.fields))
        if not (lone_text and (len(row.fields) < width or width > 2)) and not row.text.startswith("sep="):
            return count
    return 0


def _commented_rows(lines: list[str], first: Record, delimiter: str) -> list[Record]:
    """The comments above the table, since `numpy.savetxt` writes its header as one."""
    return [
        row._replace(line=number)
        for number, line in enumerate(lines[: first.line])
        for row in records([line.lstrip("# ")], delimiter, lambda _: False)
    ]


def _header(
    rows: list[Record], comments: list[Record], width: int, dialect: Dialect, data: DataConfig, hints: Hints
) -> Record | None:
    if data.header is False or (data.width and not data.header):
        return None
    if data.header and data.skip_lines is not None:
        return rows[0]
    top = rows[: 1 if data.skip_lines is not None else _MOST_TITLE_ROWS]
    expected = {name_key(name) for name in hints.names if not is_number(name)} - {""}
    numbered = {name for name in hints.names if is_number(name)}
    if len(numbered) > 1 and numbered <= {text.strip() for text in top[0].fields} <= set(hints.names):
        return top[0]
    full = [row for row in top + comments[-1:] if len(row.fields) >= width - 1]
    best = max(full, key=lambda row: len(expected & set(map(name_key, row.fields))), default=None)
    if best and 2 * len(expected & set(map(name_key, best.fields))) > min(len(expected), width):
        return best
    usual_filled = max(_filled(row) for row in rows[-_ROWS_TO_JUDGE:])
    for index, row in enumerate(top):
        if 2 * _filled(row) <= usual_filled and not any(map(is_number, row.fields)):
            continue
        below = [each.fields for each in rows[index + 1 :][:1000] if len(each.fields) == width]
        if len(row.fields) == width:
            return row if data.header or _names_columns(row.fields, below, dialect.spelling) else None
        all_words = _filled(row) > 1 and not any(map(_is_value, row.fields))
        next_is_row = below and not _names_columns(below[0], below[1:], dialect.spelling)
        if all_words and next_is_row and len(row.fields) >= width - 1:
            return row
    return None


def _names_columns(first: list[str], below: list[list[str]], spelling: Spelling) -> bool:
    """Whether a row is unlike those below it, in the way that a header is."""
    cells = [text.strip() for text in first[:_COLUMNS_TO_JUDGE]]
    if not below:
        return not any(_is_value(text) or text in spelling.marks for text in cells)
    words_over_values, values_over_values, strangers, familiar = 0, [], 0, 0
    for position, text in enumerate(cells):
        column = [fields[position].strip() for fields in below]
        if spelling.is_missing(text):
            continue
        if spelling.kind(column[:_ROWS_TO_JUDGE]) not in ("number", "date"):
            familiar += text in column
            strangers += text not in column and 2 * len(set(column)) <= len(column)
        elif _is_value(text):
            values_over_values.append(Spelling().number(text))
        else:
            words_over_values += 1
    if words_over_values or not values_over_values:
        if words_over_values >= len(values_over_values) and (
            words_over_values or (strangers and not familiar)
        ):
            return True
    # Years, wavelengths and positions name columns too: `Letter,1,2,3`, or the `0,1,2` of a nameless data frame.
    steps = [round(after - before, 6) for before, after in pairwise(values_over_values)]
    if len(steps) < 2 or min(steps) <= 0 or familiar:
        return False
    if words_over_values or strangers:
        return len(set(steps)) == 1 or len(steps) >= 8
    counts_up = [text for text in cells if text] == [str(n) for n in range(len(steps) + 1)]
    return counts_up and (len(steps) >= 5 or any("." in text for text in below[0]))


def _names(header: Record, sample: list[list[str]], width: int) -> tuple[str, ...]:
    names = [" ".join(text.split()) for text in header.fields]
    if len(names) == width - 1 and sample and all(fields[-1].strip() for fields in sample[:1]):
        row_names = [fields[0] for fields in sample]
        if len(set(row_names)) == len(row_names) > 1 and header.text.startswith('"'):
            names.insert(0, "")  # R gives the column of row names no heading.
    return tuple(names)


def _columns_in_use(names: tuple[str, ...] | None, sample: list[list[str]], width: int, hints: Hints) -> int:
    def is_spare(position: int) -> bool:
        nameless = not names[position] if names else position + 1 not in hints.widths
        return nameless and not any(fields[position].strip() for fields in sample if position < len(fields))

    count = len(names) if names else width
    while count > 1 and is_spare(count - 1):
        count -= 1
    return count
