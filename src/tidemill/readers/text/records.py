"""Delimited text, split into records one by one: slow, but it knows the line of each and what is amiss."""

from __future__ import annotations

import csv
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from tidemill.readers.limits import MAX_LINE_BYTES

SPACES = " "  # as a delimiter: any run of spaces and tabs


class Record(NamedTuple):
    line: int  # from 0
    fields: list[str]
    text: str

    @property
    def filled(self) -> int:
        return sum(bool(text.strip()) for text in self.fields)


def records(
    lines: Iterable[str], delimiter: str, is_comment: Callable[[str], bool] = lambda _: False
) -> Iterator[Record]:
    """Split lines into records, passing over blank ones and comments. One that can't be split has no fields."""
    csv.field_size_limit(max(csv.field_size_limit(), 4 * MAX_LINE_BYTES))
    numbered, taken = enumerate(lines), list[str]()

    def prepared(line: str) -> str:
        taken.append(line)
        return line.replace("\t", " ").strip() + "\n" if delimiter == SPACES else line

    def record_lines(first: str) -> Iterator[str]:
        yield prepared(first)
        for _, line in numbered:
            yield prepared(line)
        taken.append("")  # the text ended inside the field

    for number, line in numbered:
        is_blank = not line or (line.isspace() and (delimiter == SPACES or delimiter not in line))
        if is_blank or is_comment(line):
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
        spans_lines = len(taken) > 1
        yield Record(
            number, [] if spans_lines and not well_quoted(text.encode(), delimiter) else fields, text
        )


def inside_quotes(text: bytes, delimiter: str) -> bool:
    """Whether text that begins at the start of a row ends inside a quoted field."""
    last = text.rfind(b'"')
    # A quote after an ordinary character closes a field or is part of one: either way, none is open after it.
    if last < 0 or (last > 0 and text[last - 1] not in f'"\r\n\t {delimiter}'.encode()):
        return False
    return not _is_quoted(text, delimiter, strictly=False)


def well_quoted(text: bytes, delimiter: str) -> bool:
    """Whether every quote that opens a field has one that ends it."""
    return _is_quoted(text, delimiter, strictly=True)


def _is_quoted(text: bytes, delimiter: str, *, strictly: bool) -> bool:
    # Arrow's regular expressions take linear time and no memory, which `re` does not on megabytes of fields.
    ends = r" \t\r\n" if delimiter == SPACES else rf"\x{ord(delimiter):02x}\r\n"
    bare = f'(?:[^" {ends}][^{ends}]*)?'
    after = " *" if strictly else f'(?:[^"{ends}][^{ends}]*)?'
    field = f' *(?:"(?:[^"]|"")*"{after}|{bare})'
    whole = rf"\A(?:{field}[{ends}])*{field}\z"
    return bool(pc.match_substring_regex(pa.scalar(text, pa.large_binary()), whole).as_py())
