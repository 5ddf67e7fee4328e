"""Deliveries: the bytes of a file that were stored, known by their content so that no row is stored twice."""

from __future__ import annotations

import hashlib
from collections.abc import Collection, Iterable, Mapping
from dataclasses import asdict, dataclass
from typing import Any

from tidemill.data.segments.segment import Segment
from tidemill.executor import Mapper
from tidemill.readers.formats.detection import can_grow
from tidemill.readers.sources.files import Source

# Part of the store's format: a digest is the SHA-256 of the SHA-256s of blocks this long, so that workers
# can share a file.
_BLOCK_BYTES = 32 * 2**20
_READ_BYTES = 2**20
_LINE_ENDS = (b"\r", b"\n")


@dataclass(frozen=True)
class Delivery:
    """Bytes `start` to `stop` of a file. `digest` covers all up to `stop`; `extends` holds those before."""

    number: int
    location: str
    digest: str
    start: int
    stop: int
    extends: int | None
    segments: tuple[Segment, ...]
    rows: int
    labels: tuple[str, ...]
    bad_rows_key: str | None
    holdout: float | None = None  # the share that was asked for

    def to_json(self) -> dict[str, Any]:
        return {**asdict(self), "segments": [segment.to_json() for segment in self.segments]}

    @classmethod
    def from_json(cls, record: dict[str, Any]) -> Delivery:
        segments = tuple(map(Segment.from_json, record["segments"]))
        return cls(**{**record, "segments": segments, "labels": tuple(record["labels"])})


def segments_of(deliveries: Iterable[Delivery]) -> list[Segment]:
    return [segment for delivery in deliveries for segment in delivery.segments]


@dataclass(frozen=True)
class Prefix:
    """A file's first bytes: their digest, and whether a line ends with them or right after them."""

    digest: str
    ends_line: bool
    before_line_end: bool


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


def read_content(source: Source, lengths: Collection[int], run: Mapper) -> Content:
    """Hash a file, noting the digest at each of `lengths`: the sizes of files that it may have grown from."""
    (whole_lines,) = run("digest", _whole_lines, [source])
    wanted = {source.size, whole_lines or 0, *(() if source.companions else lengths)}
    prefixes = _prefixes(source, sorted(length for length in wanted if length <= source.size), run)
    for companion in source.companions:
        both = (
            prefixes[source.size].digest + _prefixes(companion, [companion.size], run)[companion.size].digest
        )
        prefixes[source.size] = Prefix(hashlib.sha256(both.encode()).hexdigest(), True, True)
    return Content(source.size, whole_lines, prefixes)


def stored_prefixes(content: Content, deliveries: Iterable[Delivery]) -> list[Delivery]:
    """The deliveries with whose bytes this content begins, shortest first."""
    found = (
        delivery
        for delivery in deliveries
        if (prefix := content.prefixes.get(delivery.stop)) and prefix.digest == delivery.digest
    )
    return sorted(found, key=lambda delivery: delivery.stop)


def superseded(content: Content, location: str, deliveries: Mapping[int, Delivery]) -> set[int]:
    """What a mended file replaces: its own bytes where they are stored, and the last other file of its name.

    Files that had the name before that one stay, since a nightly export has a new delivery under it each day.
    """
    own = {each.number for each in stored_prefixes(content, deliveries.values())}
    others = [
        number for number, each in deliveries.items() if each.location == location and number not in own
    ]
    number = max(others, default=None)
    while number is not None:
        own.add(number)
        number = deliveries[number].extends
    return own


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
    earlier = hashlib.sha256()
    prefixes = {0: Prefix(earlier.hexdigest(), True, True)}
    for block in run("digest", _hash_block, [(source, start, sorted(cuts[start])) for start in starts]):
        for length, (digest, around) in block.items():
            whole = earlier.copy()
            whole.update(digest)
            prefixes[length] = Prefix(whole.hexdigest(), around[:1] in _LINE_ENDS, around[1:] in _LINE_ENDS)
        earlier = whole
    return prefixes


def _hash_block(task: tuple[Source, int, list[int]]) -> dict[int, tuple[bytes, bytes]]:
    """For each cut, the digest of the block so far, and the byte on each side."""
    source, start, cuts = task
    data = memoryview(source.read(start, min(cuts[-1] + 1, source.size)))
    digest, position, found = hashlib.sha256(), 0, {}
    for cut in cuts:
        digest.update(data[position : cut - start])
        position = cut - start
        found[cut] = digest.digest(), bytes(data[position - 1 : position + 1])
    return found
