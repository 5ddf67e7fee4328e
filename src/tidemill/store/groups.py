"""Zarr v3 groups that are written once and checked on every read.

Each array is a single zarr shard: one object of chunks (Blosc LZ4, then CRC-32C) that ends in an index. So a
group is a handful of files however many chunks it has, and a chunk is one ranged read.

The zarr library writes them, into memory, since it never flushes to disk. They are read here, because the library
takes a chunk that is missing from a shard for zeros, and spends a millisecond or more on each read.
"""

from __future__ import annotations

import json
import threading
import warnings
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

import google_crc32c
import numpy as np
from numpy.typing import NDArray

from tidemill.errors import DamageError, PassingError
from tidemill.store.objects import Store
from tidemill.store.sealed import damage, read_sealed, seal

if TYPE_CHECKING:
    import zarr

# It would add a filter to those of the program that imports Tidemill.
with warnings.catch_warnings():
    from numcodecs import blosc

_CHECKSUM_BYTES = 4
# A larger array is stored at once, so that a group of many never lies in memory whole.
_MOST_WAITING_BYTES = 8 << 20
# The CRC-32C of any bytes followed by their own, so a check needs no copy without it.
_RESIDUE = 0x48674BC7

# Blosc's own threads sit behind one global lock, and each worker has one core anyway.
blosc.use_threads = False
# Nor is the lock to be made: it is a named semaphore, which a killed worker would leave behind.
blosc._MUTEX_IS_INIT = True
# zarr's config is the process's, and two threads that change it at once would not put it back.
_configuring = threading.Lock()

Layout = dict[str, Any]
"""An array's `shape`, `dtype` and `chunk_rows`, and the `bytes` of its shard unless it is empty."""


def write_group(
    store: Store,
    name: str,
    arrays: Mapping[str, NDArray[Any]] | Iterator[tuple[str, NDArray[Any]]],
    attributes: Mapping[str, Any],
    chunk_rows: Mapping[str, int] | None = None,
) -> None:
    """Write numeric arrays, each in chunks of its `chunk_rows` along the first axis (default: one chunk)."""
    written: dict[str, Any] = {}
    layouts: dict[str, Layout] = {}
    stored_keys: list[str] = []

    def put(files: Mapping[str, Any]) -> None:
        objects = {f"{name}/{key}": data.as_numpy_array().data for key, data in files.items()}
        try:
            store.put_all(objects)
        except PassingError:
            # Or each failed run would eat whatever room had been made on a full disk.
            store.delete(stored_keys)
            raise
        stored_keys.extend(objects)

    for key, array in arrays.items() if isinstance(arrays, Mapping) else arrays:
        rows = len(np.atleast_1d(array))
        chunk = min((chunk_rows or {}).get(key, rows), rows) or 1
        layouts[key] = {"shape": array.shape, "dtype": array.dtype.name, "chunk_rows": chunk}
        stored = _create_array(written, key, layouts[key])
        if array.size:
            if array.ndim:
                stored[...] = array
            else:
                # zarr reads a shard without axes, but writes only the same bytes with one.
                vector: dict[str, Any] = {}
                _create_array(vector, key, layouts[key] | {"shape": (1,)})[...] = array
                written[f"{key}/c"] = vector[f"{key}/c.0"]
            layouts[key]["bytes"] = len(written[shard := _shard_key(key, layouts[key])])
            if layouts[key]["bytes"] > _MOST_WAITING_BYTES:
                put({shard: written.pop(shard)})
    # Last, since it is what makes the group exist.
    written.pop("zarr.json", None)
    written["zarr.json"] = _group_metadata({**attributes, "arrays": layouts})
    put(written)


class Group:
    """A group opened for reading, from any thread. Whatever is missing or altered raises DamageError."""

    def __init__(self, store: Store, name: str) -> None:
        self.store, self.name = store, name
        self.attributes = read_sealed(store, f"{name}/zarr.json", within="attributes")
        self._layouts: dict[str, Layout] = self.attributes.pop("arrays")
        self._indexes: dict[str, list[list[int]]] = {}

    @property
    def names(self) -> list[str]:
        return list(self._layouts)

    def read(self, array: str, start: int = 0, stop: int | None = None) -> NDArray[Any]:
        """The array, or a range of its rows."""
        layout = self._layouts[array]
        (rows, *row_shape), size = layout["shape"] or [1], layout["chunk_rows"]
        stop = rows if stop is None else min(stop, rows)
        chunks = range(start // size, -(-stop // size))
        values = np.empty((len(chunks), size, *row_shape), layout["dtype"])
        for chunk, into in zip(chunks, values, strict=True) if values.size else ():
            blosc.decompress(self._chunk(array, chunk), into)
        found = values.reshape(len(chunks) * size, *row_shape)[start % size :][: stop - start]
        return found if layout["shape"] else found.reshape(())

    def damaged_arrays(self) -> Iterator[DamageError]:
        """What is wrong with each array that can't be read whole."""
        for array, layout in self._layouts.items():
            try:
                for chunk in range(len(self._index(array)) if "bytes" in layout else 0):
                    self._chunk(array, chunk)
            except DamageError as error:
                yield error

    def damaged_metadata(self) -> dict[str, bytes]:
        """The files that only other zarr readers use and that are not as they should be, with their right content."""
        right: dict[str, Any] = {}
        for array, layout in self._layouts.items():
            _create_array(right, array, layout)
        right["zarr.json"] = _group_metadata({**self.attributes, "arrays": self._layouts})
        files = {f"{self.name}/{key}": data.to_bytes() for key, data in right.items()}
        return {key: data for key, data in files.items() if not self._means(key, data)}

    def _means(self, key: str, metadata: bytes) -> bool:
        """Writers differ in how they spell the same metadata, so zarr's reading of it is compared."""
        from zarr.core.group import GroupMetadata
        from zarr.core.metadata import ArrayV3Metadata

        kind = GroupMetadata if key == f"{self.name}/zarr.json" else ArrayV3Metadata
        try:
            found = kind.from_dict(json.loads(bytes(self.store.get(key))))
        except PassingError:
            raise
        except Exception:  # zarr raises errors of many kinds for what it can't parse
            return False
        return bool(found.to_dict() == kind.from_dict(json.loads(metadata)).to_dict())

    def _chunk(self, array: str, chunk: int) -> memoryview:
        start, length = self._index(array)[chunk]
        return self._checked(array, start, start + length, f"chunk {chunk}")

    def _index(self, array: str) -> list[list[int]]:
        if array not in self._indexes:
            layout = self._layouts[array]
            chunks = -(-(layout["shape"] or [1])[0] // layout["chunk_rows"])
            start = layout["bytes"] - 16 * chunks - _CHECKSUM_BYTES
            index = self._checked(array, start, layout["bytes"], "index")
            self._indexes[array] = np.frombuffer(index, "<u8").reshape(chunks, 2).tolist()
        return self._indexes[array]

    def _checked(self, array: str, start: int, stop: int, what: str) -> memoryview:
        key = f"{self.name}/{_shard_key(array, self._layouts[array])}"
        try:
            stored = self.store.get_range(key, start, stop)
        except FileNotFoundError:
            raise damage(self.store, key, "is missing") from None
        except PassingError:
            if any(each.key == key and each.size < stop for each in self.store.list(f"{self.name}/{array}")):
                raise damage(self.store, key, "is cut short") from None
            raise
        if len(stored) != stop - start:
            raise damage(self.store, key, "is cut short")
        if google_crc32c.value(stored) != _RESIDUE:
            raise damage(self.store, key, f"fails the checksum of its {what}")
        return memoryview(stored)[:-_CHECKSUM_BYTES]


def _shard_key(array: str, layout: Layout) -> str:
    return f"{array}/c" + ".0" * len(layout["shape"])


def _create_array(files: dict[str, Any], key: str, layout: Layout) -> zarr.Array[Any]:
    # Imported here, so that commands which only read start sooner.
    import zarr
    from zarr.codecs import BloscCodec, Crc32cCodec

    shape, dtype = tuple(layout["shape"]), np.dtype(layout["dtype"])
    chunks = tuple(max(size, 1) for size in (layout["chunk_rows"], *shape[1:]))[: len(shape)]
    return zarr.create_array(
        files,
        name=key,
        shape=shape,
        dtype=dtype,
        chunks=chunks,
        shards=tuple(max(-(-size // chunk), 1) * chunk for size, chunk in zip(shape, chunks, strict=True)),
        compressors=[
            BloscCodec(cname="lz4", clevel=1, shuffle="shuffle", typesize=dtype.itemsize),
            Crc32cCodec(),
        ],
        chunk_key_encoding={"name": "default", "separator": "."},
        config={"write_empty_chunks": True},
    )


def _group_metadata(attributes: dict[str, Any]) -> Any:
    import zarr

    files: dict[str, Any] = {}
    with _configuring, zarr.config.set({"json_indent": None}):
        zarr.create_group(files, attributes=seal(attributes))
    return files["zarr.json"]
