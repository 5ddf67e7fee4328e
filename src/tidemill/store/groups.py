"""Zarr v3 groups that are written once and checked on every read.

Each array is a single zarr shard: one object of chunks (Blosc LZ4, then CRC-32C) that ends in an index. So a
group is a handful of files however many chunks it has, and a chunk is one ranged read.

The zarr library writes them, into memory, since it never flushes to disk. They are read here, because the library
takes a chunk that is missing from a shard for zeros, and spends a millisecond or more on each read.
"""

from __future__ import annotations

import base64
import json
import warnings
from collections.abc import Collection, Iterator, Mapping
from typing import TYPE_CHECKING, Any

import google_crc32c
import numpy as np
from numpy.typing import NDArray

from tidemill.errors import DamageError, PassingError
from tidemill.store.objects import Store
from tidemill.store.sealed import damage, read_sealed

if TYPE_CHECKING:
    from typing_extensions import Buffer

# It would add a filter to those of the program that imports Tidemill.
with warnings.catch_warnings():
    from numcodecs import blosc

_CHECKSUM_BYTES = 4
# The CRC-32C of any bytes followed by their own, so a check needs no copy without it.
_RESIDUE = 0x48674BC7

# Blosc's own threads sit behind one global lock, and each worker has one core anyway.
blosc.use_threads = False
# Nor is the lock to be made: it is a named semaphore, which a killed worker would leave behind.
blosc._MUTEX_IS_INIT = True

Layout = dict[str, Any]
"""An array's `shape`, `dtype` and `chunk_rows`, and the `bytes` of its shard unless it is empty or is `base64`."""


def write_group(
    store: Store,
    name: str,
    arrays: Mapping[str, NDArray[Any]] | Iterator[tuple[str, NDArray[Any]]],
    attributes: Mapping[str, Any],
    chunk_rows: Mapping[str, int] | None = None,
    inline: Collection[str] = (),
) -> None:
    """Write numeric arrays, each in chunks of its `chunk_rows` along the first axis (default: one chunk).

    Those that are `inline` go into the group's attributes, which saves a folder and two files for each.
    """
    # Imported here, so that commands which only read start sooner.
    from tidemill.store.encoding import Encoder, group_metadata

    def objects(encoder: Encoder) -> Iterator[tuple[str, Buffer]]:
        layouts: dict[str, Layout] = {}
        for key, array in arrays.items() if isinstance(arrays, Mapping) else arrays:
            rows = len(np.atleast_1d(array))
            chunk = min((chunk_rows or {}).get(key, rows), rows) or 1
            layout = layouts[key] = {"shape": array.shape, "dtype": array.dtype.name, "chunk_rows": chunk}
            if key in inline:
                little = array.astype(array.dtype.newbyteorder("<"))
                layout["base64"] = base64.b64encode(little.tobytes()).decode()
                continue
            files = encoder.files(layout, array)
            if array.size:
                layout["bytes"] = len(files[_shard_name(layout)])
            yield from ((f"{name}/{key}/{file}", data) for file, data in files.items())
        # Last, since it is what makes the group exist.
        yield f"{name}/zarr.json", group_metadata({**attributes, "arrays": layouts})

    with Encoder() as encoder:
        store.put_each(objects(encoder))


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
        if "base64" in layout:
            whole = np.frombuffer(
                base64.b64decode(layout["base64"]), np.dtype(layout["dtype"]).newbyteorder("<")
            )
            return whole.reshape(layout["shape"])[start:stop].astype(layout["dtype"])
        (rows, *row_shape), size = layout["shape"] or [1], layout["chunk_rows"]
        stop = rows if stop is None else min(stop, rows)
        chunks = range(start // size, -(-stop // size)) if start < stop else range(0)
        values = np.empty((len(chunks), size, *row_shape), layout["dtype"])
        for chunk, into in zip(chunks, values, strict=True) if values.size else ():
            blosc.decompress(self._chunk(array, chunk), into)
        found = values.reshape(len(chunks) * size, *row_shape)[start % size :][: max(stop - start, 0)]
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
        from tidemill.store.encoding import Encoder, group_metadata

        with Encoder() as encoder:
            files = {
                f"{self.name}/{array}/zarr.json": bytes(encoder.files(layout)["zarr.json"])
                for array, layout in self._layouts.items()
                if "base64" not in layout
            }
        files[f"{self.name}/zarr.json"] = group_metadata({**self.attributes, "arrays": self._layouts})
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
        key = f"{self.name}/{array}/{_shard_name(self._layouts[array])}"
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


def _shard_name(layout: Layout) -> str:
    return "c" + ".0" * len(layout["shape"])
