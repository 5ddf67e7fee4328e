"""What is derived from a segment's rows under some settings: its index, and which of its rows are held out.

A segment holds both for the settings of its ingest. For others, and for a segment of format 1, they are derived
when first needed and kept under `cache/`. Nothing names those groups, and one that is lost is derived again.
"""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial

from tidemill.data.batches import Batch
from tidemill.data.segments.segment import Segment, StoredSegment, Tables
from tidemill.errors import DamageError
from tidemill.executor import Mapper
from tidemill.store.groups import Group, write_group
from tidemill.store.objects import Store


def cache_name(segment: Segment, settings: object) -> str:
    digest = hashlib.sha256(repr((segment.side, settings)).encode()).hexdigest()[:16]
    return f"cache/{segment.name.rpartition('/')[2]}-{digest}"


def segment_of(cached: str) -> str:
    return f"segments/{cached.rpartition('/')[2].rpartition('-')[0]}"


def fill_cache(
    store: Store, wanted: Sequence[tuple[Segment, str]], derive: Callable[[Batch], Tables], run: Mapper
) -> None:
    """Have the workers derive those of these groups that don't exist yet."""
    present = store.map(partial(_exists, store), [name for _, name in wanted])
    if absent := [each for each, exists in zip(wanted, present, strict=True) if not exists]:
        run("index", partial(_derive, store, derive), absent)


def _exists(store: Store, name: str) -> bool:
    with suppress(DamageError):
        return bool(Group(store, name))
    return False


def _derive(store: Store, derive: Callable[[Batch], Tables], task: tuple[Segment, str]) -> None:
    segment, name = task
    write_group(store, name, *derive(StoredSegment(store, segment).read()))
