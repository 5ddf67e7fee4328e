"""Which format a file has, by its first bytes, and the reader for each."""

from __future__ import annotations

from tidemill.config.data import DataConfig, Format
from tidemill.errors import InputError
from tidemill.readers.blocks import Hints, Layout
from tidemill.readers.formats.cifar import CifarReader, is_cifar
from tidemill.readers.formats.idx import IdxReader, is_idx
from tidemill.readers.formats.numpy_files import NpyReader, NpzReader
from tidemill.readers.formats.parquet import open_parquet
from tidemill.readers.sources.files import Source
from tidemill.readers.sources.frames import Frame
from tidemill.readers.sources.members import is_picture
from tidemill.readers.sources.streams import compression, unpacked
from tidemill.readers.text.delimited import open_delimited
from tidemill.readers.text.libsvm import is_libsvm, open_libsvm
from tidemill.readers.text.lines import read_head

_HEAD_BYTES = 512
_MAGIC: dict[bytes, Format] = {b"PAR1": "parquet", b"\x93NUMPY": "npy", b"PK\x03\x04": "npz"}
_UNREAD = {
    b"\xd0\xcf\x11\xe0": "an Excel workbook",
    b"BZh91AY": "compressed with bzip2",
    b"\xfd7zXZ": "compressed with xz",
    b"\x89HDF": "an HDF5 file",
    b"ARROW1": "an Arrow file",
    b'{"': "JSON",
    b"[{": "JSON",
    b"<!DOCTYPE": "a web page",
}


def open_file(source: Source, data: DataConfig, hints: Hints) -> Layout:
    if source.members is not None or is_picture(source.name):
        # Imported here, so that commands on tables don't wait for Pillow.
        from tidemill.readers.formats.pictures import open_pictures

        return open_pictures(source, data, hints)
    if isinstance(source, Frame):
        # That key describes the user's files.
        data = data.model_copy(update={"format": None})
    with unpacked(source, data) as stream:
        head = stream.read(_HEAD_BYTES)
    if not head:
        raise InputError(f"{source.name} is empty. Deliver it again with its rows, or remove it.")
    match data.format or _binary_format(source, head):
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
    for magic, what in _UNREAD.items():
        if head.startswith(magic) and not data.format:
            raise InputError(
                f"{source.name} is {what}, which Tidemill doesn't read. Save it as CSV or Parquet."
            )
    lines = read_head(source, data)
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
    return next((name for magic, name in _MAGIC.items() if head.startswith(magic)), None)
