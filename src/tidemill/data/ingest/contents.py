"""A file's bytes, known by their digest: those that are stored already need not be read again."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass

from tidemill.config.locations import is_url
from tidemill.data.history.deliveries import Delivery, History
from tidemill.executor import Mapper
from tidemill.readers.formats.detection import can_grow
from tidemill.readers.sources.files import Source

# Part of the store's format: a digest is the SHA-256 of the SHA-256s of blocks this long, so that workers
# can share a file.
_BLOCK_BYTES = 32 * 2**20
_READ_BYTES = 2**20
_LINE_ENDS = (b"\r", b"\n")


@dataclass(frozen=True)
class Prefix:
    """A file's first bytes: their digest, and whether a line ends with them or right after them."""

    digest: str
    ends_line: bool
    before_line_end: bool
    unsalted: str | None = None
    """In a partition, the digest of the bytes alone: that of a delivery which took no columns from its folders."""

    def is_of(self, delivery: Delivery) -> bool:
        return delivery.digest in (self.digest, self.unsalted)


@dataclass(frozen=True)
class Content:
    """`whole_lines` is where the last line end is, or None in a format whose tail can't be read alone."""

    size: int
    whole_lines: int | None
    prefixes: Mapping[int, Prefix]


@dataclass(frozen=True)
class Claim:
    """The bytes of a file that are to be stored, and the deliveries that they take the place of."""

    start: int
    stop: int
    extends: int | None = None
    retires: tuple[int, ...] = ()
    mends: bool = False
    """Whether it stands where those did, before the corrections that came since."""


def read_content(source: Source, lengths: Collection[int], run: Mapper) -> Content:
    """Hash a file, noting the digest at each of `lengths`: the sizes of files that it may have grown from."""
    (whole_lines,) = run("digest", _whole_lines, [source])
    wanted = {source.size, whole_lines or 0, *(() if source.companions else lengths)}
    prefixes = _prefixes(source, sorted(length for length in wanted if length <= source.size), run)
    for companion in source.companions:
        own, other = prefixes[source.size], _prefixes(companion, [companion.size], run)[companion.size]
        prefixes[source.size] = Prefix(
            _joined(own.digest, other), True, True, own.unsalted and _joined(own.unsalted, other)
        )
    return Content(source.size, whole_lines, prefixes)


def stored_prefixes(content: Content, deliveries: Iterable[Delivery]) -> list[Delivery]:
    """The deliveries with whose bytes this content begins, shortest first."""
    found = (
        delivery
        for delivery in deliveries
        if (prefix := content.prefixes.get(delivery.stop)) and prefix.is_of(delivery)
    )
    return sorted(found, key=lambda delivery: delivery.stop)


def is_corrected_since(prefix: Delivery, content: Content, location: str, active: Iterable[Delivery]) -> bool:
    """Whether a file that begins with stored bytes delivers them anew, and so may undo later corrections.

    A copy of an old file doesn't, nor does a log that has grown. A new export does, and so does a file that takes
    the place of the one with the corrections.
    """
    later = {each.location for each in active if each.number > prefix.number and each.corrects}
    return location in later or (bool(later) and location != prefix.location and content.size > prefix.stop)


def superseded(content: Content, location: str, history: History, damaged: Collection[int]) -> set[int]:
    """What a mended file replaces: its own bytes where they are stored, and the last other file of its name.

    Files that had the name before that one stay, since a nightly export has a new delivery under it each day.
    So does that one, if the file is only read again for a `damaged` delivery of its own bytes, or has been.
    """
    known = stored_prefixes(content, history.deliveries.values())
    own = {each.number for each in known}
    if own.intersection(damaged) or any(each.restores for each in known if each.stop == content.size):
        return own
    others = [
        number
        for number, each in history.deliveries.items()
        if each.location == location and number not in own
    ]
    return own | history.parts_of(max(others, default=None))


def claim(content: Content, earlier: list[Delivery], still_written: bool) -> Claim | None:
    """What is new in a file that begins with `earlier`, or None if no whole row is."""
    if content.whole_lines is None:
        return Claim(0, content.size, retires=tuple(delivery.number for delivery in earlier))
    if not earlier:
        stop = content.whole_lines if still_written else content.size
        return Claim(0, stop) if stop or not still_written else None
    last = earlier[-1]
    joint = content.prefixes[last.stop]
    # A log's last line counts without its line end only if its writer has been seen to put those first.
    ends_rows_bare = joint.before_line_end and not joint.ends_line and not still_written
    stop = content.size if ends_rows_bare else content.whole_lines
    if stop <= last.stop:
        return None
    if joint.ends_line or joint.before_line_end:
        return Claim(last.stop, stop, last.number)
    # What looked like a last row without a line end was half of one.
    return Claim(last.start, stop, last.extends, (last.number,))


def _joined(digest: str, companion: Prefix) -> str:
    return hashlib.sha256((digest + companion.digest).encode()).hexdigest()


def _whole_lines(source: Source) -> int | None:
    if not can_grow(source):
        return None
    for stop in range(source.size, 0, -_READ_BYTES):
        start = max(stop - _READ_BYTES, 0)
        found = max(map(bytes(source.read(start, stop)).rfind, _LINE_ENDS))
        if found >= 0:
            return start + found + 1
    return 0


def _prefixes(source: Source, lengths: list[int], run: Mapper) -> dict[int, Prefix]:
    starts = range(0, source.size, _BLOCK_BYTES)
    cuts: dict[int, set[int]] = {start: {min(start + _BLOCK_BYTES, source.size)} for start in starts}
    for length in filter(None, lengths):
        cuts[(length - 1) // _BLOCK_BYTES * _BLOCK_BYTES].add(length)
    # The same bytes in another partition are other rows.
    salt = json.dumps(source.partitions).encode() if source.partitions else b""
    earlier = hashlib.sha256(salt), hashlib.sha256()
    prefixes = {0: Prefix(earlier[0].hexdigest(), True, True)}
    for block in run("digest", _hash_block, [(source, start, sorted(cuts[start])) for start in starts]):
        for length, (digest, around) in block.items():
            salted, bare = (each.copy() for each in earlier)
            salted.update(digest)
            bare.update(digest)
            ends_line, before_end = around[:1] in _LINE_ENDS, around[1:] in _LINE_ENDS
            prefixes[length] = Prefix(
                salted.hexdigest(), ends_line, before_end, bare.hexdigest() if salt else None
            )
        earlier = salted, bare
    return prefixes


def _hash_block(task: tuple[Source, int, list[int]]) -> dict[int, tuple[bytes, bytes]]:
    """For each cut, the digest of the block so far, and the byte on each side."""
    source, start, cuts = task
    # A fresh buffer for a whole block would cost half as much as hashing it, but each request of a URL costs more.
    step = _BLOCK_BYTES if is_url(source.location) else _READ_BYTES
    digest, position, found = hashlib.sha256(), start, {}
    data, offset = memoryview(b""), start
    for cut in cuts:
        while position < cut:
            if position >= offset + len(data) - 1:
                # With a byte to spare, which may be the one after a cut.
                data, offset = memoryview(source.read(position, min(position + step, cuts[-1]) + 1)), position
            stop = min(cut, offset + step)
            digest.update(data[position - offset : stop - offset])
            position = stop
        found[cut] = digest.digest(), bytes(data[cut - offset - 1 : cut - offset + 1])
    return found
