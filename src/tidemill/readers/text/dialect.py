"""Guessing how a delimited file is written: its delimiter, title, header and decimal mark."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import islice

from tidemill.config.data import DataConfig
from tidemill.errors import InputError
from tidemill.readers.blocks import Hints, positions, quoted
from tidemill.readers.dates import shown_order
from tidemill.readers.limits import COLUMNS_TO_JUDGE, ROWS_TO_JUDGE, check_columns
from tidemill.readers.spelling import (
    Spelling,
    decimal_marks,
    goes_on_grouping,
    is_value,
    number_columns,
    seems_grouped,
)
from tidemill.readers.text.headers import find_header, sample_among, title_rows
from tidemill.readers.text.lines import Head
from tidemill.readers.text.records import SPACES, Record, records

_DELIMITERS = ("\t", ";", "|", ",", SPACES)  # the rarer inside a field, the earlier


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
    marks: tuple[str, ...] = ()  # the missing marks of the sample, with their padding
    spelled: tuple[int, ...] = ()  # the columns of the sample that Arrow can't parse as numbers

    def is_comment(self, line: str) -> bool:
        """Unless the config says what a comment is, `#FF0000,3,red` and `#N/A,3,red` are rows."""
        if self.comment is not None:
            return bool(self.comment) and line.lstrip().startswith(self.comment)
        if not line.lstrip(" ").startswith("#"):
            return False
        first, *rest = line.split(None if self.delimiter == SPACES else self.delimiter)
        first, fewest = first.strip(), self.width - 1 if self.delimiter == SPACES else 1
        if len(rest) < max(fewest, 1) or first == "#" or first.startswith(("# ", "##")):
            return True
        is_spreadsheet_error = first.isupper() and first.endswith(("!", "?", "/A"))
        return not (self.begins_with_text or is_spreadsheet_error or first in self.spelling.marks)


def guess_dialect(name: str, head: Head, data: DataConfig, hints: Hints) -> tuple[Dialect, list[list[str]]]:
    """The dialect, and a sample of the rows."""
    skipped = data.skip_lines or 0
    lines = [""] * skipped + head.lines[skipped:]
    dialect = Dialect(",", data.comment, Spelling(data.decimal, data.date_order, data.missing))
    delimiter = data.delimiter or max(
        _DELIMITERS, key=lambda each: _fit(lines, replace(dialect, delimiter=each))
    )
    dialect = replace(dialect, delimiter=delimiter)
    rows = [row for row in records(lines, delimiter, dialect.is_comment) if row.filled or not row.fields]
    if not rows:
        raise InputError(f"{name} has no rows.")
    width = _usual_width(rows)
    check_columns(name, width)
    header = find_header(rows, _last_comment(lines[: rows[0].line], delimiter), width, data, hints)
    if header:
        first, body_line = header.line, header.line + max(1, header.text.count("\n"))
    else:
        titles = title_rows(rows, width) if data.skip_lines is None else 0
        first = body_line = rows[titles].line if titles else skipped
    above = [row for row in rows if row.line < first]
    rows = [row for row in rows if row.line >= body_line]
    if not any("\n" in row.text[:-1] for row in rows):
        rows += records(head.probes, delimiter, dialect.is_comment)
    width = _usual_width(rows) if rows else width
    sample = [row.fields for row in rows if len(row.fields) == width > 0]
    if header and (stray := sample_among(above, sample)):
        raise InputError(
            f"{name}, line {stray.line + 1}: this looks like a sample, but the header is on line {first + 1}. "
            f"Move the header to the top, or leave out what is above it with data.skip_lines = {first}."
        )
    names = _names(header, sample, width) if header else None
    columns = data.width or _columns_in_use(names, sample, width, hints)
    sample = [fields for fields in sample if len(fields) >= columns]
    values = {text for fields in sample for text in fields}
    texts, kind = list(zip(*sample, strict=True)), dialect.spelling.kind
    own_names = (names or positions(columns))[:columns]
    numbers = number_columns(own_names, texts, lambda at: kind(texts[at]), data, hints)
    dialect = replace(
        dialect,
        spelling=infer_spelling(name, dialect, numbers, values, hints),
        marks=tuple(sorted(text for text in values if dialect.spelling.is_missing(text.strip()))),
        width=columns,
        spare=max(0, width - columns),
        header=names and names[:columns],
        skip_lines=first,
        body_line=body_line,
        begins_with_text=2 * sum(is_value(fields[0]) for fields in sample) < len(sample),
    )
    return replace(dialect, spelled=_spelled(dialect, sample)), sample


def _spelled(dialect: Dialect, sample: list[list[str]]) -> tuple[int, ...]:
    spelling = dialect.spelling
    if not spelling.decimal and dialect.delimiter != ",":
        return ()  # the values further on must still show their decimal mark, which they do line by line
    usual = re.compile(rf" *[-+\d{spelling.decimal or '.'}eE]*\d[.,]? *")
    rows = (fields[: min(dialect.width, COLUMNS_TO_JUDGE)] for fields in sample[:ROWS_TO_JUDGE])
    return tuple(
        position
        for position, texts in enumerate(zip(*rows, strict=True))
        if not all(usual.fullmatch(text) or spelling.is_missing(text.strip()) for text in texts)
    )


def infer_spelling(
    name: str, dialect: Dialect, numbers: Sequence[set[str]], texts: set[str], hints: Hints
) -> Spelling:
    """The dialect's spelling, with the decimal mark that the `numbers` show, and the texts' order of dates."""
    values = sorted(set[str]().union(*numbers))
    shown, doubtful = (dialect.spelling.decimal, None) if dialect.spelling.decimal else decimal_marks(values)
    if not shown and doubtful and "." in doubtful and goes_on_grouping(values, hints.decimal):
        shown = ","
    decimal = shown or (doubtful and _usual_mark(name, dialect.delimiter, doubtful, numbers, hints.decimal))
    order = dialect.spelling.date_order or shown_order(sorted(texts)) or hints.date_order
    return replace(dialect.spelling, decimal=decimal, date_order=order)


def _usual_mark(
    name: str, delimiter: str, doubtful: str, columns: Sequence[set[str]], earlier: str | None
) -> str:
    """Where 1,234 or 1.234 is all the evidence, the delimiter and the earlier files must not disagree."""
    if delimiter == ",":
        return "."
    usual = "." if "." in doubtful else "," if delimiter == ";" else earlier
    if usual is None or (usual != earlier if earlier else any(map(seems_grouped, columns))):
        raise InputError(
            f'{name}: {quoted(doubtful)} could have decimals or thousands. Set data.decimal to "," or ".".'
        )
    return usual


def _fit(lines: list[str], dialect: Dialect) -> float:
    """How evenly a delimiter splits the lines, how many numbers come of it, and how few other delimiters are left."""
    rows = list(islice(records(lines, dialect.delimiter, dialect.is_comment), ROWS_TO_JUDGE))
    width = _usual_width(rows) if rows else 1
    if width < 2:
        return 0.5 * (dialect.delimiter == ",")
    even = [row for row in rows if len(row.fields) == width]
    cells = [text for row in even[-20:] for text in row.fields[:COLUMNS_TO_JUDGE]]
    numbers = sum(map(is_value, cells)) / len(cells)
    unsplit = sum(not set(text).isdisjoint("\t;|") for text in cells) / len(cells)
    # Codes such as 4 C have a space in every row, but the header above them has only commas.
    has_other_header = len(rows[0].fields) != width and "," in rows[0].text
    doubt = 0.2 * (1 + has_other_header) if dialect.delimiter == SPACES else 0
    return len(even) / len(rows) + (numbers - unsplit) / 2 - doubt


def _usual_width(rows: Sequence[Record]) -> int:
    counts = Counter(len(row.fields) for row in rows)
    return max(counts, key=lambda width: (width > 0, counts[width], width))


def _last_comment(lines: list[str], delimiter: str) -> Record | None:
    """The last of these lines that has any text, without its # unless that is a whole field."""
    for number, line in reversed(list(enumerate(lines))):
        is_field = line.startswith(f"#{delimiter}") and not delimiter.isspace()
        for row in records([line if is_field else line.lstrip("# ")], delimiter):
            return row._replace(line=number)
    return None


def _names(header: Record, sample: list[list[str]], width: int) -> tuple[str, ...]:
    names = [" ".join(text.split()) for text in header.fields]
    if len(names) == width - 1 and header.text.startswith('"') and any(fields[-1] for fields in sample):
        row_names = [fields[0] for fields in sample]
        if len(set(row_names)) == len(row_names) > 1:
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
