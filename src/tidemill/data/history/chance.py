"""Whether a file's rows match those of an earlier delivery because it was exported again, or only by chance.

In a table with few distinct rows, fresh samples equal earlier ones all the time, and all of them must stay. How
often is estimated from the repeats within each file: by Good and Turing's rule, a fresh row is found in a file about
as often as one of that file's own rows is found in it twice. Small files show few repeats, so the estimate is at
least what the columns' numbers of values imply. Only matches well beyond it count.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tidemill.readers.hashes import Hashes

# A file of fresh samples is taken for a repeat less than once in so many times.
_ODDS = 1000
_MOST_COPIES = 3
_PLAIN_MATCHES = 10
_FEW, _NEARLY_ALL = 0.05, 0.9


class Tally(NamedTuple):
    """Of some hashes: how many there are, how many differ, how many occur once, and the sum of their squared counts."""

    rows: int = 0
    distinct: int = 0
    singles: int = 0
    squares: int = 0

    @classmethod
    def of(cls, ranked: Hashes) -> Tally:
        if not len(ranked):
            return cls()
        counts = np.diff(np.flatnonzero(ranked[1:] != ranked[:-1]), prepend=-1, append=len(ranked) - 1)
        return cls(len(ranked), len(counts), int(np.count_nonzero(counts == 1)), int(counts @ counts))

    def plus(self, other: Tally) -> Tally:
        return Tally(*(a + b for a, b in zip(self, other, strict=True)))

    @property
    def repeated_share(self) -> float:
        """A file that has every row exactly twice was written twice over: samples are never so even."""
        is_even = self.rows**2 == self.distinct * self.squares and self.rows <= _MOST_COPIES * self.distinct
        return 0.0 if is_even else 1 - self.singles / self.rows


@dataclass(frozen=True)
class Sighting:
    """A file's rows, or those with the lowest `share` of all hashes. Pairs are by inputs and by whole rows."""

    rows: int
    share: float = 1.0
    tallies: tuple[Tally, Tally] = (Tally(), Tally())
    matches: tuple[int, int] = (0, 0)
    """The distinct hashes that the new file has too."""
    changed: int = 0
    """The distinct inputs that the new file has with another target."""

    def plus(self, other: Sighting) -> Sighting:
        """Of two ranges of hashes."""
        (a, b), (c, d) = self.tallies, other.tallies
        matches = self.matches[0] + other.matches[0], self.matches[1] + other.matches[1]
        return Sighting(self.rows, self.share, (a.plus(c), b.plus(d)), matches, self.changed + other.changed)


class Repeated(NamedTuple):
    """The deliveries that the file repeats, and those among them whose targets it changes."""

    repeats: set[int]
    corrects: set[int]


def beyond_chance(
    new: Sighting,
    earlier: Mapping[int, Sighting],
    chances: Sequence[float],
    deliveries: int | None,
    is_dated: bool,
) -> Repeated:
    """`earlier` are those with any match, of so many `deliveries`. With None for that, any excess counts."""
    evidence = math.log(_ODDS * deliveries) if deliveries else 0.0
    files = [new, *earlier.values()]
    rates = [
        max(
            chance,
            sum(each.tallies[at].repeated_share * each.rows for each in files)
            / sum(each.rows**2 for each in files),
        )
        for at, chance in enumerate(chances)
    ]
    repeated, doubtful = Repeated(set(), set()), Repeated(set(), set())
    for number, old in earlier.items():
        larger = max(new, old, key=lambda each: each.rows)
        by_inputs, by_rows = (
            max(tally.repeated_share, -math.expm1(-larger.rows * rate))
            for tally, rate in zip(larger.tallies, rates, strict=True)
        )
        inputs, rows = (
            min(old.tallies[at].distinct, new.tallies[at].distinct * old.share / new.share) for at in (0, 1)
        )
        unrepeated = rows - old.matches[1]
        is_revised = old.changed > 0 and old.changed >= _NEARLY_ALL * unrepeated and by_inputs < _NEARLY_ALL
        if _exceeds(old.changed, unrepeated, by_inputs, evidence) or (
            is_revised and _exceeds(old.matches[0], inputs, by_inputs, evidence)
        ):
            # Inputs that fill a grid may have been measured again, unless they say when. A few may be lookalikes.
            is_plain = (is_dated or by_inputs < _FEW) and old.matches[0] >= min(_PLAIN_MATCHES, inputs / 2)
            found = repeated if is_plain else doubtful
            found.corrects.add(number)
            found.repeats.add(number)
        if _exceeds(old.matches[1], rows, by_rows, evidence):
            repeated.repeats.add(number)
        elif old.matches[1] + is_revised * old.changed >= old.tallies[1].distinct:
            doubtful.repeats.add(number)
            doubtful.corrects.update([number] * is_revised)
    # What proves nothing alone, such as having all of a delivery of a few rows, counts in a file that is an export.
    if any(earlier[number].matches[0] >= _PLAIN_MATCHES for number in repeated.repeats):
        return Repeated(repeated.repeats | doubtful.repeats, repeated.corrects | doubtful.corrects)
    return repeated


def _exceeds(matches: int, trials: float, chance: float, evidence: float) -> bool:
    """By Chernoff's bound. The chance is only an estimate, so it is doubled, or taken half-way to certainty."""
    chance += min(chance, (1 - chance) / 2)
    trials = max(trials, matches)
    if not matches or (share := matches / trials) <= chance:
        return False
    if not chance:
        return True
    misses = (1 - share) * math.log((1 - share) / (1 - chance)) if share < 1 else 0.0
    return trials * (share * math.log(share / chance) + misses) > evidence
