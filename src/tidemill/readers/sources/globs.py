"""Which paths a folder or a glob means, and what their folders say, on a disk and in a bucket alike."""

import os
import re
from collections.abc import Sequence
from fnmatch import fnmatchcase
from urllib.parse import unquote

_UNFINISHED = re.compile(
    r"^[.]|^~\$|(\.(part|partial|tmp|crdownload|filepart|inprogress|_COPYING_)|~)$", re.IGNORECASE
)
# What Spark, Hadoop, Athena, Redshift, Windows and the CIFAR archives leave beside the data.
_SIDECARS = re.compile(
    r"_.*|.*(\.(crc|md5|sha\d+|metadata)|_\$folder\$)|(.*[-_.])?manifest(\.json)?|[-\da-f]{36}-manifest\.csv"
    r"|(?i:thumbs\.db|desktop\.ini|readme(\..*)?)|batches\.meta.*"
)
_PARTITION = re.compile(r"[^=]+=.*")
_NULLS = ("", "__HIVE_DEFAULT_PARTITION__", "NULL")

Partitions = tuple[tuple[str, str | None], ...]


def is_no_sample(name: str) -> bool:
    """Hidden and unfinished files, and those that only accompany the data."""
    return bool(_UNFINISHED.search(name) or _SIDECARS.fullmatch(name))


def partitions_of(location: str, pattern: str, home: str = "") -> Partitions:
    """The keys and values of the `key=value` folders that a pattern leads through, or that end its literal part.

    The folders in which `home` lies too say where the project is, and nothing about its rows.
    """
    if "=" not in location:
        return ()
    folders = location.split("/")[:-1]
    first, shared = (len(os.path.commonprefix([folders, each.split("/")])) for each in (pattern, home))  # noqa: RUF071
    while first and _PARTITION.fullmatch(folders[first - 1]):
        first -= 1
    pairs = [
        map(unquote, each.split("=", 1))
        for each in folders[max(first, shared) :]
        if _PARTITION.fullmatch(each)
    ]
    return tuple({key: None if value in _NULLS else value for key, value in pairs}.items())


def is_passed_over(folder: str) -> bool:
    """Hidden folders, stores, and work in progress such as Spark's `_temporary`."""
    return (
        folder.startswith(".") or (folder.startswith("_") and "=" not in folder) or folder.endswith(".store")
    )


def fits(path: Sequence[str], pattern: Sequence[str]) -> bool:
    """Whether a path matches a glob, both as lists of names. `**` is any folders that aren't passed over."""
    if not path or not pattern:
        return not path and list(pattern) in ([], ["**"])
    if pattern[0] != "**":
        return fnmatchcase(path[0], pattern[0]) and fits(path[1:], pattern[1:])
    may_enter = len(path) == 1 or not is_passed_over(path[0])
    return fits(path, pattern[1:]) or (may_enter and fits(path[1:], pattern))
