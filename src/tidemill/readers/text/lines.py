"""Text that is read by lines: its head, its byte ranges, and the line numbers of its rows."""

from __future__ import annotations

import codecs
import io
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from tidemill.config.data import DataConfig
from tidemill.errors import InputError
from tidemill.readers import limits
from tidemill.readers.blocks import BadRow, Block, Part, Reader, Request
from tidemill.readers.sources.files import Source
from tidemill.readers.sources.streams import not_text, text_stream

CUT_OFF = "the file ends in the middle of this row. If it is still being written, run again when it is whole"
TOO_LONG = (
    f"the row is longer than the limit of {limits.MAX_LINE_BYTES >> 20} MiB, or a quote is never closed"
)

_HEAD_BYTES = 1 << 17
_HEAD_LINES = 600
_FEWEST_HEAD_LINES = 48
_MOST_COMMENTS = 5000
_PROBES = 8
_END = 1 << 62


@dataclass(frozen=True)
class Head:
    lines: list[str]  # the first lines, with their ends
    probes: list[str]  # lines from further on, since a sorted file doesn't show its variety at the top
    offset: int  # of the first line
    seekable: bool

    def offset_of(self, line: int) -> int:
        return self.offset + sum(len(text.encode()) for text in self.lines[:line])


def _wants_more(lines: int, size: int) -> bool:
    if lines < _FEWEST_HEAD_LINES:
        return lines < 4 or size < limits.MAX_LINE_BYTES
    return lines < _HEAD_LINES and size < _HEAD_BYTES


def read_head(source: Source, data: DataConfig) -> Head:
    with text_stream(source, data) as stream:
        offset = len(stream.read(3)) if stream.peek().startswith(codecs.BOM_UTF8) else 0
        lines: list[str] = []
        size, rows = 0, -(data.skip_lines or 0)
        while _wants_more(rows, size):
            if not (line := stream.readline(limits.MAX_LINE_BYTES + 1)):
                break
            where = f"{source.name}, line {len(lines) + 1}"
            if len(line) > limits.MAX_LINE_BYTES:
                raise InputError(f"{where}: {TOO_LONG}.")
            try:
                lines.append(line.decode())
            except UnicodeDecodeError:
                raise InputError(f"{where}: this {not_text(data.encoding)}.") from None
            if not size and b"\0" in line:
                raise InputError(f"{where}: this {not_text(data.encoding)}.")
            size += len(line)
            is_comment = line.isspace() or line.startswith(b"#")
            rows += not is_comment or rows < 0 or len(lines) > _MOST_COMMENTS
        seekable = stream.seekable()
    probes: list[str] = []
    step = (source.size - size) // _PROBES
    for stop in range(source.size, size + step - 1, -step) if seekable and step > 1 else ():
        probe = source.read(stop - min(step, _HEAD_BYTES // _PROBES), stop)
        probes += probe.decode(errors="replace").split("\n")[1:-1][-_HEAD_LINES // _PROBES :]
    return Head(lines, probes, offset, seekable)


@dataclass(frozen=True)
class LineReader(Reader):
    """The base of formats of lines. A part holds the rows that begin in it, so its last row may end beyond it."""

    source: Source
    data: DataConfig
    body: int  # the offset of the first row
    seekable: bool

    unit = "line"

    @abstractmethod
    def parse(self, text: bytes, request: Request, ends_file: bool) -> Iterator[Block]:
        """Whole rows of valid UTF-8 as blocks. Lines count from 1 at the start of the text."""

    def inside_quotes(self, text: bytes) -> bool:
        """Whether text that begins at the start of a row ends inside a quoted field."""
        return False

    def parts(self, start: int = 0) -> list[Part]:
        if not self.seekable:
            return [Part(self._unpacked_size(start) if start else self.body, _END)]
        starts = range(max(start, self.body), self.source.size, limits.RANGE_BYTES)
        return [Part(each, min(each + limits.RANGE_BYTES, self.source.size)) for each in starts]

    def short_parts(self, rows: int) -> list[Part]:
        if not self.seekable:
            return []
        head = self.source.read(self.body, min(self.body + _HEAD_BYTES, self.source.size))
        size = min(max(rows * len(head) // max(count_lines(head), 1), 1), limits.RANGE_BYTES)
        starts = range(self.body, self.source.size, size)
        return [Part(each, min(each + size, self.source.size)) for each in starts]

    def align(self, part: Part) -> Part:
        if not self.seekable or part.start == self.body:
            return part
        with self.source.open() as stream:
            stream.seek(part.start - 1)
            return Part(part.start - 1 + len(stream.readline(limits.MAX_LINE_BYTES + 1)), part.stop)

    def lines_before(self, starts: Sequence[int]) -> list[int]:
        counts, position, lines = [], 0, 0
        with text_stream(self.source, self.data) as stream:
            for start in starts:
                while text := stream.read(min(start - position, limits.RANGE_BYTES)):
                    position, lines = position + len(text), lines + count_lines(text)
                counts.append(lines)
        return counts

    def read(self, part: Part, request: Request) -> Iterator[Block]:
        position, lines = part.start, 0
        with text_stream(self.source, self.data) as stream:
            _skip_to(stream, position)
            while position < part.stop:
                text, too_long = self._rows(stream, min(part.stop - position, limits.RANGE_BYTES))
                if not text:
                    return
                position += len(text)
                ends_file, fatal = not stream.peek(1), too_long or _undecodable(text)
                blocks = [_fatal_block(request, fatal)] if fatal else self.parse(text, request, ends_file)
                for block in blocks:
                    yield replace(after_lines(block, lines), stop=position)
                if position < part.stop:
                    lines += count_lines(text)

    def texts(self, start: int) -> Iterator[bytes]:
        """The text from this offset on, in pieces of whole rows."""
        with text_stream(self.source, self.data) as stream:
            for part in self.parts(start)[:1]:
                _skip_to(stream, part.start)
                while (text := self._rows(stream, _HEAD_BYTES * _PROBES))[0] and not text[1]:
                    yield text[0]

    def whole_rows(self, text: bytes, size: int) -> Iterator[bytes]:
        """The text in pieces of about this size."""
        stream = io.BytesIO(text)
        while piece := self._rows(stream, size)[0]:
            yield piece

    def _rows(self, stream: io.BufferedIOBase, size: int) -> tuple[bytes, BadRow | None]:
        """This many bytes and the rest of the row in which they end; and that row if it is too long."""
        text = stream.read(size)
        if not text.endswith(b"\n"):
            text += stream.readline(limits.MAX_LINE_BYTES + 1)
        rest = []
        length, inside = len(text) - text.rfind(b"\n", 0, -1) - 1, self.inside_quotes(text)
        while inside and length <= limits.MAX_LINE_BYTES and (line := stream.readline(limits.MAX_LINE_BYTES)):
            rest.append(line)
            length, inside = length + len(line), self.inside_quotes(b'"' + line)
        if length > limits.MAX_LINE_BYTES:
            return text, BadRow(count_lines(text[:-1]) + 1, TOO_LONG, fatal=True)
        return b"".join([text, *rest]) if rest else text, None

    def _unpacked_size(self, stop: int) -> int:
        with text_stream(replace(self.source, size=stop), self.data) as stream:
            return sum(map(len, iter(lambda: stream.read(limits.RANGE_BYTES), b"")))


def count_lines(text: bytes) -> int:
    return int(np.count_nonzero(np.frombuffer(text, np.uint8) == ord("\n")))


def after_lines(block: Block, lines: int) -> Block:
    """The block, with the lines of its bad rows counted from that many lines earlier."""
    return replace(block, bad={row: replace(bad, line=bad.line + lines) for row, bad in block.bad.items()})


def _fatal_block(request: Request, bad: BadRow) -> Block:
    """A block that holds nothing but a fatal row."""
    return Block(np.empty((0, len(request.numbers))), np.empty((0, len(request.targets))), bad={0: bad})


def _undecodable(text: bytes) -> BadRow | None:
    try:
        text.isascii() or text.decode()
    except UnicodeDecodeError as error:
        return BadRow(count_lines(text[: error.start]) + 1, f"this {not_text('utf-8')}", fatal=True)
    return None


def _skip_to(stream: io.BufferedReader, position: int) -> None:
    if stream.seekable():
        stream.seek(position)
    else:
        while position and (skipped := len(stream.read(min(position, limits.RANGE_BYTES)))):
            position -= skipped
