"""A program's rows as a sample file. They lie in a store while they are read, where every worker finds them."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import pyarrow as pa

from tidemill.readers import limits
from tidemill.readers.sources.files import Source
from tidemill.store.names import unique_name
from tidemill.store.objects import Store


@dataclass(frozen=True, kw_only=True)
class Frame(Source):
    """Its location is only a name. It is whole from the start, and never changes."""

    store: Store
    key: str

    def read(self, start: int, stop: int) -> bytes:
        stop = min(stop, self.size)
        return self.store.get_range(self.key, start, stop) if start < stop else b""


def as_parquet(table: pa.Table) -> memoryview:
    from pyarrow.parquet import write_table  # slow to import, and most runs never need it

    sink = pa.BufferOutputStream()
    # Dictionaries and statistics of numbers take longer to make than they save in a file that is read once.
    texts = [field.name for field in table.schema if not pa.types.is_primitive(field.type)]
    rows = limits.block_rows(table.num_columns)
    write_table(table, sink, rows, use_dictionary=texts, write_statistics=False, compression="lz4")
    return memoryview(sink.getvalue())


@contextmanager
def staged(content: bytes | memoryview, store: Store) -> Iterator[Frame]:
    """A file with these bytes, named after them. If the process is killed, `prune` frees it."""
    digest, key = hashlib.sha256(content).hexdigest(), unique_name("drafts")
    try:
        store.put(key, content)
        yield Frame(f"frame-{digest[:12]}", len(content), 0.0, digest, store=store, key=key)
    finally:
        store.delete([key])
