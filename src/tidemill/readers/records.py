"""Delimited text, split into records one by one: slow, but it knows the line of each and what is amiss."""

from __future__ import annotations

import csv
import re
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from typing import NamedTuple

from tidemill.readers.limits import MAX_LINE_BYTES

SPACES = " "  # as a delimiter: any run of spaces and tabs


class Record(NamedTuple):
    line: int  # from 0
    fields: list[str]
    text: str

    @property
    def filled(self) -> int:
        return sum(bool(text.strip()) for text in self.fields)


def records(lines: Iterable[str], delimiter: str, is_comment: Callable[[str], bool]) -> Iterator[Record]:
    """Blank lines and comments give none. A record that can't be split has no fields."""
    csv.field_size_limit(max(csv.field_size_limit(), 4 * MAX_LINE_BYTES))
    numbered, taken = enumerate(lines), list[str]()

    def prepared(line: str) -> str:
        taken.append(line)
        return line.replace("\t", " ").strip() + "\n" if delimiter == SPACES else line

    def record_lines(first: str) -> Iterator[str]:
        yield prepared(first)
        for _, line in numbered:
            yield prepared(line)

    for number, line in numbered:
        if (
            (line.isspace() and (delimiter == SPACES or delimiter not in line))
            or not line
            or is_comment(line)
        ):
            continue
        if '"' not in line:
            fields = line.split() if delimiter == SPACES else line.rstrip("\r\n").split(delimiter)
            yield Record(number, fields, line)
            continue
        taken.clear()
        try:
            fields = next(csv.reader(record_lines(line), delimiter=delimiter, skipinitialspace=True))
        except csv.Error:
            fields = []
        text = "".join(taken)
        # A quote that is opened by mistake swallows the rows up to the next one, and may leave the width right.
        spans_lines = len(taken) > 1 or inside_quotes(text.encode(), delimiter)
        yield Record(
            number, [] if spans_lines and not well_quoted(text.encode(), delimiter) else fields, text
        )


def inside_quotes(text: bytes, delimiter: str) -> bool:
    """Whether text that begins at the start of a row ends inside a quoted field."""
    last = text.rfind(b'"')
    # A quote after an ordinary character closes a field or is part of one: either way, none is open after it.
    if last < 0 or (last > 0 and text[last - 1] not in f'"\r\n\t {delimiter}'.encode()):
        return False
    return not _quoting(delimiter, strict=False).fullmatch(text)


def well_quoted(text: bytes, delimiter: str) -> bool:
    """Whether every quote that opens a field has one that ends it."""
    return bool(_quoting(delimiter, strict=True).fullmatch(text))


@cache
def _quoting(delimiter: str, *, strict: bool) -> re.Pattern[bytes]:
    ends = re.escape(" \t" if delimiter == SPACES else delimiter) + r"\r\n"
    padding = "" if delimiter == SPACES else " *+"
    after = padding if strict else f"[^{ends}]*+"
    field = rf'{padding}(?:"(?:[^"]++|"")*+"{after}|(?!")[^{ends}]*+)'
    return re.compile(rf"(?:{field}[{ends}])*+{field}".encode())
