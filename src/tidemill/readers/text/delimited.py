"""Delimited text. Arrow parses a byte range at full speed; only what it can't vouch for is read line by line."""

from __future__ import annotations

import io
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
from pyarrow import csv

from tidemill.config.data import DataConfig
from tidemill.readers import limits
from tidemill.readers.blocks import BadRow, Block, Hints, Layout, Request, faults, positions, quoted
from tidemill.readers.cells import is_rounded, to_block
from tidemill.readers.sources.files import Source
from tidemill.readers.spelling import is_number, is_value
from tidemill.readers.text.dialect import Dialect, guess_dialect, infer_spelling
from tidemill.readers.text.endings import bad_ending, ends_plainly, without_bare_rows
from tidemill.readers.text.lines import TOO_LONG, Head, LineReader, after_lines, count_lines
from tidemill.readers.text.records import SPACES, Record, inside_quotes, records, well_quoted

_ROW_OR_COMMENT = 'this could be a row or a comment (set data.comment to "" or "#" to say which)'
_PIECES = 16
_LEAST_ARROW_BYTES = 4096  # for each column: about the least that is worth a call of Arrow


def open_delimited(source: Source, head: Head, data: DataConfig, hints: Hints) -> Layout:
    dialect, rows = guess_dialect(source.name, head, data, hints)

    def sample(position: int) -> list[str]:
        return [fields[position] for fields in rows]

    return Layout(
        DelimitedReader(source, data, head.offset_of(dialect.body_line), head.seekable, dialect, hints),
        names=dialect.header or positions(dialect.width),
        named=dialect.header is not None,
        sample=sample,
        kind=lambda position: dialect.spelling.kind(sample(position)),
        guesses={
            "format": "delimited",
            "encoding": data.encoding,
            "delimiter": dialect.delimiter,
            "skip_lines": dialect.skip_lines,
            "header": dialect.header is not None,
            "decimal": dialect.spelling.decimal,
            "date_order": dialect.spelling.date_order,
        },
        empty=not rows
        and dialect.header is not None
        and not "".join(head.lines[dialect.body_line :]).strip(),
    )


@dataclass(frozen=True)
class DelimitedReader(LineReader):
    dialect: Dialect
    hints: Hints

    def inside_quotes(self, text: bytes) -> bool:
        return inside_quotes(text, self.dialect.delimiter)

    def parse(self, text: bytes, request: Request, ends_file: bool) -> Iterator[Block]:
        """Narrows down on what Arrow can't read, so that one odd line slows only its neighbours."""
        if ends_file and self.dialect.width > 2:
            text = without_bare_rows(text, self.dialect.delimiter)
        block = self._parse_with_arrow(text, request) if not ends_file or ends_plainly(text) else None
        if block is not None:
            yield block
            return
        pieces = list(
            self.whole_rows(text, max(len(text) // _PIECES, _LEAST_ARROW_BYTES * self.dialect.width))
        )
        # The last row is judged by those before it, so the last piece must not be a scrap.
        pieces[-2:] = [b"".join(pieces[-2:])]
        if len(pieces) == 1:
            yield self._parse_by_line(text, request, ends_file)
            return
        lines = 0
        for count, piece in enumerate(pieces, 1):
            for block in self.parse(piece, request, ends_file and count == len(pieces)):
                yield after_lines(block, lines)
            lines += count_lines(piece)

    def _parse_with_arrow(self, text: bytes, request: Request, long: tuple[int, ...] = ()) -> Block | None:
        """What `_parse_by_line` would give if all is well with the text. Otherwise None.

        `long` are the columns of numbers that have too many digits for Arrow to parse as float64.
        """
        dialect, has_quotes = self.dialect, b'"' in text
        if not self._suits_arrow(text, request, has_quotes):
            return None
        names = positions(dialect.width + dialect.spare)
        types = {names[each]: pa.float64() for each in (*request.numbers, *request.targets)}
        spelled = set(dialect.spelled).intersection((*request.numbers, *request.targets))
        types |= {
            names[each]: pa.string()
            for each in (*request.dates, *request.copied, *dict(request.hashed), *long, *spelled)
        }
        types |= {names[each]: pa.dictionary(pa.int32(), pa.string()) for each in request.texts}
        types |= {name: pa.null() for name in names[dialect.width :]}
        earlier_mark = None if dialect.delimiter == "," else self.hints.decimal
        try:
            table = csv.read_csv(
                pa.py_buffer(_single_spaced(text) if dialect.delimiter == SPACES else text),
                csv.ReadOptions(
                    column_names=names, use_threads=False, block_size=max(1 << 20, len(names) << 9)
                ),
                csv.ParseOptions(
                    delimiter=dialect.delimiter,
                    quote_char='"' if has_quotes else False,
                    newlines_in_values=has_quotes,
                ),
                csv.ConvertOptions(
                    check_utf8=False,
                    column_types=types,
                    include_columns=list(types),
                    null_values=[*dialect.spelling.marks, *dialect.marks],
                    decimal_point=dialect.spelling.decimal or earlier_mark or ".",
                ),
            )
        except pa.ArrowInvalid:
            return None
        if has_quotes and table.num_rows != count_lines(text) and not well_quoted(text, dialect.delimiter):
            return None
        block = to_block(lambda each: table.column(names[each]), table.num_rows, request, dialect.spelling)
        if faults(block, request):
            return None
        rounded = tuple(np.compress(is_rounded(block.numbers), request.numbers).tolist())
        return self._parse_with_arrow(text, request, rounded) if rounded and not long else block

    def _suits_arrow(self, text: bytes, request: Request, has_quotes: bool) -> bool:
        """Arrow knows nothing of comments, repeated headers, padding before a quote or an unclosed one."""
        dialect = self.dialect
        comment = ("#" if dialect.comment is None else dialect.comment).encode()
        if comment and comment[:1] in text and re.search(rb"(?m)^[ \t]*" + re.escape(comment), text):
            return False
        if has_quotes and (dialect.delimiter == SPACES or self.inside_quotes(text)):
            return False
        padded_quote = rf'(?m)(^|{re.escape(dialect.delimiter)}) +"'.encode()
        if has_quotes and b' "' in text and re.search(padded_quote, text):
            return False
        if dialect.header and all(is_number(dialect.header[each]) for each in request.numbers):
            word = max((name for name in dialect.header if not is_number(name)), key=len, default="")
            if word and word.encode() in text:
                return False
        return dialect.width > 1

    def _parse_by_line(self, text: bytes, request: Request, ends_file: bool) -> Block:
        dialect = self.dialect
        lines = io.StringIO(text.decode(), newline="\n")
        split = records(lines, dialect.delimiter, lambda line: self._is_comment(line, request))
        rows = list(filter(self._is_row, split))
        bad = {
            index: BadRow(row.line + 1, problem, text=row.text, fatal=problem == TOO_LONG)
            for index, row in enumerate(rows)
            if (problem := self._malformation(row))
        }
        blank = [""] * dialect.width
        table = [(row.fields + blank) if index in bad else row.fields for index, row in enumerate(rows)]
        spelling = dialect.spelling
        if spelling.decimal is None or (request.dates and spelling.date_order is None):
            values = [{fields[each] for fields in table} for each in (*request.numbers, *request.targets)]
            spelling = infer_spelling(
                self.source.name, dialect, values, set[str]().union(*values), self.hints
            )

        def column(position: int) -> pa.ChunkedArray:
            return pa.chunked_array([[fields[position] for fields in table]], pa.string())

        block = to_block(column, len(rows), request, spelling)
        for index, (position, problem) in faults(block, request).items():
            name = dialect.header[position] if dialect.header else str(position)
            value = quoted(table[index][position].strip())
            bad.setdefault(index, BadRow(rows[index].line + 1, f"{value} {problem}", name, rows[index].text))
        last = len(rows) - 1
        if ends_file and rows and (ending := bad_ending(rows, bad.get(last), request, dialect.width)):
            bad[last] = ending
        return replace(block, bad=dict(sorted(bad.items())))

    def _is_comment(self, line: str, request: Request) -> bool:
        """Unless the config says so, a line isn't one if it would make a sound row just as it stands."""
        dialect = self.dialect
        if not dialect.is_comment(line):
            return False
        numbers = (*request.numbers, *request.targets)
        if dialect.comment or 0 in numbers or (0 in request.texts and not dialect.begins_with_text):
            return True
        fields = [text.strip() for text in next(records([line], dialect.delimiter)).fields]
        return len(fields) - dialect.width not in (0, dialect.spare) or not all(
            is_value(fields[each]) or dialect.spelling.is_missing(fields[each]) for each in numbers
        )

    def _is_row(self, row: Record) -> bool:
        """Joining files leaves their headers in the middle. A row of the wrong width with no text is a blank line."""
        header, width = self.dialect.header, self.dialect.width
        if len(row.fields) < width:
            return not row.fields or any(map(str.strip, row.fields)) or '"' in row.text
        if header is None or row.fields[width - 1].strip() != header[-1]:
            return True
        repeats = tuple(text.strip().lstrip("\ufeff") for text in row.fields[:width]) == header
        return not repeats or all(map(is_number, header))

    def _malformation(self, row: Record) -> str | None:
        width = self.dialect.width
        if len(row.text) > limits.MAX_LINE_BYTES:
            return TOO_LONG
        if self.dialect.is_comment(row.text):
            return _ROW_OR_COMMENT
        if not row.fields:
            return "a quote opens a field here and none ends it"
        if len(row.fields) != width and (len(row.fields) < width or any(map(str.strip, row.fields[width:]))):
            return f"expected {width} fields but found {len(row.fields)} in {quoted(row.text.strip())}"
        return None


def _single_spaced(text: bytes) -> bytes:
    """The text with one space between fields and none around them."""
    characters = np.frombuffer(text.translate(bytes.maketrans(b"\t\r", b"  ")), np.uint8)
    blank = characters == ord(" ")
    after_gap = np.concatenate([[True], (blank | (characters == ord("\n")))[:-1]])
    return bytes(characters[~(blank & after_gap)]).replace(b" \n", b"\n")
