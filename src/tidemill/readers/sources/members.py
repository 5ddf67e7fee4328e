"""The picture files of a folder, which count as one source. They may be millions, so they are held as arrays."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tidemill.readers.hashes import Hashes, mixed, odd_factors
from tidemill.readers.sources.remote import Description

_ENDINGS = (
    ".jpg",
    ".jpeg",
    ".jfif",
    ".png",
    ".webp",
    ".avif",
    ".gif",
    ".bmp",
    ".tif",
    ".tiff",
    ".ppm",
    ".pgm",
)
_PICTURES_TO_A_STRAY_FILE = 20

Listed = tuple[str, Description]


def is_picture(name: str) -> bool:
    return name.lower().endswith(_ENDINGS)


def are_the_data(pictures: Sequence[str], others: int) -> bool:
    """Pictures may have a file or two of notes each, and tables may have some charts beside them."""
    if len(pictures) > _PICTURES_TO_A_STRAY_FILE * others:
        return True
    return others <= 2 * len(pictures) and len({each.rpartition("/")[0] for each in pictures}) > 1


@dataclass(frozen=True, eq=False)
class Members:
    """`paths` are bytes, and go on from `root`, which ends in a slash. `others` names what else lies there."""

    root: str
    paths: NDArray[np.bytes_]
    sizes: NDArray[np.int64]
    times: NDArray[np.float64]
    fingerprints: NDArray[np.bytes_]
    others: tuple[str, ...] = ()

    @classmethod
    def of(cls, root: str, pictures: Sequence[Listed], others: Sequence[str] = ()) -> Members:
        """In order of their paths. All locations begin with `root`."""
        locations, descriptions = zip(*sorted(pictures), strict=True)
        sizes, times, fingerprints = zip(*descriptions, strict=True)
        return cls(
            root,
            np.array([os.fsencode(each[len(root) :]) for each in locations]),
            np.array(sizes, np.int64),
            np.array(times),
            np.array(fingerprints, np.bytes_),
            tuple(sorted(each[len(root) :] for each in others)),
        )

    def __len__(self) -> int:
        return len(self.paths)

    def __iter__(self) -> Iterator[Listed]:
        columns = (self.sizes.tolist(), self.times.tolist(), map(bytes.decode, self.fingerprints.tolist()))
        for path, size, time, fingerprint in zip(self.paths.tolist(), *columns, strict=True):
            yield self.root + os.fsdecode(path), Description(size, time, fingerprint)

    def take(self, picked: slice | NDArray[Any]) -> Members:
        return replace(
            self,
            paths=self.paths[picked],
            sizes=self.sizes[picked],
            times=self.times[picked],
            fingerprints=self.fingerprints[picked],
        )

    def without(self, other: Members) -> Members:
        if not (self.root.startswith(other.root) or other.root.startswith(self.root)):
            return self
        theirs = {location for location, _ in other}
        return self.take(np.array([location not in theirs for location, _ in self], bool))

    def names(self) -> Hashes:
        """A hash of each path, which is the same in a copy of the folder."""
        return _hashes(self.paths)

    def stamps(self) -> Hashes:
        """A hash of each picture that changes whenever it is moved or written."""
        return mixed(mixed(self.names()) + _hashes(self.fingerprints)) + self.times.view(np.uint64)

    def fingerprint(self) -> str:
        return f"{len(self)}:{hashlib.sha256(self.stamps().tobytes()).hexdigest()[:32]}"


def _hashes(values: NDArray[np.bytes_]) -> Hashes:
    """The sum of a hash of each eight bytes with their place. The padding up to the longest value adds nothing."""
    count = -(-values.itemsize // 8)
    words = values.astype(f"S{8 * count}").view("<u8").reshape(len(values), count)
    return np.asarray(mixed(words * odd_factors(range(count))).sum(axis=1, where=words != 0))
