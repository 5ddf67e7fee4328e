"""One sheet of an Excel workbook. Its header is found as in delimited text, and its cells keep their types."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import islice
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from python_calamine import (
    CalamineError,
    CalamineSheet,
    CalamineWorkbook,
    CellError,
    SheetTypeEnum,
    SheetVisibleEnum,
)

from tidemill.config.data import DataConfig
from tidemill.errors import InputError
from tidemill.readers import limits
from tidemill.readers.arrow_columns import cell_text, uniform_column
from tidemill.readers.blocks import BadRow, Block, Hints, Layout, Part, Reader, Request, positions
from tidemill.readers.cells import checked_block
from tidemill.readers.formats.tables import Sample
from tidemill.readers.sources.files import Source
from tidemill.readers.sources.streams import archive_of, seekable
from tidemill.readers.spelling import Spelling, listed, name_key
from tidemill.readers.text.endings import LIKE_A_TOTAL, is_total
from tidemill.readers.text.headers import find_header, sample_among, title_rows
from tidemill.readers.text.records import Record

Row = tuple[int, list[Any]]  # counted from 1, as a spreadsheet shows it

_TOP_ROWS, _SAMPLE_ROWS = 170, 600
# Cells are Python's objects for a while, which take several times the room of a block's.
_BLOCK_SHARE = 4


@dataclass(frozen=True)
class WorkbookReader(Reader):
    source: Source
    data: DataConfig
    spelling: Spelling
    sheet: str
    names: tuple[str, ...]
    places: tuple[int, ...]  # of the columns in the sheet's rows
    header: list[Any] | None
    above: int  # the rows before the first sample

    def read(self, part: Part, request: Request) -> Iterator[Block]:
        sheet = _loaded(seekable(self.source, self.data), self.sheet)
        _loaded.cache_clear()
        rows = (row for row in _rows(sheet, self.above) if row[1] != self.header)
        size = max(1, limits.block_rows(sheet.width) // _BLOCK_SHARE)
        labels = [self.places[at] for at in (*request.key, *request.copied)]
        waiting, before = list(islice(rows, size)), list[Row]()
        while now := waiting:
            waiting = list(islice(rows, size))
            block = self._block(now, request)
            before = [*before, *now[-_TOP_ROWS:]][-_TOP_ROWS:]
            if not waiting and is_total([_texts(cells) for _, cells in before], labels):
                total = BadRow(now[-1][0], LIKE_A_TOTAL, text=",".join(_texts(now[-1][1])))
                block = replace(block, bad={**block.bad, len(now) - 1: total})
            yield block

    def _block(self, rows: Sequence[Row], request: Request) -> Block:
        wanted = request.positions
        cells = dict(zip(wanted, _columns(rows, [self.places[at] for at in wanted]), strict=True))
        block = checked_block(cells, self.names, len(rows), request, self.spelling)
        bad = {
            row: replace(each, line=rows[row][0], text=",".join(_texts(rows[row][1])))
            for row, each in block.bad.items()
        }
        return replace(block, bad=bad, copied=list(map(_whole_if_it_can_be, block.copied)))


def open_workbook(source: Source, data: DataConfig, hints: Hints) -> Layout:
    sheet = _chosen(source, data, hints)
    top = list(islice(_rows(sheet, data.skip_lines or 0), _TOP_ROWS))
    if not top:
        raise InputError(
            f"{source.name}: the sheet {sheet.name!r} is empty. Name the one with the table in data.sheet."
        )
    header, above = _header(source.name, top, data, hints)
    step = max(1, sheet.height // min(_SAMPLE_ROWS, limits.block_rows(sheet.width)))
    body = [row for row in top if row[0] > above] + list(_rows(sheet, top[-1][0], step))
    body = [row for row in body if row[1] != header]
    if is_total([_texts(cells) for _, cells in body[-_TOP_ROWS:]] or [[]], ()):
        body.pop()
    used = [
        at
        for at in range(sheet.width)
        if (header and header[at] is not None) or any(cells[at] is not None for _, cells in body)
    ]
    places = tuple(used if header else range(used[0], used[-1] + 1))
    names = (
        tuple(" ".join(_texts([header[at]])[0].split()) for at in places)
        if header
        else positions(len(places))
    )
    sample = Sample(source.name, names, _columns(body, places), data, hints, typed=False)
    reader = WorkbookReader(source, data, sample.spelling, sheet.name, names, places, header, above)
    layout = sample.layout(reader, "xlsx")
    return replace(
        layout, named=bool(header), guesses={**layout.guesses, "sheet": sheet.name, "header": bool(header)}
    )


def _header(name: str, top: Sequence[Row], data: DataConfig, hints: Hints) -> tuple[list[Any] | None, int]:
    """The header's cells, if there is one, and how many rows lie above the first sample."""
    width, records = len(top[0][1]), []
    fullest = max(width - cells.count(None) for _, cells in top)
    for number, cells in top:
        fields = _texts(cells)
        # A title is as short as it would be in a text file.
        is_title = 2 * (width - cells.count(None)) <= fullest
        while is_title and not fields[-1] and len(fields) > 1:
            fields.pop()
        records.append(Record(number, fields, ",".join(fields)))
    header = find_header(records, None, width, data, hints)
    if header is None:
        return None, records[title_rows(records, width) if data.skip_lines is None else 0].line - 1
    below = [each.fields for each in records if each.line > header.line]
    if stray := sample_among([each for each in records if each.line < header.line], below):
        raise InputError(
            f"{name}, row {stray.line}: this looks like a sample, but the header is in row {header.line}. "
            f"Move the header to the top, or leave out what is above it with data.skip_lines = {header.line - 1}."
        )
    return dict(top)[header.line], header.line


def _chosen(source: Source, data: DataConfig, hints: Hints) -> CalamineSheet:
    """The sheet that the config names, or else the only one that has a table, or the expected columns."""
    whole = seekable(source, data)
    sizes = [each.file_size for each in archive_of(whole).infolist() if each.filename.endswith(".xml")]
    if max(sizes, default=0) > limits.MAX_SHEET_BYTES:
        raise _too_large(source.name)
    with _opened(whole) as book:
        sheets = [each for each in book.sheets_metadata if each.typ == SheetTypeEnum.WorkSheet]
    names = [each.name for each in sheets]
    if data.sheet is not None:
        matching = [name for name in names if name.casefold() == str(data.sheet).casefold()]
        matching += names[data.sheet :][:1] if isinstance(data.sheet, int) else []
        if not matching:
            raise InputError(
                f"data.sheet names {data.sheet!r}, but {source.name} has the sheets {listed(names)}."
            )
        return _loaded(whole, matching[0])
    names = [each.name for each in sheets if each.visible == SheetVisibleEnum.Visible] or names
    if not names:
        raise InputError(f"{source.name} has no sheet of cells.")
    if len(names) == 1:
        return _loaded(whole, names[0])
    fits = [_fit(_loaded(whole, name), hints) for name in names]
    best = [name for name, fit in zip(names, fits, strict=True) if fit == max(fits)]
    if len(best) > 1 and max(fits)[1]:
        raise InputError(f"{source.name} has tables on the sheets {listed(best)}. Name one in data.sheet.")
    return _loaded(whole, best[0])


def _fit(sheet: CalamineSheet, hints: Hints) -> tuple[bool, bool]:
    """Whether a sheet has the expected names, and whether it has more than a column or a row of notes."""
    texts = {
        name_key(each)
        for _, cells in islice(_rows(sheet, 0), _TOP_ROWS)
        for each in cells
        if isinstance(each, str)
    }
    expected = set(map(name_key, hints.names))
    return 2 * len(expected & texts) > len(expected), min(sheet.width, sheet.height) > 1


@lru_cache(maxsize=1)
def _loaded(source: Source, name: str) -> CalamineSheet:
    """Kept from the look at its top until it is read, since a sheet can only be parsed whole."""
    with _opened(source) as book:
        sheet = book.get_sheet_by_name(name, load_merged_cells=False)
    if sheet.height * sheet.width > limits.MAX_SHEET_CELLS:
        raise _too_large(source.name)
    return sheet


@contextmanager
def _opened(source: Source) -> Iterator[CalamineWorkbook]:
    try:
        with source.open() as stream, CalamineWorkbook.from_filelike(stream) as book:
            yield book
    except CalamineError as error:
        if "limit exceeded" in str(error):
            raise _too_large(source.name) from None
        raise InputError(
            f"{source.name} can't be read as a workbook ({error}). Save it again as xlsx."
        ) from error


def _too_large(name: str) -> InputError:
    return InputError(
        f"{name} has a sheet that spans over {limits.MAX_SHEET_CELLS:,} cells or unpacks to over "
        f"{limits.MAX_SHEET_BYTES >> 20} MiB, which is the limit. Save the table as CSV or Parquet."
    )


def _rows(sheet: CalamineSheet, skipped: int, step: int = 1) -> Iterator[Row]:
    """Those that aren't empty."""
    rows = sheet.iter_rows(preserve_errors=True, empty_as_none=True) if sheet.height else ()
    return (
        row for row in islice(enumerate(rows, 1), skipped, None, step) if any(row[1]) or _has_zeros(row[1])
    )


def _has_zeros(cells: list[Any]) -> bool:
    return any(each is not None and each != "" for each in cells)


def _columns(rows: Sequence[Row], places: Sequence[int]) -> list[Any]:
    """An error such as #DIV/0! is text, as it would be in an export."""
    columns = list(zip(*(cells for _, cells in rows), strict=True))
    chosen = [columns[at] if rows else () for at in places]
    return [
        list(map(_value, each)) if (column := uniform_column(each)) is None else column for each in chosen
    ]


def _value(cell: Any) -> Any:
    return cell.value if isinstance(cell, CellError) else cell


def _texts(cells: Sequence[Any]) -> list[str]:
    return [cell_text(_value(cell)) or "" for cell in cells]


def _whole_if_it_can_be(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """A sheet knows only floats, and an identifier should come back as it looks."""
    if column.type != pa.float64():
        return column
    whole = column.cast(pa.int64(), safe=False)
    return whole if pc.all(pc.equal(whole.cast(pa.float64(), safe=False), column)).as_py() else column
