"""The names that Tidemill gives to what it writes. A store's folder may hold its user's files too.

Only a key that has, from end to end, one of these forms is ever deleted. So a note that was put beside a
snapshot, or a copy of one under a longer name, is safe.
"""

from __future__ import annotations

import calendar
import re
import time
import uuid

from tidemill.store.objects import Listed, Store

_TIME = "%Y%m%dT%H%M%S"
_UNIQUE = r"\d{8}T\d{6}-[0-9a-f]{12}"
_FOLDER = r"segments|overlaps|listings|snapshots|checkpoints/\d+/[0-9a-f]{16}"
_GROUP = rf"(?:{_FOLDER})/{_UNIQUE}|cache/{_UNIQUE}-[0-9a-f]{{16}}"
_MEMBER = r"zarr\.json|[^/]+/(?:zarr\.json|c(?:\.0)*)"
_OWN = re.compile(rf"({_GROUP})/(?:{_MEMBER})|(bad-rows/{_UNIQUE}\.csv|(?:runs|drafts)/{_UNIQUE})")


def unique_name(folder: str) -> str:
    return f"{folder}/{time.strftime(_TIME, time.gmtime())}-{uuid.uuid4().hex[:12]}"


def time_in(name: str) -> int:
    """When a `unique_name` was given, in Unix seconds. Unlike a file's own time, this survives a copy."""
    return calendar.timegm(time.strptime(name.rpartition("/")[2].partition("-")[0], _TIME))


def own_objects(store: Store, folder: str) -> list[Listed]:
    """What Tidemill wrote under a folder."""
    return [each for each in store.list(folder) if _OWN.fullmatch(each.key)]


def own_groups(store: Store, folder: str) -> dict[str, list[Listed]]:
    """The same by the name of their group. A lone object is a group of its own."""
    groups: dict[str, list[Listed]] = {}
    for each in store.list(folder):
        if match := _OWN.fullmatch(each.key):
            groups.setdefault(match[1] or match[2], []).append(each)
    return groups


def delete_own(store: Store, folder: str) -> None:
    store.delete(each.key for each in own_objects(store, folder))
