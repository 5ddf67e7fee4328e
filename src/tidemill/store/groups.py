"""Zarr v3 groups that are written once and checked on every read.

Each array is a single zarr shard: one object of chunks (Blosc LZ4, then CRC-32C) that ends in an index. So a
group is a handful of files however many chunks it has, and a chunk is one ranged read. `zarr.open` reads them.

The chunks are coded here because the zarr library reads a chunk that is missing from a shard as zeros, never
flushes to disk, and spends a millisecond or more on each read.
"""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any

import google_crc32c
import numpy as np
from numcodecs import blosc
from numpy.typing import NDArray

from tidemill.errors import PassingError
from tidemill.store.objects import Store
from tidemill.store.sealed import damage, read_sealed, seal

_CHECKSUM_BYTES = 4
# The CRC-32C of any bytes followed by their own, so a check needs no copy without it.
_RESIDUE = 0x48674BC7
_LITTLE_ENDIAN = {"name": "bytes", "configuration": {"endian": "little"}}

# Blosc's own threads sit behind one global lock, and each worker has one core anyway.
blosc.use_threads = False
# Nor is the lock to be made: it is a named semaphore, which a killed worker would leave behind.
blosc._MUTEX_IS_INIT = True


def write_group(
    store: Store,
    name: str,
    arrays: Mapping[str, NDArray[Any]],
    attributes: Mapping[str, Any],
    chunk_rows: int | None = None,
) -> None:
    """Write numeric arrays in chunks of `chunk_rows` along their first axis (default: one chunk each)."""
    objects: dict[str, bytes] = {}
    layouts = {}
    for key, array in arrays.items():
        rows = len(np.atleast_1d(array))
        layout: dict[str, Any] = {
            "shape": array.shape,
            "dtype": array.dtype.name,
            "chunk_rows": min(chunk_rows or rows, rows) or 1,
        }
        objects[f"{name}/{key}/zarr.json"] = json.dumps(_array_metadata(array, layout["chunk_rows"])).encode()
        if array.size:
            shard = _shard(np.atleast_1d(array), layout["chunk_rows"])
            objects[_shard_key(name, key, array.ndim)] = shard
            layout["bytes"] = len(shard)
        layouts[key] = layout
    group = {"zarr_format": 3, "node_type": "group", "attributes": seal({**attributes, "arrays": layouts})}
    objects[f"{name}/zarr.json"] = json.dumps(group).encode()
    store.put_all(objects)


class Group:
    """A group opened for reading, from any thread. Whatever is missing or altered raises DamageError."""

    def __init__(self, store: Store, name: str) -> None:
        self.store, self.name = store, name
        self.attributes = read_sealed(store, f"{name}/zarr.json", within="attributes")
        self._layouts: dict[str, dict[str, Any]] = self.attributes.pop("arrays")
        self._indexes: dict[str, list[list[int]]] = {}

    @property
    def names(self) -> list[str]:
        return list(self._layouts)

    def read(self, array: str) -> NDArray[Any]:
        layout = self._layouts[array]
        if "bytes" not in layout:
            return np.empty(layout["shape"], layout["dtype"])
        chunks = [self.read_chunk(array, index) for index in range(len(self._index(array)))]
        return np.concatenate(chunks).reshape(layout["shape"])

    def read_chunk(self, array: str, index: int) -> NDArray[Any]:
        """The rows of one chunk. The last chunk may be short."""
        layout = self._layouts[array]
        rows, *row_shape = layout["shape"] or [1]
        chunk = np.empty((layout["chunk_rows"], *row_shape), layout["dtype"])
        if "bytes" in layout:
            start, length = self._index(array)[index]
            blosc.decompress(self._checked(array, start, start + length, f"chunk {index}"), chunk)
        return chunk[: rows - index * len(chunk)]

    def _index(self, array: str) -> list[list[int]]:
        if array not in self._indexes:
            layout = self._layouts[array]
            chunks = -(-(layout["shape"] or [1])[0] // layout["chunk_rows"])
            start = layout["bytes"] - 16 * chunks - _CHECKSUM_BYTES
            index = self._checked(array, start, layout["bytes"], "index")
            self._indexes[array] = np.frombuffer(index, "<u8").reshape(chunks, 2).tolist()
        return self._indexes[array]

    def _checked(self, array: str, start: int, stop: int, what: str) -> memoryview:
        layout = self._layouts[array]
        key = _shard_key(self.name, array, len(layout["shape"]))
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


def _shard_key(group: str, array: str, axes: int) -> str:
    return f"{group}/{array}/c" + ".0" * axes


def _checksum(data: bytes) -> bytes:
    return int(google_crc32c.value(data)).to_bytes(_CHECKSUM_BYTES, "little")


def _shard(array: NDArray[Any], chunk_rows: int) -> bytes:
    pieces, index, offset = [], [], 0
    for start in range(0, len(array), chunk_rows):
        chunk = np.ascontiguousarray(array[start : start + chunk_rows])
        if len(chunk) < chunk_rows:
            chunk = np.concatenate(
                [chunk, np.zeros((chunk_rows - len(chunk), *chunk.shape[1:]), chunk.dtype)]
            )
        packed = blosc.compress(chunk, b"lz4", 1, blosc.SHUFFLE)
        pieces += [packed, _checksum(packed)]
        index.append((offset, len(packed) + _CHECKSUM_BYTES))
        offset += index[-1][1]
    index_bytes = np.array(index, "<u8").tobytes()
    return b"".join([*pieces, index_bytes, _checksum(index_bytes)])


def _array_metadata(array: NDArray[Any], chunk_rows: int) -> dict[str, Any]:
    chunk_shape = [max(size, 1) for size in (chunk_rows, *array.shape[1:])][: array.ndim]
    shard_shape = [
        max(-(-size // chunk), 1) * chunk for size, chunk in zip(array.shape, chunk_shape, strict=True)
    ]
    compression = {
        "cname": "lz4",
        "clevel": 1,
        "shuffle": "shuffle",
        "typesize": array.itemsize,
        "blocksize": 0,
    }
    sharding = {
        "chunk_shape": chunk_shape,
        "codecs": [_LITTLE_ENDIAN, {"name": "blosc", "configuration": compression}, {"name": "crc32c"}],
        "index_codecs": [_LITTLE_ENDIAN, {"name": "crc32c"}],
        "index_location": "end",
    }
    return {
        "zarr_format": 3,
        "node_type": "array",
        "shape": array.shape,
        "data_type": array.dtype.name,
        "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": shard_shape}},
        "chunk_key_encoding": {"name": "default", "configuration": {"separator": "."}},
        "fill_value": array.dtype.type(0).item(),
        "codecs": [{"name": "sharding_indexed", "configuration": sharding}],
    }
