"""Which paths a glob means, on a disk and in a bucket alike."""

from collections.abc import Sequence
from fnmatch import fnmatchcase


def is_passed_over(folder: str) -> bool:
    """Hidden folders, stores, and work in progress such as Spark's `_temporary`."""
    return folder.startswith((".", "_")) or folder.endswith(".store")


def fits(path: Sequence[str], pattern: Sequence[str]) -> bool:
    """Whether a path matches a glob, both as lists of names. `**` is any folders that aren't passed over."""
    if not path or not pattern:
        return not path and list(pattern) in ([], ["**"])
    if pattern[0] != "**":
        return fnmatchcase(path[0], pattern[0]) and fits(path[1:], pattern[1:])
    may_enter = len(path) == 1 or not is_passed_over(path[0])
    return fits(path, pattern[1:]) or (may_enter and fits(path[1:], pattern))
