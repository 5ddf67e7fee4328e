"""Parquet, whose row groups are the parts."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from itertools import accumulate
from typing import Any

import pyarrow as pa

from tidemill.config.data import DataConfig
from tidemill.errors import InputError
from tidemill.readers import limits
from tidemill.readers.blocks import Block, Hints, Layout, Part, Reader, Request
from tidemill.readers.cells import as_text, checked_block, kind_of
from tidemill.readers.dates import shown_order
from tidemill.readers.sources.files import Source
from tidemill.readers.spelling import Spelling, mark_of

_SAMPLE_GROUPS = 8
_SAMPLE_ROWS = 1000


@dataclass(frozen=True)
class ParquetReader(Reader):
    source: Source
    spelling: Spelling
    names: tuple[str, ...]
    group_rows: tuple[int, ...]

    def parts(self, start: int = 0) -> list[Part]:
        parts, first, rows = [], 0, 0
        for group, count in enumerate(self.group_rows, 1):
            rows += count
            if rows >= limits.block_rows(len(self.names)) or group == len(self.group_rows):
                parts.append(Part(first, group))
                first, rows = group, 0
        return parts

    def lines_before(self, starts: Sequence[int]) -> list[int]:
        before = [0, *accumulate(self.group_rows)]
        return [before[start] for start in starts]

    def read(self, part: Part, request: Request) -> Iterator[Block]:
        values = [self.names[each] for each in (*request.numbers, *request.targets, *request.texts)]
        wanted, rows = {*values, *(self.names[each] for each in (*request.copied, *dict(request.hashed)))}, 0
        with _opened(self.source) as file:
            schema = file.schema_arrow
            if nested := [name for name in values if pa.types.is_nested(schema.field(name).type)]:
                raise InputError(
                    f"{self.source.name}, column {nested[0]!r}: it holds lists or records. "
                    "Save it with one value in each row."
                )
            for batch in file.iter_batches(
                limits.block_rows(len(self.names)), range(*part), sorted(wanted), use_threads=False
            ):
                table = pa.table(batch)
                columns = dict(zip(table.column_names, table.columns, strict=True))
                by_position = [columns.get(name) for name in self.names]
                yield checked_block(
                    by_position.__getitem__, self.names, len(batch), request, self.spelling, rows
                )
                rows += len(batch)


def open_parquet(source: Source, data: DataConfig, hints: Hints) -> Layout:
    with _opened(source) as file:
        schema = file.schema_arrow
        groups = [file.metadata.row_group(each) for each in range(file.num_row_groups)]
        names = tuple(schema.names)
        limits.check_columns(source.name, len(names))
        size = sum(group.total_byte_size for group in groups)
        limits.check_expansion(source.name, source.size, size, data.max_expansion)
        if len(set(names)) < len(names):
            twice = next(name for name in names if names.count(name) > 1)
            raise InputError(f"{source.name} has two columns named {twice!r}. Rename one of them.")
        at_once = min(_SAMPLE_ROWS, limits.block_rows(len(names) * _SAMPLE_GROUPS))
        heads = [
            next(file.iter_batches(at_once, [each], use_threads=False), None)
            for each in range(0, len(groups), max(1, len(groups) // _SAMPLE_GROUPS))
        ]
        head = pa.Table.from_batches([each for each in heads if each is not None], schema)

        @cache
        def sample(position: int) -> list[str]:
            return as_text(head.column(position))

        is_text = (pa.string(), pa.large_string())
        texts = sorted(
            {text for each, kind in enumerate(schema.types) if kind in is_text for text in sample(each)}
        )
    order = data.date_order or shown_order(texts) or hints.date_order
    spelling = Spelling(data.decimal or mark_of(source.name, texts, hints.decimal), order, data.missing)
    return Layout(
        ParquetReader(source, spelling, names, tuple(group.num_rows for group in groups)),
        names,
        named=True,
        sample=sample,
        kind=lambda position: kind_of(head.column(position), spelling),
        guesses={"format": "parquet", "date_order": order},
    )


@contextmanager
def _opened(source: Source) -> Iterator[Any]:
    from pyarrow.parquet import ParquetFile  # slow to import, and most runs never need it

    try:
        with source.open() as stream:
            yield ParquetFile(stream, buffer_size=1 << 18, pre_buffer=False, page_checksum_verification=True)
    except (pa.ArrowException, OSError, UnicodeError) as error:
        raise InputError(
            f"{source.name} can't be read as Parquet ({str(error).splitlines()[0]}). "
            "If it is still being written, run again when it is whole."
        ) from error
