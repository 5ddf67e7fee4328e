"""A program's rows as a sample file. They lie in a store while they are read, where every worker finds them."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Literal

import pyarrow as pa

from tidemill.readers import limits
from tidemill.readers.sources.files import Source
from tidemill.store.names import unique_name
from tidemill.store.objects import Store

ValueType = Literal["boolean", "float", "text"]
_TYPE_KEY = b"tidemill.type"


@dataclass(frozen=True, kw_only=True)
class Frame(Source):
    """Its location is only a name. It is whole from the start, and never changes."""

    store: Store
    key: str
    types: tuple[ValueType | None, ...]
    """What each column held in the program, so that labels can go back to it as that."""

    def read(self, start: int, stop: int) -> bytes:
        stop = min(stop, self.size)
        return self.store.get_range(self.key, start, stop) if start < stop else b""


def typed_field(name: str, stored: pa.DataType, given: pa.DataType) -> pa.Field:
    """The field of a column that may have been of another type in the program."""
    given = given.value_type if pa.types.is_dictionary(given) else given
    types = {"boolean": pa.types.is_boolean, "float": pa.types.is_floating, "text": pa.types.is_string}
    found = next((each for each, holds in types.items() if holds(given)), "")
    return pa.field(name, stored, metadata={_TYPE_KEY: found})


def _as_parquet(table: pa.Table) -> memoryview:
    from pyarrow.parquet import write_table  # slow to import, and most runs never need it

    sink = pa.BufferOutputStream()
    # Dictionaries and statistics of numbers take longer to make than they save in a file that is read once.
    texts = [field.name for field in table.schema if not pa.types.is_primitive(field.type)]
    rows = limits.block_rows(table.num_columns)
    write_table(table, sink, rows, use_dictionary=texts, write_statistics=False, compression="lz4")
    return memoryview(sink.getvalue()).cast("B")


@contextmanager
def staged(rows: pa.Table | bytes, store: Store) -> Iterator[Frame]:
    """A file with this table or these bytes, named after its content. If the process is killed, `prune` frees it."""
    content, fields = (rows, ()) if isinstance(rows, bytes) else (_as_parquet(rows), rows.schema)
    types = tuple((field.metadata or {}).get(_TYPE_KEY, b"").decode() or None for field in fields)
    digest, key = hashlib.sha256(content).hexdigest(), unique_name("drafts")
    try:
        store.put(key, content)
        frame = Frame(f"frame-{digest[:12]}", len(content), 0.0, digest, store=store, key=key, types=types)
        # Or they would be held for as long as the run lasts.
        del rows, content
        yield frame
    finally:
        store.delete([key])
