"""JSON Lines: one object on each line, whose keys name the columns. A key that is left out is a missing value.

Arrow parses a byte range at full speed; only what it can't vouch for is read line by line.
"""

from __future__ import annotations

import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from tidemill.config.data import DataConfig
from tidemill.errors import InputError
from tidemill.readers import limits
from tidemill.readers.arrow_columns import cell_text, is_nested
from tidemill.readers.blocks import BadRow, Block, Hints, Layout, Request, quoted
from tidemill.readers.cells import checked_block, is_rounded
from tidemill.readers.formats.tables import SAMPLE_ROWS, Sample
from tidemill.readers.sources.files import Source
from tidemill.readers.spelling import Spelling, name_key
from tidemill.readers.text.lines import CUT_OFF, Head, LineReader, after_lines, count_lines

Record = dict[str, Any]

_OBJECT = re.compile(r"""\s*\{\s*(["'}]|$)""")
_ARRAY = re.compile(r"\s*\[\s*(\{|$)")
_ARROW_TYPES = {
    frozenset(kinds): arrow_type
    for kinds, arrow_type in (
        ([], pa.string()),
        ([str], pa.string()),
        ([bool], pa.bool_()),
        ([int], pa.int64()),
        ([float], pa.float64()),
        ([int, float], pa.float64()),
    )
}
_PIECE_BYTES = 1 << 18
_SAMPLE_CELLS, _RARE = 1 << 18, 0.1


def is_json(head: Head) -> bool:
    lines = [line for line in head.lines[:100] if line.strip()]
    objects = sum(bool(_OBJECT.match(line)) for line in lines)
    return bool(lines and (_OBJECT.match(lines[0]) or _ARRAY.match(lines[0]) or 2 * objects > len(lines)))


def open_json_lines(source: Source, head: Head, data: DataConfig, hints: Hints) -> Layout:
    first = next((line for line in head.lines if line.strip()), "")
    reader = JsonLinesReader(source, data, head.offset, head.seekable, Spelling(), (), ())
    records = _sampled(reader, head, hints)
    if _ARRAY.match(first) or first.strip() == "{":
        raise InputError(f"{source.name} is JSON, but not JSON Lines. Save it with one object on each line.")
    if not records and first:
        raise InputError(f"{source.name}, line {head.lines.index(first) + 1}: {_parsed(first)}.")
    counts = Counter(key for record in records for key in record)
    found = set(map(name_key, counts))
    # A writer that leaves out nulls leaves out a whole column from a part in which it is always null.
    names = (*counts, *(name for name in hints.optional if name_key(name) not in found))
    limits.check_columns(source.name, len(names))
    columns = _columns(records, names)
    sample = Sample(source.name, names, columns, data, hints)
    types = tuple(_ARROW_TYPES.get(frozenset(map(type, each)) - {type(None)}) for each in columns)
    layout = sample.layout(replace(reader, spelling=sample.spelling, names=names, types=types), "jsonl")
    return replace(
        layout, optional=frozenset(at for at, name in enumerate(names) if counts[name] < len(records))
    )


def _columns(records: Sequence[Record], names: Sequence[str]) -> list[list[Any]]:
    """In a large sample a rare key has only one of its gaps, so that the cost follows the file's size."""
    present = defaultdict(list)
    for record in records:
        for key, value in record.items():
            present[key].append(value)
    fewest = _RARE * len(records) if len(records) * len(names) > _SAMPLE_CELLS else 0
    return [
        [*present[name], None] if len(present[name]) < fewest else [record.get(name) for record in records]
        for name in names
    ]


def _sampled(reader: JsonLinesReader, head: Head, hints: Hints) -> list[Record]:
    """Some records, and one with each rare key: of the first megabyte in a first file, else of the expected ones."""
    records = _objects([*head.lines, *head.probes])
    keys = {key for record in records for key in record}
    for count, text in enumerate(reader.texts(0)):
        known = set(map(name_key, keys))
        sought = [name for name in hints.names if name_key(name) not in known]
        is_surveyed = not count and not hints.widths
        spellings = [
            json.dumps(name, ensure_ascii=escaped).encode() for name in sought for escaped in (True, False)
        ]
        if is_surveyed or any(each in text for each in spellings):
            before = set(keys)
            with_others = [
                each
                for each in _objects(text.decode(errors="replace").split("\n"))
                if not before.issuperset(each)
            ]
            for place, record in enumerate(with_others):
                if place < SAMPLE_ROWS or not keys.issuperset(record):
                    records.append(record)
                    keys.update(record)
        if not sought:
            break
    return records


@dataclass(frozen=True)
class JsonLinesReader(LineReader):
    spelling: Spelling
    names: tuple[str, ...]
    types: tuple[pa.DataType | None, ...]  # None where the sample has values of several types, or nested ones

    def parse(self, text: bytes, request: Request, ends_file: bool) -> Iterator[Block]:
        """In pieces if Arrow can't read it whole, so that one odd line slows only its neighbours."""
        # Sparse records take far more room as columns than as text.
        is_sparse = len(text) > _PIECE_BYTES and count_lines(text) * len(request.positions) > 2 * len(text)
        if not is_sparse and (block := self._parse_with_arrow(text, request)) is not None:
            yield block
            return
        lines = 0
        for piece in self.whole_rows(text, _PIECE_BYTES):
            block = self._parse_with_arrow(piece, request) if len(piece) < len(text) else None
            yield after_lines(self._parse_by_line(piece, request) if block is None else block, lines)
            lines += count_lines(piece)

    def _parse_with_arrow(self, text: bytes, request: Request, long: Sequence[int] = ()) -> Block | None:
        """What `_parse_by_line` would give if all is well with the text. Otherwise None.

        `long` are the columns of numbers that have too many digits for float64.
        """
        from pyarrow import json as arrow_json

        types = {at: self.types[at] for at in request.positions}
        for at in {*request.numbers, *request.targets}.difference(request.copied, long):
            types[at] = pa.float64() if types[at] == pa.int64() else types[at]
        # Arrow takes no notice of line ends, and lets values that are no objects pass.
        characters = np.frombuffer(text, np.uint8)
        starts = np.append(0, np.flatnonzero(characters[:-1] == ord("\n")) + 1)
        if (
            not types
            or any(each is None for each in types.values())
            or (characters[starts] != ord("{")).any()
        ):
            return None
        try:
            table = arrow_json.read_json(
                pa.BufferReader(text),
                arrow_json.ReadOptions(use_threads=False, block_size=max(1 << 20, len(self.names) << 9)),
                arrow_json.ParseOptions(
                    pa.schema([(self.names[at], each) for at, each in types.items()]),
                    unexpected_field_behavior="ignore",
                ),
            )
        except pa.ArrowInvalid:
            return None
        cells = dict(zip(types, table.columns, strict=True))
        block = checked_block(cells, self.names, len(table), request, self.spelling)
        if block.bad or len(table) != len(starts):
            return None
        rounded = [
            at for at in np.compress(is_rounded(block.numbers), request.numbers) if types[at] == pa.float64()
        ]
        if not rounded:
            return block
        are_whole = all(self.types[at] == pa.int64() for at in rounded)
        return self._parse_with_arrow(text, request, rounded) if are_whole else None

    def _parse_by_line(self, text: bytes, request: Request) -> Block:
        lines = [(number, line) for number, line in enumerate(text.decode().split("\n"), 1) if line.strip()]
        parsed = [_parsed(line) for _, line in lines]
        bad = {row: BadRow(0, each) for row, each in enumerate(parsed) if isinstance(each, str)}
        if len(lines) - 1 in bad and not text.rstrip(b" \t").endswith((b"\n", b"\r")):
            bad[len(lines) - 1] = BadRow(0, CUT_OFF, fatal=True)
        records = [{} if isinstance(each, str) else each for each in parsed]
        cells = {at: [record.get(self.names[at]) for record in records] for at in request.positions}
        for at, values in cells.items():
            has_nested = not {list, dict}.isdisjoint(map(type, values))
            for row in (row for row, value in enumerate(values) if is_nested(value)) if has_nested else ():
                values[row] = cell_text(values[row])
                if at in request.values:
                    bad.setdefault(
                        row, BadRow(0, f"{quoted(values[row])} is a list or a record", self.names[at])
                    )
        block = checked_block(cells, self.names, len(records), request, self.spelling)
        bad = dict(block.bad) | bad
        return replace(
            block, bad={row: replace(bad[row], line=lines[row][0], text=lines[row][1]) for row in sorted(bad)}
        )


def _objects(lines: Sequence[str]) -> list[Record]:
    return [record for line in lines if line.strip() and not isinstance(record := _parsed(line), str)]


def _parsed(line: str) -> Record | str:
    """The object, or what is wrong with the line."""
    try:
        record = _DECODER.decode(line.lstrip("\ufeff"))
    except (ValueError, RecursionError) as error:
        return f"{quoted(line.strip())} is not a JSON object ({getattr(error, 'msg', error)})"
    return record if isinstance(record, dict) else f"{quoted(line.strip())} is not a JSON object"


def _record(pairs: list[tuple[str, Any]]) -> Record:
    if len(record := dict(pairs)) < len(pairs):
        raise ValueError(f"it has the key {Counter(key for key, _ in pairs).most_common(1)[0][0]!r} twice")
    return record


_DECODER = json.JSONDecoder(object_pairs_hook=_record)
