"""Reading what is stored to its last byte, to find damage before a run does."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress

from tidemill.errors import DamageError
from tidemill.store.groups import Group
from tidemill.store.log import Log
from tidemill.store.objects import Store
from tidemill.store.sealed import checksum, damage, read_sealed


def damage_in(store: Store, name: str, table_checksum: str | None = None) -> list[DamageError]:
    """What is wrong with a group, or with a table of bad rows."""
    try:
        if not _is_table(name):
            return list(Group(store, name).damaged_arrays())
        found = checksum(bytes(store.get(name)))
    except DamageError as error:
        return [error]
    except FileNotFoundError:
        return [damage(store, name, "is missing")]
    return [] if table_checksum in (None, found) else [damage(store, name, "fails its checksum")]


def damaged_metadata(store: Store, name: str) -> dict[str, bytes]:
    """A group's files of zarr metadata that are wrong, with their right content, as far as that is known."""
    with suppress(DamageError):
        return {} if _is_table(name) else Group(store, name).damaged_metadata()
    return {}


def damaged_entries(store: Store) -> Iterator[tuple[DamageError, str | None]]:
    """Each damaged entry or copy in the log, with the key of the other of the two if that is sound."""

    def fault(key: str) -> DamageError | None:
        try:
            read_sealed(store, key)
        except DamageError as error:
            return error
        return None

    pairs = list(Log(store).pairs())
    faults = store.map(lambda pair: (fault(pair[0]), pair[1] and fault(pair[1])), pairs)
    for (entry, copy), (in_entry, in_copy) in zip(pairs, faults, strict=True):
        if in_entry:
            yield in_entry, None if in_copy else copy
        elif in_copy:
            yield in_copy, entry


def _is_table(name: str) -> bool:
    return name.startswith("bad-rows/")
