"""Writing a table, a batch at a time, in the format that the file's ending names."""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from functools import partial
from importlib import import_module
from itertools import chain
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from tidemill.errors import InputError
from tidemill.outputs import whole_or_absent
from tidemill.readers.arrow_columns import as_strings, as_text
from tidemill.readers.spelling import spreadsheet_text

Tables = Iterator[pa.Table]

_PACKERS = {".gz": "gzip", ".bz2": "bz2", ".xz": "lzma", ".zst": "zstd"}
_UNWRITTEN = (
    ".xls",
    ".xlsb",
    ".xlsm",
    ".ods",
    ".npy",
    ".npz",
    ".zip",
    ".tar",
    ".orc",
    ".avro",
    ".h5",
    ".pkl",
)
_SHEET_ROWS, _SHEET_COLUMNS, _EXACT_IN_A_SHEET = 1 << 20, 1 << 14, 10**15
_ROW_GROUP_BYTES = 32 << 20


class Text(NamedTuple):
    """A table as a format of text has it. Only the first one's `header` is written."""

    header: bytes
    rows: bytes


class _Writer(NamedTuple):
    write: Callable[[Iterator[Any], BinaryIO], None]
    render: Callable[[pa.Table], Text] | None = None


def names_a_format(output: Path) -> bool:
    return _format(output)[0] in _WRITERS


def prepared(output: Path, table: pa.Table) -> pa.Table | Text:
    """A table as `write_table` takes it. This is most of the work for text, and any worker can do it."""
    render = _WRITERS.get(_format(output)[0], _WRITERS[".csv"]).render
    return render(table) if render else table


def write_table(tables: Iterable[pa.Table | Text], output: Path) -> None:
    """`tables` are `prepared`, at least one, and have the same names. An ending that names no format gives CSV."""
    ending, packer = _format(output)
    if ending in _UNWRITTEN:
        raise InputError(
            f"{output}: Tidemill doesn't write {ending}. End the name in one of {', '.join(_WRITERS)}."
        )
    before = Path(Path(output.stem).stem if packer else output.stem).suffix.lower()
    if ending not in _WRITERS and before in (*_WRITERS, *_UNWRITTEN, *_PACKERS):
        raise InputError(
            f"{output}: Tidemill doesn't write {before}{ending}. End the name in one of {', '.join(_WRITERS)}, "
            f"and to compress it add one of {', '.join(_PACKERS)}."
        )
    with whole_or_absent(output) as file, ExitStack() as stack:
        if packer == "zstd":
            # Arrow closes what it writes to, and the file has yet to be flushed.
            unowned = stack.enter_context(os.fdopen(file.fileno(), "wb", closefd=False))
            file = stack.enter_context(pa.CompressedOutputStream(unowned, packer))
        elif packer:
            file = stack.enter_context(import_module(packer).open(file, "wb"))
        _WRITERS.get(ending, _WRITERS[".csv"]).write(iter(tables), file)


def _format(output: Path) -> tuple[str, str | None]:
    packer = _PACKERS.get(output.suffix.lower())
    return (Path(output.stem) if packer else output).suffix.lower(), packer


def _lines(texts: Iterator[Text], file: BinaryIO) -> None:
    for count, text in enumerate(texts):
        file.write(b"" if count else text.header)
        file.write(text.rows)


def _delimited(delimiter: str, table: pa.Table) -> Text:
    header = delimiter.join(_fields(pa.chunked_array([table.column_names])).to_pylist()) + "\n"
    lines = pc.binary_join_element_wise(*map(_fields, table.columns), delimiter)
    if table.num_columns == 1:
        # An empty line would be no row to whoever reads the file.
        lines = pc.if_else(pc.equal(lines, ""), '""', lines)
    return Text(header.encode(), _joined(lines, "\n", "\n"))


def _joined(texts: pa.ChunkedArray, separator: str, end: str = "") -> bytes:
    """Inside Arrow, where other threads needn't wait for it."""
    if not len(texts):
        return b""
    whole = pa.ListArray.from_arrays([0, len(texts)], texts.combine_chunks())
    return b"".join([pc.binary_join(whole, separator)[0].as_buffer(), end.encode()])


def _fields(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Quoted wherever some spreadsheet would split the field, since its second half could begin a formula."""
    fields = as_strings(column).fill_null("")
    if pa.types.is_floating(column.type) or pa.types.is_integer(column.type):
        return fields
    if pc.any(pc.match_substring_regex(fields, r"^[\s\pZ\pC]*[-=+@]")).as_py():
        fields = pa.chunked_array([list(map(spreadsheet_text, fields.to_pylist()))], pa.string())
    in_quotes = pc.binary_join_element_wise('"', pc.replace_substring(fields, '"', '""'), '"', "")
    return pc.if_else(pc.match_substring_regex(fields, r'[",;\t\r\n]'), in_quotes, fields)


def _json(separator: str, end: str, table: pa.Table) -> Text:
    return Text(b"", _joined(_records(table), separator, end))


def _json_array(texts: Iterator[Text], file: BinaryIO) -> None:
    file.write(b"[")
    for count, rows in enumerate(text.rows for text in texts if text.rows):
        file.write(b",\n" if count else b"\n")
        file.write(rows)
    file.write(b"\n]\n")


def _records(table: pa.Table) -> pa.ChunkedArray:
    dumps, pieces = json.JSONEncoder(ensure_ascii=False, default=str).encode, list[Any]()
    for name, column in zip(table.column_names, table.columns, strict=True):
        if pa.types.is_floating(column.type) or pa.types.is_integer(column.type):
            values = pc.if_else(pc.is_finite(column), column.cast(pa.string()), None).fill_null("null")
        else:
            is_json = pa.types.is_nested(column.type) or pa.types.is_boolean(column.type)
            texts = list(map(dumps, (column if is_json else as_strings(column)).to_pylist()))
            values = pa.chunked_array([texts], pa.string())
        pieces += [f"{',' if pieces else '{'}{dumps(name)}:", values]
    return pc.binary_join_element_wise(*pieces, "}", "")


def _parquet(tables: Tables, file: BinaryIO) -> None:
    from pyarrow.parquet import ParquetWriter

    schema, tables = _alike(tables)
    with ParquetWriter(file, schema) as writer:
        waiting: list[pa.Table] = []
        for table in tables:
            waiting.append(table)
            if sum(each.nbytes for each in waiting) >= _ROW_GROUP_BYTES:
                writer.write_table(pa.concat_tables(waiting))
                waiting.clear()
        if waiting:
            writer.write_table(pa.concat_tables(waiting))


def _arrow(open_writer: Callable[..., Any], tables: Tables, file: BinaryIO) -> None:
    schema, tables = _alike(tables)
    with open_writer(file, schema) as writer:
        for table in tables:
            writer.write_table(table)


def _alike(tables: Tables) -> tuple[pa.Schema, Tables]:
    """The first table's types, and all tables in them. A column without a value yet is taken for text."""
    first = next(tables)
    schema = pa.schema(
        [each.with_type(pa.string()) if each.type == pa.null() else each for each in first.schema]
    )

    def cast(column: pa.ChunkedArray, field: pa.Field) -> pa.ChunkedArray:
        try:
            return as_strings(column) if field.type == pa.string() else column.cast(field.type)
        except pa.ArrowException as error:
            raise InputError(
                f"The column {field.name!r} begins as {field.type} and has other values further on ({error}). "
                "Give it one type, or write the predictions as .csv or .jsonl."
            ) from None

    return schema, (
        pa.table(list(map(cast, each.columns, schema)), schema=schema) for each in chain([first], tables)
    )


def _workbook(tables: Tables, file: BinaryIO) -> None:
    from xlsxwriter import Workbook

    options = {"constant_memory": True, "nan_inf_to_errors": True, "use_zip64": True}
    with Workbook(file, options) as book:
        sheet, row = book.add_worksheet("predictions"), 0
        for table in tables:
            if max(row, 1) + len(table) > _SHEET_ROWS or table.num_columns > _SHEET_COLUMNS:
                raise InputError(
                    f"A sheet holds {_SHEET_ROWS - 1:,} rows of {_SHEET_COLUMNS:,} columns, and the predictions "
                    "need more. Write them as .parquet or .csv."
                )
            rows = zip(*map(_cells, table.columns), strict=True)
            for cells in rows if row else chain([tuple(table.column_names)], rows):
                for place, value in enumerate(cells):
                    # `write` would take text for a formula or a link.
                    if value != "":
                        (sheet.write_string if isinstance(value, str) else sheet.write)(row, place, value)
                row += 1


def _cells(column: pa.ChunkedArray) -> list[Any]:
    """A sheet keeps 15 digits of a number, so a longer one goes as text."""
    if pa.types.is_integer(column.type):
        return [str(each) if each and abs(each) >= _EXACT_IN_A_SHEET else each for each in column.to_pylist()]
    if pa.types.is_floating(column.type):
        return [float(text) if text else None for text in as_text(column)]
    return list(column.to_pylist()) if pa.types.is_boolean(column.type) else list(as_text(column))


_WRITERS = {
    ".csv": _Writer(_lines, partial(_delimited, ",")),
    ".tsv": _Writer(_lines, partial(_delimited, "\t")),
    **dict.fromkeys((".parquet", ".pq"), _Writer(_parquet)),
    **dict.fromkeys((".jsonl", ".ndjson"), _Writer(_lines, partial(_json, "\n", "\n"))),
    ".json": _Writer(_json_array, partial(_json, ",\n", "")),
    **dict.fromkeys((".arrow", ".feather", ".ipc"), _Writer(partial(_arrow, pa.ipc.new_file))),
    ".arrows": _Writer(partial(_arrow, pa.ipc.new_stream)),
    ".xlsx": _Writer(_workbook),
}
