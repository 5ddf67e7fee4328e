"""Which format a file has, by its first bytes, and the reader for each."""

from __future__ import annotations

import codecs
import re

from tidemill.config.data import DataConfig, Format
from tidemill.errors import InputError, NoRowsError
from tidemill.readers.blocks import Hints, Layout
from tidemill.readers.formats.arrow_files import FILE_MAGIC, STREAM_MAGIC, open_arrow
from tidemill.readers.formats.cifar import CifarReader, is_cifar
from tidemill.readers.formats.idx import IdxReader, is_idx
from tidemill.readers.formats.numpy_files import NpyReader, NpzReader
from tidemill.readers.formats.parquet import open_parquet
from tidemill.readers.partitions import with_partitions
from tidemill.readers.sources.files import Source
from tidemill.readers.sources.frames import Frame
from tidemill.readers.sources.members import is_picture
from tidemill.readers.sources.streams import archive_of, compression, seekable, unpacked
from tidemill.readers.text.delimited import open_delimited
from tidemill.readers.text.json_lines import is_json, open_json_lines
from tidemill.readers.text.libsvm import is_libsvm, open_libsvm
from tidemill.readers.text.lines import read_head

_HEAD_BYTES = 512
_MAGIC: dict[bytes, Format] = {
    b"PAR1": "parquet",
    b"\x93NUMPY": "npy",
    b"PK\x03\x04": "npz",
    FILE_MAGIC: "arrow",
    STREAM_MAGIC: "arrow",
}
_UNREAD = {
    b"\xd0\xcf\x11\xe0": "a workbook in Excel's old format or with a password",
    b"\x89HDF": "an HDF5 file",
    b"FEA1": "a Feather file of version 1",
    b"Obj\x01": "an Avro file",
    b"ORC\n": "an ORC file",
    b"7z\xbc\xaf": "a 7-Zip archive",
    b"SQLite format 3": "an SQLite database",
}
_MARKUP = {b"<!doctype": "a web page", b"<html": "a web page", b"<?xml": "XML"}
_NO_TEXT = re.compile(rb"[\x00-\x08\x0e-\x1f]")
# Spark's and Hive's parts, and JSON Lines, have no bytes at all if they have no rows.
_MAY_HAVE_NO_BYTES = re.compile(r"/(part-|\d{6}_\d)[^/]*$|\.(jsonl|ndjson)(\.\w+)?$")


def open_file(source: Source, data: DataConfig, hints: Hints) -> Layout:
    if source.members is not None or is_picture(source.name):
        # Imported here, so that commands on tables don't wait for Pillow.
        from tidemill.readers.formats.pictures import open_pictures

        return open_pictures(source, data, hints)
    if isinstance(source, Frame):
        # That key describes the user's files.
        data = data.model_copy(update={"format": None})
    return with_partitions(_open_table(source, data, hints), source, data, hints)


def _open_table(source: Source, data: DataConfig, hints: Hints) -> Layout:
    with unpacked(source, data) as stream:
        head = stream.read(_HEAD_BYTES)
    if not head and _MAY_HAVE_NO_BYTES.search(source.name):
        raise NoRowsError(f"{source.name} has no rows.")
    if not head:
        raise InputError(f"{source.name} is empty. Deliver it again with its rows, or remove it.")
    found = data.format or _binary_format(source, head)
    if found == "npz" and "xl/workbook.xml" in archive_of(seekable(source, data)).namelist():
        found = "xlsx"
    match found:
        case "xlsx":
            from tidemill.readers.formats.workbooks import open_workbook  # most runs never need its library

            return open_workbook(source, data, hints)
        case "arrow":
            return open_arrow(source, data, hints)
        case "parquet":
            return open_parquet(source, data, hints)
        case "cifar":
            return CifarReader(source, data).layout("cifar", labelled=True)
        case "idx":
            return IdxReader(source, data).layout("idx", labelled=True)
        case "npy":
            return NpyReader(source, data).layout("npy", plain=True)
        case "npz":
            return NpzReader(source, data).layout("npz")
    if head[257:262] == b"ustar":
        raise InputError(f"{source.name} is a tar archive. Unpack it, and name the files in it.")
    unread = [what for magic, what in _UNREAD.items() if _has_magic(head, magic)]
    unread += [what for tag, what in _MARKUP.items() if head.lower().lstrip().startswith(tag)]
    if unread and not data.format:
        raise InputError(
            f"{source.name} is {unread[0]}, which Tidemill doesn't read. Save it as CSV or Parquet."
        )
    if head.removeprefix(codecs.BOM_UTF8).lstrip().startswith(b'{"'):
        # JSON is UTF-8, whatever the config says of the CSV files beside it.
        data = data.model_copy(update={"encoding": "utf-8"})
    lines = read_head(source, data)
    if data.format == "jsonl" or (not data.format and is_json(lines)):
        return open_json_lines(source, lines, data, hints)
    if data.format == "libsvm" or (not data.format and not data.delimiter and is_libsvm(lines)):
        return open_libsvm(source, lines, data, hints)
    return open_delimited(source, lines, data, hints)


def can_grow(source: Source) -> bool:
    """Whether the file is text whose lines end in the byte 10, so that lines added to it can be read alone."""
    head = source.read(0, _HEAD_BYTES)
    is_wide = b"\0" in head or head.startswith((b"\xff\xfe", b"\xfe\xff"))
    return not is_wide and compression(source) is None and _binary_format(source, head) is None


def _binary_format(source: Source, head: bytes) -> Format | None:
    if is_cifar(source, head):
        return "cifar"
    if is_idx(head):
        return "idx"
    return next((name for magic, name in _MAGIC.items() if _has_magic(head, magic)), None)


def _has_magic(head: bytes, magic: bytes) -> bool:
    """PAR1 or FEA1 could as well be a first column's name, so the bytes must also be no text."""
    return head.startswith(magic) and (head == magic or not magic.isascii() or bool(_NO_TEXT.search(head)))
